// The product with int8 weights and int8 activations (docs/formats/fp8.md).
#include "kernels/matmul/scaled/steps.cuh"
#include "kernels/matmul/scaled/w8a8_warp.cuh"

namespace kernels {
namespace {

// A thread writes what one lane will read of one tile. The grid is [tiles, n / 128].
//   scales   [n, 1] or [1, 1]
__global__ void __launch_bounds__(kTileThreads)
    repack_signed_bytes(PlainWords<uint8_t> weight, View<const float> scales, TileLayout layout,
                        uint4* __restrict__ tiles, float* __restrict__ column_scales) {
  const auto thread = static_cast<int>(threadIdx.x);
  uint32_t* words = own_tile_words(layout, tiles);
#pragma unroll 1
  for (int pair = 0; pair < kLanePairs; ++pair) {
    const LayerPlace place(pair);
    const int word = place.channel / 2;
    words[word_position(pair, thread, kValueBits)] =
        place.column < layout.columns ? weight.pair(place.column, word) : 0;
  }
  const int64_t own_column = blockIdx.y * kTileWidth + thread;
  if (blockIdx.x == 0) column_scales[own_column] = scales(min(own_column, scales.rows - 1), 0);
}

struct W8A8Matmul {
  ScaledLayer layer;
  View<float> column_scales;

  explicit W8A8Matmul(const qc::Call& call)
      : layer(call, {.bits = kValueBits,
                     .scale_bytes = 0,
                     .depth = ceil_div(call.integer("k"), 2),
                     .most_slice_tiles = kMostInt8SliceTiles}),
        column_scales(layer.take<float>(1)) {}

  void prepare(const qc::Call& call) const {
    const TileLayout& layout = layer.layout();
    launch(call, repack_signed_bytes, grid_of(layout.tiles, layout.tile_columns()), kTileThreads,
           PlainWords<uint8_t>{{call, "weight"}}, view<const float>(call, "weight_scale"), layout, layer.tiles(),
           column_scales.data);
  }

  void run(const qc::Call& call, ScaledRun& product) const {
    const ActivationScales scales = row_scales_in(call, "x_scale");
    product.use_plain_activations<uint8_t>();
    product.use_row_scales(scales);
    const int* zero_points = call.integer("has_zero_point") != 0 ? call.data<const int>("x_zero_point") : nullptr;
    product.multiply<W8A8Warp<kFewRows>, W8A8Warp<kManyRows>>(
        {column_scales.data, zero_points, static_cast<int>(scales.row_stride)});
  }
};

const qc::Registration kW8A8Matmul(scaled_product<W8A8Matmul>("w8a8.matmul.mma", "w8a8.matmul"));

}  // namespace
}  // namespace kernels
