#pragma once

#include "properties/judges/replay.hpp"
#include "reference/algorithm/gptq_quantize.hpp"

namespace quantcheck {

// The original GPTQ, by replay. The arguments are those of gptq::quantize.
Certainty judge_gptq(const Floats& weights, const std::vector<float>& diagonal, const InverseFactor<float>& factor,
                     const gptq::Options& options, const TensorMap& outputs);

}  // namespace quantcheck
