// A quantized matrix before any packing: either operand of a product, in any format.
//
//   value(k, n) = global_scale * (scale * (element(code) - zero point) + offset)
//
// A row is an input channel. A column is an output channel of the weights, or a token of the activations. A block
// shares one scale, zero point and offset. It is a group of rows by `block_columns` neighbouring columns:
//
//              n ->  0 1 2 3                 scales
//   k = 0  g_idx 0  [a a|b b]
//   k = 1  g_idx 1  [c c|d d]      group 0  [ a  b ]
//   k = 2  g_idx 0  [a a|b b]      group 1  [ c  d ]
//
// The rows of a group need not be neighbours: under activation order they are not.
#pragma once

#include "reference/element.hpp"
#include "reference/matrix.hpp"

namespace quantcheck {

// The group size that stands for "one group of all rows".
constexpr Index kNoGroups = -1;

struct ScaledMatrix {
  int bits = 4;   // Of a code.
  Codes codes;    // [K, N]
  Codes zeros;    // Shaped like the scales, or empty if there are no zero points.
  Floats scales;  // [G, N / block_columns], rounded up.
  Indices g_idx;  // [K]: the group of each row.

  Element element;
  Index block_columns = 1;
  DType scale_type = DType::kF16;  // In which the scales are stored.
  Floats offsets;                  // Shaped like the scales, or empty.
  float global_scale = 1;
  Floats stored_sums;  // Q8_1 keeps the sum of each block's values beside it. Shaped like the scales, or empty.

  // Values that are not quantized: one block, whose scale is 1.
  static ScaledMatrix unscaled(const Floats& values);

  [[nodiscard]] Index block_of(Index n) const { return block_columns == 1 ? n : n / block_columns; }
  [[nodiscard]] int zero(Index k, Index n) const { return zeros.size() == 0 ? 0 : zeros(g_idx[k], block_of(n)); }
  [[nodiscard]] double scale(Index k, Index n) const { return scales(g_idx[k], block_of(n)); }
  [[nodiscard]] double offset(Index k, Index n) const {
    return offsets.size() == 0 ? 0 : offsets(g_idx[k], block_of(n));
  }
  // What the scale multiplies.
  [[nodiscard]] double level(Index k, Index n) const {
    return element.is_integer() ? codes(k, n) - zero(k, n) : element.value(codes(k, n)) - zero(k, n);
  }
  // Without any rounding.
  [[nodiscard]] double value(Index k, Index n) const {
    const double scaled = scale(k, n) * level(k, n);
    // Adding an offset of 0 would lose the sign of a -0.
    return global_scale * (offsets.size() == 0 ? scaled : scaled + offset(k, n));
  }
};

// Throws unless the shapes agree and every row's group exists.
void require_consistent(const ScaledMatrix& matrix);

// In the result each column has scales of its own.
ScaledMatrix select_columns(const ScaledMatrix& matrix, const Indices& columns);
ScaledMatrix take_columns(const ScaledMatrix& matrix, Index first, Index count);

FloatFormat format_of(DType dtype);  // Of fp16, bf16 or fp32.
// [K, N]: each value in fp32, and then rounded to `format`. With fp16 scales and integer codes the first step is exact.
Floats dequantize(const ScaledMatrix& matrix, const FloatFormat& format = kHalfFormat);

Index rows_per_group(Index rows, Index group_size);
Index group_count(Index rows, Index group_size);
Indices consecutive_groups(Index rows, Index group_size);  // Row k is in group k / group_size.

}  // namespace quantcheck
