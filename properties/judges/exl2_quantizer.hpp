// Judges of EXL2's scale search and of what is rounded with its scales. Weights are in sorted row order.
#pragma once

#include "properties/judges/replay.hpp"
#include "reference/algorithm/exl2_scales.hpp"

namespace quantcheck {

// The chosen grid point must be a best one within rounding, and all else must follow from it.
void judge_exl2_scales(const Floats& weights, const exl2::Groups& groups, const exl2::Search& search,
                       const TensorMap& outputs);
void judge_exl2_rtn(const Floats& weights, const exl2::Groups& groups, const exl2::Search& search,
                    const TensorMap& outputs);
Certainty judge_exl2_gptq(const Floats& weights, const Doubles& upper, const exl2::Groups& groups,
                          const exl2::Search& search, const TensorMap& outputs);

}  // namespace quantcheck
