// Finds a launcher's branches from dry runs of many shapes, and picks the cheapest shape for each.
//
// Two shapes take different branches if they differ in a trait:
// - which functions are launched, with what block and how much shared memory;
// - how each axis of a grid covers the problem: 64 rows a block, say, or a fixed number of blocks;
// - whether the prepared data or the workspace is large enough for an offset to pass 2^31;
// - how the launch fails.
#pragma once

#include "properties/recipes.hpp"

namespace quantcheck {

struct SurveyedShape {
  Recipe recipe;
  DryRun run;
  bool is_judged = false;  // It is among the cases already.
};

struct Branch {
  const SurveyedShape* shape;
  bool is_new_function = false;  // No other case launches one of its functions.
};

// All failures and new functions, and at most `most_others` for the other traits, the most unusual first.
std::vector<Branch> pick_branches(const Contract& contract, const std::vector<SurveyedShape>& shapes,
                                  std::size_t most_others);

}  // namespace quantcheck
