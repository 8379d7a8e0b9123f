// Which large cases a kernel gets, and which of them run whole (docs/coverage.md).
#pragma once

#include <set>

#include "properties/large/branches.hpp"

namespace quantcheck {

struct LargeRecipe {
  Recipe recipe;
  bool is_branch = false;        // No cheaper case is launched in the same way.
  bool is_new_function = false;  // It is the cheapest that launches one.
  bool is_longest = false;       // See Contract::longest_cases.
};

struct LargePlan {
  std::vector<LargeRecipe> recipes;
  int surveyed_shapes = 0;
  std::set<std::string> reachable_functions;  // That some accepted shape launches.
};

struct LargeOptions {
  Level level;
  std::uint64_t seed;
  int jobs;
};

// Fills in each shape's dry run.
std::vector<SurveyedShape> survey(Subject& subject, const Contract& contract, std::vector<SurveyedShape> shapes,
                                  int jobs);

// `judged` are the ordinary cases that the kernel has accepted.
LargePlan plan_large_cases(Subject& subject, const Contract& contract, const Acceptance& rules,
                           const std::vector<Recipe>& judged, const LargeOptions& options);

// Whether it has a tensor of more than 2^31 elements.
bool has_far_offsets(const Contract& contract, const Scalars& choices);

// For a subject that has no samples: whether it can run the case in little time and memory.
bool can_afford(const Subject& subject, const Contract& contract, const Scalars& choices, Level level);
// Whether it runs the case all the same, for its offsets. That may well take too long, or too much memory.
bool ventures(const Subject& subject, const Contract& contract, const Scalars& choices, Level level);

// In warp instructions.
double cost_of_whole_run(const Contract& contract, const Scalars& choices, double sampled_instructions);

// What a sample has shown of a large case.
struct RunCost {
  double instructions;
  bool is_needed;    // A pass needs its whole run.
  bool falls_short;  // See Outcome::falls_short.
};

// For each, the instructions that a launch of its whole run may take; or 0 if the sample must do.
std::vector<std::uint64_t> allot_whole_runs(const Contract& contract, const std::vector<RunCost>& estimates,
                                            Level level);

}  // namespace quantcheck
