// A timed kernel inside the runner, where the timing loop runs.
#pragma once

#include "device/backend.hpp"
#include "device/plugin.hpp"
#include "device/runner/timed_kernel.hpp"

namespace quantcheck {

// It also throws what explain_failure() explains.
std::unique_ptr<TimedKernel> make_local_timed_kernel(Backend& backend, const qc_kernel& kernel, Job job,
                                                     const Rotation& rotation);

}  // namespace quantcheck
