// A layer of int8 weights with fp32 scales (docs/formats/int8.md).
#pragma once

#include "kernels/matmul/repack.cuh"

namespace kernels {

struct Int8Decoder {
  using Kind = SignedBytes;

  View<const int8_t> weight;  // [k, n]
  View<const float> scales;   // [groups, n]
  int group_size;

  [[nodiscard]] __device__ uint32_t code(int row, int column) const { return weight(row, column) - INT8_MIN; }
  [[nodiscard]] __device__ ScaleAndZero scale_and_zero(int row, int column) const {
    return {scales(row / group_size, column)};
  }
  __device__ static int channel(int row) { return row; }
};

struct Int8Layer : SortedLayer {
  using SortedLayer::SortedLayer;
  using Kind = SignedBytes;

  static TileLayout layout(const qc::Call& call) {
    return uniform_tiles<Kind>(call, 8, RowOrder::kNatural, kSymmetric);
  }

  void prepare(const qc::Call& call, const TileLayout& layout) const {
    repack_sorted(
        call, layout,
        Int8Decoder{view<const int8_t>(call, "weight"), view<const float>(call, "wide_scales"), rows_per_group(call)},
        sources);
  }
};

}  // namespace kernels
