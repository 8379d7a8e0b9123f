// The judge of the activation quantizers (docs/judges.md).
#pragma once

#include "properties/judges/verdict.hpp"
#include "properties/rounding/quantization.hpp"

namespace quantcheck {

struct NearestOutputs {
  TensorMap outputs;
  Certainty certainty;
};

// Of all outputs that the declared rules allow for these values, the nearest to the given ones. So the given ones are
// right exactly if they have the same bits.
NearestOutputs nearest_right_outputs(const Quantization& quantization, const Floats& values, const TensorMap& given);

}  // namespace quantcheck
