// How far fp32 arithmetic can take each output of a model's operations from the exact one (docs/judges.md).
#pragma once

#include "properties/judges/verdict.hpp"
#include "reference/algorithm/transformer.hpp"

namespace quantcheck {

// Each must be the fp16 rounding of a value within its error of the exact one.
Certainty judge_rounded(std::string_view name, const Doubles& found, const Doubles& exact, const Doubles& errors);

Doubles norm_errors(const Doubles& x, const Doubles& weight, const Doubles& bias, double epsilon, bool centred);
Doubles rotation_errors(const Doubles& x, const Doubles& cosines, const Doubles& sines);
Doubles activation_errors(const Doubles& x, const Doubles& factors);
Doubles attention_errors(const Attention& attention);

}  // namespace quantcheck
