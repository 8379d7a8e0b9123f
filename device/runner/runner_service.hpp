#pragma once

#include "device/installation.hpp"

namespace quantcheck {

// The runner's side: loads a runtime and plug-ins, and runs jobs until the program hangs up.
void serve_as_runner(const Installation& installation);

}  // namespace quantcheck
