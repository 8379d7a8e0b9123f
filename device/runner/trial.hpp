// Runs one job twice, on poisoned outputs between guard zones, and verifies that the inputs are unchanged.
// The second run is replayed from a captured graph, which holds only what the kernel put on the caller's stream.
// A job with further calls has its sequence in place of the second run.
#pragma once

#include "device/backend.hpp"
#include "device/plugin.hpp"

namespace quantcheck {

struct TrialResult {
  Outcome outcome;
  bool spoiled_process = false;  // Memory may be corrupt, or the device in an error state.
};

TrialResult run_trial(Backend& backend, const qc_kernel& kernel, const Job& job);

// For a large job: if it has met one of these limits of ours, that is all that the outcome says.
void set_aside_limits(Outcome& outcome, std::initializer_list<FindingKind> kinds);

}  // namespace quantcheck
