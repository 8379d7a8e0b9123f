#include "reference/layout/affine.hpp"

namespace quantcheck {

void require_consistent(const AffineLayer& layer) {
  const Index groups = layer.scales.rows();
  require_shape(layer.scales, groups, layer.codes.cols(), "scales");
  require_shape(layer.zeros, groups, layer.codes.cols(), "zeros");
  require(std::ssize(layer.g_idx) == layer.codes.rows(), "g_idx has {} entries for {} rows", layer.g_idx.size(),
          layer.codes.rows());
  for (const int group : layer.g_idx) {
    require(group >= 0 && group < groups, "g_idx names group {}, but there are {} groups", group, groups);
  }
}

AffineLayer take_columns(const AffineLayer& layer, Index first, Index count) {
  return {layer.bits, layer.codes.middleCols(first, count), layer.zeros.middleCols(first, count),
          layer.scales.middleCols(first, count), layer.g_idx};
}

Floats dequantize(const AffineLayer& layer) {
  require_consistent(layer);
  // Eleven bits times nine are exact in fp32, so this rounds once.
  return tabulate<float>(layer.codes.rows(), layer.codes.cols(), [&](Index k, Index n) {
    const int group = layer.g_idx[k];
    return round_to_half(layer.scales(group, n) * static_cast<float>(layer.codes(k, n) - layer.zeros(group, n)));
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
