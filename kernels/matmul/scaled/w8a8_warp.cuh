// int8 weights times int8 activations, on the integer tensor cores. Their operands lie as those of the 16-bit ones do,
// so the pipeline takes each two channels for one of 16 bits. A tile is then 128 channels deep.
#pragma once

#include "kernels/matmul/scaled/fragments.cuh"

namespace kernels {

// A term (q - z) w is at most 255 * 128 in magnitude, so an int32 holds the sum of 65536 channels.
constexpr int kMostInt8SliceTiles = 65536 / (2 * kTileDepth);

struct W8A8Arguments {
  const float* column_scales;  // [n], padded to whole tiles.
  const int* zero_points;      // Of x, or null.
  int zero_point_stride;       // 0 if all rows share one.
};

template <int kRows>
class W8A8Warp : public ScaledWarp<kRows, kValueBits> {
 public:
  using Layer = W8A8Arguments;

  static constexpr bool kHasRowScales = true;

  __device__ W8A8Warp(const Layer& layer, const BlockPlace& place)
      : layer_(&layer), place_(place), column_scales_(load_column_scales(layer.column_scales)) {}

  __device__ void multiply(const StagedTile& tile) {
    constexpr uint32_t kOnes = 0x01010101;
    uint32_t codes[kLanePairs];
    load_lane_words<kValueBits>(tile.codes, codes);
    for_each_row_fragment<kRows>(tile, place_.rows, [&](int fragment, const uint32_t(&x)[kRowChunks]) {
#pragma unroll
      for (int step = 0; step < kTileSteps; ++step)
        add_step(codes, step, x[2 * step], x[2 * step + 1], products_[fragment]);
    });
    if (layer_->zero_points == nullptr) return;
    // sum((q - z) w) is sum(q w) - z sum(w), and sum(w) is the product with a row of ones.
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) add_step(codes, step, kOnes, kOnes, weight_sums_);
  }

  __device__ const FragmentSums<kRows>& finish() {
#pragma unroll
    for (int fragment = 0; fragment < kRows / kFragmentRows; ++fragment) {
      const int zero_points[2] = {zero_point(first_lane_row(fragment)), zero_point(first_lane_row(fragment) + 1)};
#pragma unroll
      for (int i = 0; i < kLaneSums; ++i) {
        const int sum = lane_sum(products_[fragment], i) - zero_points[i % 2] * lane_sum(weight_sums_, i);
        lane_sum(sums_[fragment], i) = static_cast<float>(sum) * column_scales_[i / 2];
      }
    }
    return sums_;
  }

 private:
  __device__ static void add_step(const uint32_t (&codes)[kLanePairs], int step, uint32_t x_low, uint32_t x_high,
                                  Quad<int> (&sums)[kFragments]) {
#pragma unroll
    for (int i = 0; i < kFragments; ++i)
      sums[i] = multiply_signed_bytes(sums[i], weight_fragment(codes, step, i), x_low, x_high);
  }

  [[nodiscard]] __device__ int zero_point(int block_row) const {
    if (layer_->zero_points == nullptr) return 0;
    const int row = place_.first_row + min(block_row, place_.rows - 1);
    return layer_->zero_points[row * layer_->zero_point_stride];
  }

  const Layer* layer_;
  BlockPlace place_;
  Quad<float> column_scales_;
  Quad<int> products_[kRows / kFragmentRows][kFragments]{};
  Quad<int> weight_sums_[kFragments]{};
  FragmentSums<kRows> sums_{};
};

}  // namespace kernels
