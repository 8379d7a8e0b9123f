// e2m1 weights, decoded in registers, with MXFP4's scales and with NVFP4's.
#pragma once

#include "kernels/matmul/scaled/fragments.cuh"

namespace kernels {

constexpr int kMxfp4Channels = 32;
constexpr int kNvfp4Channels = 16;

struct Mxfp4Arguments {};

// A tile's scales are two e8m0 bytes for each column. No 16-bit type holds every weight, so they multiply fp32 sums.
template <class T, int kRows>
class Mxfp4Warp : public ScaledWarp<kRows, 4> {
 public:
  using Layer = Mxfp4Arguments;

  __device__ Mxfp4Warp(const Layer& /*layer*/, const BlockPlace& place) : rows_(place.rows) {}

  __device__ void multiply(const StagedTile& tile) {
    const uint32_t exponents = load_own_scales<uint16_t>(tile);
    GroupExchange::put(0, cast::e8m0_value(exponents & UINT8_MAX));
    GroupExchange::put(1, cast::e8m0_value(exponents >> 8));
    __syncwarp();
    uint32_t pairs[kLanePairs];
    NarrowPairs<T, 4>(kFp4ExponentBits).decode_tile(tile.codes, pairs);
    multiply_groups<T, Mxfp4Warp, kTileDepth / kMxfp4Channels>(tile, rows_, pairs, sums_);
  }

  __device__ const FragmentSums<kRows>& finish() const { return sums_; }

 private:
  int rows_;
  FragmentSums<kRows> sums_{};
};

// An NVFP4 scale has no use for its sign bit, so it is kept as bits 7 to 14 of its fp16 form. A shift and a mask
// then decode it, also if it is subnormal or NaN.
constexpr int kNvfp4ScaleShift = 7;

__device__ inline uint32_t stored_nvfp4_scale(uint32_t code) {
  return (fp8_as_half(code, kE4M3ExponentBits) >> kNvfp4ScaleShift) & UINT8_MAX;
}

// Decodes the low byte of each half.
template <class T>
__device__ uint32_t nvfp4_scale_pair(uint32_t stored) {
  const uint32_t halves = (stored & in_both_halves(UINT8_MAX)) << kNvfp4ScaleShift;
  if constexpr (std::is_same_v<T, half>) {
    return halves;
  } else {
    return rounded_pair<T>(cast::half_from_bits(halves), cast::half_from_bits(halves >> kValueBits));
  }
}

struct Nvfp4Arguments {
  const float* global_scale;
};

// A tile's scales are four such bytes for each column. A code times its scale has six significant bits, and is 0 or
// between 2^-10 and 2688. Both 16-bit types hold that exactly, so the tensor cores get the scaled weights.
template <class T, int kRows>
class Nvfp4Warp : public ScaledWarp<kRows, 4> {
 public:
  using Layer = Nvfp4Arguments;
  static constexpr bool kHasRowScales = true;

  __device__ Nvfp4Warp(const Layer& layer, const BlockPlace& place)
      : rows_(place.rows), global_scale_(*layer.global_scale) {}

  __device__ void multiply(const StagedTile& tile) {
    // Slot 0 has the scales of steps 0 and 2 as a pair, and slot 1 those of steps 1 and 3.
    using Exchange = ColumnExchange<uint32_t, 2>;
    const auto stored = load_own_scales<uint32_t>(tile);
    Exchange::put(0, nvfp4_scale_pair<T>(stored));
    Exchange::put(1, nvfp4_scale_pair<T>(stored >> 8));
    __syncwarp();
    const Quad<uint32_t> scales[2] = {Exchange::get(0), Exchange::get(1)};

    uint32_t pairs[kLanePairs];
    NarrowPairs<T, 4>(kFp4ExponentBits).decode_tile(tile.codes, pairs);
#pragma unroll
    for (int p = 0; p < kLanePairs; ++p) {
      const PairPlace place(p, 0);
      const int step = place.row / kStepRows;
      const uint32_t scale = half_twice(scales[step % 2][place.column], step / 2);
      pairs[p] = multiply_pairs<T>(pairs[p], scale);
    }
    multiply_unscaled<T, kRows>(tile, rows_, pairs, sums_);
  }

  __device__ const FragmentSums<kRows>& finish() {
    scale_columns<kRows>(sums_, {global_scale_, global_scale_, global_scale_, global_scale_});
    return sums_;
  }

 private:
  int rows_;
  float global_scale_;
  FragmentSums<kRows> sums_{};
};

}  // namespace kernels
