// FP8 weights, decoded in registers. Both flavours take the same code.
#pragma once

#include "kernels/matmul/scaled/fragments.cuh"

namespace kernels {

constexpr int kFp8BlockSide = 128;
static_assert(kFp8BlockSide == kTileWidth && kFp8BlockSide % kTileDepth == 0, "a tile lies in one block");

struct Fp8Arguments {
  int exponent_bits;
  const float* column_scales;  // [n], padded to whole tiles.
  bool has_blocks;             // A tile's scales are then one fp32, that of its block.
  bool has_group_scales;       // Of x. They come only with blocks.
};

template <class T, int kRows>
class Fp8Warp : public ScaledWarp<kRows, 8> {
 public:
  using Layer = Fp8Arguments;
  // Only FP8 activations have scales, and they come as fp16.
  static constexpr bool kHasRowScales = std::is_same_v<T, half>;
  static constexpr int kGroupChannels = kHasRowScales ? kFp8BlockSide : 0;

  __device__ Fp8Warp(const Layer& layer, const BlockPlace& place)
      : layer_(&layer),
        rows_(place.rows),
        codes_(layer.exponent_bits),
        column_scales_(load_column_scales(layer.column_scales)) {}

  __device__ void multiply(const StagedTile& tile) {
    uint32_t pairs[kLanePairs];
    codes_.decode_tile(tile.codes, pairs);
    if (!layer_->has_blocks) return multiply_unscaled<T, kRows>(tile, rows_, pairs, sums_);

    const auto block_scale = load_shared<float>(tile.scales);
    for_each_row_fragment<kRows>(tile, rows_, [&](int fragment, const uint32_t(&x)[kRowChunks]) {
      Quad<float> products[kFragments] = {};
      multiply_steps<T>(pairs, x, 0, kTileSteps, products);
      Vector<float, 2> scales{1, 1};
      if (kGroupChannels != 0 && layer_->has_group_scales) scales = load_group_scales<kRows>(tile, 0, fragment);
#pragma unroll
      for (int i = 0; i < kLaneSums; ++i) {
        float& sum = lane_sum(sums_[fragment], i);
        sum = fmaf(lane_sum(products, i), block_scale * scales[i % 2], sum);
      }
    });
  }

  __device__ const FragmentSums<kRows>& finish() {
    // A small block would notice the wait for its scales, and a large one the registers that they take until now.
    scale_columns<kRows>(sums_, kRows == kFewRows ? column_scales_ : load_column_scales(layer_->column_scales));
    return sums_;
  }

 private:
  const Layer* layer_;
  int rows_;
  NarrowPairs<T, 8> codes_;
  Quad<float> column_scales_;
  FragmentSums<kRows> sums_{};
};

}  // namespace kernels
