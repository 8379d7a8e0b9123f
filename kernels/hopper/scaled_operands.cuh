// The Operands (block.cuh) and Finishes (reduction.cuh) of FP8, W8A8, MXFP4 and NVFP4.
#pragma once

#include "kernels/hopper/block.cuh"
#include "kernels/matmul/scaled/fp4_warps.cuh"

namespace kernels::wgmma {

// Bytes that the tensor cores take as they are. Two are one code of the tiles, so a tile is 128 channels deep.
template <class T>
struct ByteOperand : OperandOf<T, kValueBits> {
  static constexpr const char* kFamily = "w8a8";

  __device__ explicit ByteOperand(const TileRun& /*run*/) {}
  __device__ static void decode(const ArrivedTile& tile, Weights& weights) {
    load_lane_words<kValueBits>(tile.fragment, weights, tile_thread());
  }
};

__device__ inline void add_scaled(uint32_t& sum, uint32_t product, float scale) {
  sum = __float_as_uint(fmaf(__uint_as_float(product), scale, __uint_as_float(sum)));
}

// FP8 times FP8, whose sums keep only 14 bits in the tensor cores. A tile's scales are one fp32: its block's, or 1.
struct Fp8Operand : ByteOperand<E4M3> {
  static constexpr const char* kFamily = "fp8";
  static constexpr bool kPromotes = true;
  static constexpr bool kHasScalesOfX = true;

  using ByteOperand::ByteOperand;

  template <int kRows>
  __device__ static void promote(const ArrivedTile& tile, const Sums<kRows>& products, Sums<kRows>& sums) {
    const auto block_scale = load_shared<float>(tile.scales);
#pragma unroll
    for (int first = 0; first < kRows / 2; first += kQuad) {
      const auto of_rows = load_shared<Vector<float, 2>>(tile.scales_of_x + lane_row(first) * kWordBytes);
#pragma unroll
      for (int i = first; i < first + kQuad; ++i) add_scaled(sums[i], products[i], block_scale * of_rows[i % 2]);
    }
  }
};

// FP8 weights, widened to the type of x.
template <class T>
struct WidenedFp8Operand : OperandOf<T, 8> {
  static constexpr const char* kFamily = "w8a16";
  static constexpr bool kPromotes = true;

  __device__ explicit WidenedFp8Operand(const TileRun& /*run*/) {}
  __device__ static void decode(const ArrivedTile& tile, Weights& weights) {
    NarrowPairs<T, 8>(kE4M3ExponentBits).decode_tile(tile.fragment, weights, tile_thread());
  }

  template <int kRows>
  __device__ static void promote(const ArrivedTile& tile, const Sums<kRows>& products, Sums<kRows>& sums) {
    const auto block_scale = load_shared<float>(tile.scales);
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) add_scaled(sums[i], products[i], block_scale);
  }
};

// e2m1 codes times their blocks' scales. A tile's scales are [128 columns, its blocks] bytes.
//   Scales   is made from a column's bytes, and has of_step(step), which is twice over in T
template <class T, class Scales>
struct Fp4Operand : OperandOf<T, 4> {
  static constexpr const char* kFamily = "fp4";

  __device__ explicit Fp4Operand(const TileRun& /*run*/) {}
  __device__ static void decode(const ArrivedTile& tile, Weights& weights) {
    using Stored = typename Scales::Stored;
    const auto stored = load_shared<Vector<Stored, 2>>(tile.scales + own_tile_column() * sizeof(Stored));
    const Scales columns[2] = {Scales(stored[0]), Scales(stored[1])};
    NarrowPairs<T, 4>(kFp4ExponentBits).decode_tile(tile.fragment, weights, tile_thread());
#pragma unroll
    for (int p = 0; p < kFragmentPairs; ++p)
      weights[p] = multiply_pairs<T>(weights[p], columns[p % 2].of_step(p / kQuad));
  }
};

// Only bf16 has the range of these.
struct Mxfp4Column {
  using Stored = uint16_t;

  uint32_t blocks;

  __device__ explicit Mxfp4Column(Stored stored)
      : blocks(rounded_pair<nv_bfloat16>(cast::e8m0_value(stored & UINT8_MAX), cast::e8m0_value(stored >> 8))) {}
  [[nodiscard]] __device__ uint32_t of_step(int step) const {
    return half_twice(blocks, step * kStepRows / kMxfp4Channels);
  }
};

template <class T>
struct Nvfp4Column {
  using Stored = uint32_t;

  uint32_t even_steps;
  uint32_t odd_steps;

  __device__ explicit Nvfp4Column(Stored stored)
      : even_steps(nvfp4_scale_pair<T>(stored)), odd_steps(nvfp4_scale_pair<T>(stored >> 8)) {}
  [[nodiscard]] __device__ uint32_t of_step(int step) const {
    return half_twice(step % 2 == 0 ? even_steps : odd_steps, step / 2);
  }
};

struct ScaledFinish {
  using Sum = float;

  ScaledExpertOutput output;
  View<const float> column_scales;  // [experts, n], padded to whole tiles.

  struct Columns {
    Quad<float> scales;

    __device__ Columns(const ScaledFinish& finish, int expert, int first_column)
        : scales(finish.column_scales.load<kQuad>(expert, first_column)) {}
    [[nodiscard]] __device__ Quad<float> values(int /*token*/, Quad<float> sums) const {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) sums[i] *= scales[i];
      return sums;
    }
  };
};

// The slices are added as integers, and sum((q - z) w) is sum(q w) - z sum(w).
struct W8A8Finish : ScaledFinish {
  using Sum = int;

  View<const int> weight_sums;  // As column_scales.
  ActivationScales row_scales;
  const int* zero_points;  // As row_scales, or null.

  struct Columns : ScaledFinish::Columns {
    const W8A8Finish* all;
    Quad<int> weight_sums{};

    __device__ Columns(const W8A8Finish& finish, int expert, int first_column)
        : ScaledFinish::Columns(finish, expert, first_column), all(&finish) {
      if (finish.zero_points != nullptr) weight_sums = finish.weight_sums.load<kQuad>(expert, first_column);
    }
    [[nodiscard]] __device__ Quad<float> values(int token, const Quad<int>& sums) const {
      const int zero_point = all->zero_points == nullptr ? 0 : all->zero_points[token * all->row_scales.row_stride];
      const float row_scale = *all->row_scales.at(token, 0);
      Quad<float> scaled;
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        scaled[i] = static_cast<float>(sums[i] - zero_point * weight_sums[i]) * scales[i] * row_scale;
      return scaled;
    }
  };
};

}  // namespace kernels::wgmma
