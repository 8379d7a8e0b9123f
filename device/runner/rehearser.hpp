// Tries problems that are too large to run whole, with the simulator's dry runs and samples (sim.h).
#pragma once

#include "device/library.hpp"
#include "device/runner/trial.hpp"

namespace quantcheck {

// Either kind may leave a kernel's own state half made, so a process that has done one serves for nothing else.
class Rehearser {
 public:
  // The backend must be the simulator, which `simulator` has loaded.
  Rehearser(Backend& backend, const Library& simulator) : backend_(&backend), simulator_(simulator) {}

  DryRun run_dry(const qc_kernel& kernel, const Job& job);
  TrialResult run_sample(const qc_kernel& kernel, const Job& job);

 private:
  void launch_dry(const qc_kernel& kernel, const Job& job, DryRun& result);
  void sample(const qc_kernel& kernel, const Job& job, Outcome& outcome);

  Backend* backend_;
  Library simulator_;
};

}  // namespace quantcheck
