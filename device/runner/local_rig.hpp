// A rig inside the runner, where the timing loop runs.
#pragma once

#include "device/backend.hpp"
#include "device/plugin.hpp"
#include "device/runner/rig.hpp"

namespace quantcheck {

// It also throws what explain_failure() explains.
std::unique_ptr<Rig> make_local_rig(Backend& backend, const qc_kernel& kernel, Job job, const Rotation& rotation);

}  // namespace quantcheck
