// Marlin's tile order for weights, scales, zero points and bias (docs/formats/gptq-awq.md, section 5).
#pragma once

#include <optional>

#include "reference/scaled_matrix.hpp"

namespace quantcheck::marlin {

constexpr Index kTileRows = 16;
constexpr Index kTileColumns = 64;

struct Packed {
  int bits = 4;
  Words qweight;                // [K / 16, N * bits / 2]
  Floats scales;                // [G, N], each row permuted.
  std::optional<Words> qzeros;  // [G, N / 8], in awq_marlin only; otherwise every zero point is 2^(bits - 1).
};

Words pack_weights(const Codes& codes, int bits);
Codes unpack_weights(const Words& qweight, int bits);

// A single row, and so a bias too, has a permutation of its own.
Floats permute_scales(const Floats& scales);
Floats restore_scales(const Floats& scales);

// Row i of the result is row perm[i] of the layer. Throws unless perm sorts the groups and the layer is symmetric.
Packed pack_symmetric(const ScaledMatrix& layer, const Indices& perm);
Packed pack_with_zeros(const ScaledMatrix& layer);

// The rows stay in the packed order.
ScaledMatrix unpack(const Packed& packed, Index group_size);

}  // namespace quantcheck::marlin
