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
  std::function<void(std::size_t done, std::size_t total)> on_progress;
  // After a race or its like, goes on for as long as the results are right. Otherwise any finding ends the check.
  bool pass_over_hazards = false;
  std::vector<Case> corpus;                // Those of the kernel's contract come first,
  const KernelReport* baseline = nullptr;  // then the cases of this earlier report.
  std::size_t shard = 0;                   // Of every `shards` cases, it runs this one.
  std::size_t shards = 1;
  std::optional<std::chrono::steady_clock::time_point> deadline;  // No case but the first starts after it.
};

// Of the PTX blocks in the functions that it launched. NaN if there were none.
double covered_share(const std::vector<FunctionCoverage>& coverage);
std::set<std::string> missed_lines(const std::vector<FunctionCoverage>& coverage);
// Whether a kernel can have this finding and still give right results.
bool is_hazard(const Finding& finding);

// Throws an InputError if the kernel's declarations make no sense.
KernelReport check_kernel(Subject& subject, const CheckOptions& options);
// One saved case, with a diagnosis if it fails.
KernelReport replay_case(Subject& subject, const Case& stored, bool bare);

}  // namespace quantcheck
