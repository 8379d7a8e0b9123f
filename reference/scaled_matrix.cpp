#include "reference/scaled_matrix.hpp"

#include <bit>
#include <numeric>

namespace quantcheck {

ScaledMatrix ScaledMatrix::unscaled(const Floats& values) {
  return {.bits = kWordBits,
          .codes = values.unaryExpr([](float value) { return std::bit_cast<int>(value); }),
          .scales = Floats::Ones(1, values.cols()),
          .g_idx = Indices(values.rows(), 0),
          .element = Element(Element::Kind::kFloat32)};
}

void require_consistent(const ScaledMatrix& matrix) {
  const Index groups = matrix.scales.rows();
  require(matrix.block_columns > 0, "a block needs at least one column");
  // A tensor without rows may still have its one scale.
  const Index blocks =
      matrix.codes.cols() == 0 ? matrix.scales.cols() : ceil_div(matrix.codes.cols(), matrix.block_columns);
  require_shape(matrix.scales, groups, blocks, "scales");
  if (matrix.zeros.size() != 0) require_shape(matrix.zeros, groups, blocks, "zeros");
  if (matrix.offsets.size() != 0) require_shape(matrix.offsets, groups, blocks, "offsets");
  require(std::ssize(matrix.g_idx) == matrix.codes.rows(), "g_idx has {} entries for {} rows", matrix.g_idx.size(),
          matrix.codes.rows());
  for (const int group : matrix.g_idx) {
    require(group >= 0 && group < groups, "g_idx names group {}, but there are {} groups", group, groups);
  }
}

ScaledMatrix select_columns(const ScaledMatrix& matrix, const Indices& columns) {
  const auto of_blocks = [&]<class T>(const Matrix<T>& values) {
    if (values.size() == 0) return values;
    return tabulate<T>(values.rows(), std::ssize(columns),
                       [&](Index group, Index i) { return values(group, matrix.block_of(columns[i])); });
  };
  return {.bits = matrix.bits,
          .codes = tabulate<int>(matrix.codes.rows(), std::ssize(columns),
                                 [&](Index k, Index i) { return matrix.codes(k, columns[i]); }),
          .zeros = of_blocks(matrix.zeros),
          .scales = of_blocks(matrix.scales),
          .g_idx = matrix.g_idx,
          .element = matrix.element,
          .scale_type = matrix.scale_type,
          .offsets = of_blocks(matrix.offsets),
          .global_scale = matrix.global_scale,
          .stored_sums = of_blocks(matrix.stored_sums)};
}

ScaledMatrix take_columns(const ScaledMatrix& matrix, Index first, Index count) {
  Indices columns(count);
  std::iota(columns.begin(), columns.end(), static_cast<int>(first));
  return select_columns(matrix, columns);
}

FloatFormat format_of(DType dtype) {
  if (dtype == DType::kF32) return kSingleFormat;
  return dtype == DType::kF16 ? kHalfFormat : kBFloatFormat;
}

Floats dequantize(const ScaledMatrix& matrix, const FloatFormat& format) {
  require_consistent(matrix);
  const bool is_half = format == kHalfFormat;
  return tabulate<float>(matrix.codes.rows(), matrix.codes.cols(), [&](Index k, Index n) {
    const auto single = static_cast<float>(matrix.value(k, n));
    return is_half ? round_to_half(single) : format.round(single);
  });
}

Index rows_per_group(Index rows, Index group_size) {
  require(rows > 0, "a layer needs at least one row");
  require(group_size > 0 || group_size == kNoGroups, "the group size must be positive or -1, not {}", group_size);
  return group_size == kNoGroups ? rows : group_size;
}

Index group_count(Index rows, Index group_size) { return ceil_div(rows, rows_per_group(rows, group_size)); }

Indices consecutive_groups(Index rows, Index group_size) {
  const Index size = rows_per_group(rows, group_size);
  Indices groups(rows);
  for (Index k = 0; k < rows; ++k) groups[k] = static_cast<int>(k / size);
  return groups;
}

}  // namespace quantcheck
