// A verdict for people.
#pragma once

#include "properties/report/document.hpp"

namespace quantcheck {

// One line, and its details below. It names the kernel's device unless that is `usual_device`.
std::string verdict_to_text(const KernelReport& report, const SavedFailure& saved, const std::string& usual_device);

}  // namespace quantcheck
