// Holds a subject to its contract.
#pragma once

#include <chrono>

#include "properties/case_check.hpp"
#include "properties/model_layers.hpp"
#include "properties/recipes.hpp"

namespace quantcheck {

struct CheckOptions {
  Level level = Level::kQuick;
  std::uint64_t seed = 1;
  std::vector<ModelLayer> model_layers;  // Each adds a case to the generated ones.
  bool shrink = true;                    // And diagnose.
  Scalars fixed;                         // Values for axes that would otherwise vary.
  bool large_cases = true;
  // After a race or its like, goes on for as long as the results are right. Otherwise any finding ends the check.
  bool pass_over_hazards = false;
  int jobs = 1;  // Cases that run side by side, where the subject allows that.
  Suppressions suppressions;
  std::function<void(std::size_t done, std::size_t total)> on_progress;

  const Contract* own_contract = nullptr;  // It takes the place of the one that the kernel names.

  std::vector<Case> corpus;                // Those of the kernel's contract come first,
  const KernelReport* baseline = nullptr;  // then the cases of this earlier report.
  std::size_t shard = 0;                   // Of every `shards` cases, it runs this one.
  std::size_t shards = 1;
  std::optional<std::chrono::steady_clock::time_point> deadline;  // No case but the first starts after it.

  [[nodiscard]] bool is_late() const { return deadline && std::chrono::steady_clock::now() > *deadline; }
};

// Throws an InputError if the kernel's declarations make no sense.
KernelReport check_kernel(Subject& subject, const CheckOptions& options);
// One saved case, with a diagnosis if it fails.
KernelReport replay_case(Subject& subject, const Case& stored, const CaseOptions& options);

}  // namespace quantcheck
