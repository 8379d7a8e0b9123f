// AWQ's search. A channel with large activations gets larger weights, and so relatively finer codes; what produces the
// channel is divided by as much.
#pragma once

#include "quant/convert/calibration.hpp"
#include "quant/convert/fallback.hpp"

namespace quantcheck::quant {

// Folds the best scales into the weights, and into the samples to match. The module computes the same as before.
void scale_for_awq(Runtime& runtime, Fallback& fallback, const ModuleLayout& module, Target target,
                   ModuleWeights& weights, std::vector<InputStatistics>& inputs);

}  // namespace quantcheck::quant
