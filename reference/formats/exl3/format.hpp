#pragma once

#include "reference/formats/registry.hpp"

namespace quantcheck {

// The inner matrix Q, before any rotation: each code is a state, and the codebook is its table.
ScaledMatrix decode_trellis(const Tensor& trellis, exl3::Codebook codebook);

// suh and svh, from the legacy signs if need be.
Floats exl3_input_scales(const TensorMap& stored);
Floats exl3_output_scales(const TensorMap& stored);

}  // namespace quantcheck
