// GPTQ checkpoint tensors (docs/formats/gptq-awq.md, section 2).
#pragma once

#include "reference/formats/gptq/zero_points.hpp"
#include "reference/scaled_matrix.hpp"

namespace quantcheck::gptq {

struct Packed {
  int bits = 4;
  Words qweight;  // [K * bits / 32, N]
  Words qzeros;   // [G, N * bits / 32]
  Floats scales;  // [G, N]
  Indices g_idx;  // [K]
};

void require_width(int bits);
Packed pack(const ScaledMatrix& layer, ZeroWriter writer);
ScaledMatrix unpack(const Packed& packed, ZeroReader reader);

}  // namespace quantcheck::gptq
