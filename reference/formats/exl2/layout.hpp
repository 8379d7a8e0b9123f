// EXL2's stored tensors (docs/formats/exl2.md, sections 6 and 7).
#pragma once

#include "reference/formats/exl2/groups.hpp"
#include "reference/scaled_matrix.hpp"

namespace quantcheck::exl2 {

struct Layer {
  Groups groups;
  Indices perm;                  // Sorted row k is input perm[k].
  Codes codes;                   // [K, N], sorted.
  Codes scale_codes;             // [G, N], from 1 to 2^scale_bits.
  std::vector<float> scale_max;  // [G]
  int scale_bits = kStoredScaleBits;
};

// N' is N rounded up to a multiple of 32.
struct Packed {
  Words q_weight;                  // [sum of rows * bits / 32, N']
  Words q_scale;                   // [G, N' / 8]
  std::vector<float> q_scale_max;  // [G]
  Indices q_groups;                // [2G]: each group's width, then its first row in q_weight.
  Indices q_invperm;               // [K]
};

Index padded_columns(Index columns);

// The fp16 scale that a code stands for.
float decode_scale(int scale_code, float scale_max, int scale_bits, double prescale = 1.0);

// Throws if the result could not be read back.
Packed pack(const Layer& layer);
// What upstream writes, readable or not.
Packed pack_unchecked(const Layer& layer);

// From q_groups and the height of q_weight; readable by upstream or not.
Groups read_group_table(const Indices& table, Index word_rows);
// The padding columns stay.
Layer unpack(const Packed& packed);

// In the original row order, with the width of its first group.
ScaledMatrix to_affine(const Layer& layer, double prescale = 1.0);
// [K, N], in the original row order.
Floats dequantize(const Layer& layer, double prescale = 1.0);

}  // namespace quantcheck::exl2
