// The min-max rule of compressed-tensors, with each of its roundings (docs/formats/compressed-tensors.md).
#pragma once

#include "reference/formats/code_scheme.hpp"

namespace quantcheck {

// What a checkpoint stores about a matrix, in place of what the rule would work out from its values.
struct GivenScales {
  std::optional<float> scale;  // For the whole matrix.
  int zero_point = 0;
  float global_divisor = 1;  // NVFP4's scales are divided by it.
};

// `values` is [K, rows], and `type` is the model's, to which most steps round. Integer codes and zero points have a
// sign. The result leaves the global divisor out.
ScaledMatrix quantize_min_max(const Floats& values, const CodeScheme& scheme, DType type, const Indices& g_idx,
                              const GivenScales& given = {});

// It takes the largest magnitude to the largest code under the largest scale.
float nvfp4_global_divisor(const Floats& values, DType type);

// [M, K] activations, as they are after quantizing and dequantizing in fp32.
Floats round_activations(const Floats& x, const CodeScheme& scheme, const GivenScales& given);

}  // namespace quantcheck
