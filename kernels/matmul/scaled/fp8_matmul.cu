// The product with FP8 weights, and FP8 or 16-bit activations (docs/formats/fp8.md).
#include "kernels/matmul/scaled/fp8_operands.cuh"
#include "kernels/matmul/scaled/fp8_warp.cuh"
#include "kernels/matmul/scaled/steps.cuh"

namespace kernels {
namespace {

// A thread writes the scale of one column, or of padding.
//   scales   [n, 1] or [1, 1]; without data if the layer has blocks
__global__ void spread_fp8_scales(View<const float> scales, View<float> column_scales) {
  const int64_t column = flat_thread();
  if (column >= column_scales.columns) return;
  column_scales(0, column) = scales.data == nullptr ? 1 : scales(min(column, scales.rows - 1), 0);
}

// A cell is a tile, which gets a chunk with the scale of its block.
//   scales   [n / 128, k / 128]
__global__ void place_block_scales(Cells cells, View<const float> scales, TileLayout layout,
                                   uint4* __restrict__ tiles) {
  if (!cells.has_this_thread()) return;
  const int64_t block_row = Cells::row();
  const int64_t block_column = Cells::column() * kTileDepth / kFp8BlockSide;
  const float scale = scales(block_row, block_column);
  tiles[block_row * layout.column_chunks + layout.runs[0].first_scale_chunk() + Cells::column()] = {
      __float_as_uint(scale), 0, 0, 0};
}

struct Fp8Matmul {
  bool has_blocks;
  int exponent_bits;
  ScaledLayer layer;
  View<float> column_scales;

  explicit Fp8Matmul(const qc::Call& call)
      : has_blocks(call.text("weight_scaling") == "block"),
        exponent_bits(fp8_exponent_bits(call.text("weight_dtype"))),
        layer(call, {.bits = 8, .scale_bytes = has_blocks ? kChunkBytes : 0, .depth = call.integer("k")}),
        column_scales(layer.take<float>(1)) {}

  void prepare(const qc::Call& call) const {
    const auto scales = view<const float>(call, "weight_scale");
    const TileLayout& layout = layer.layout();
    launch_flat(call, spread_fp8_scales, column_scales.columns, has_blocks ? View<const float>{} : scales,
                column_scales);
    if (has_blocks)
      launch_cells(call, place_block_scales, {layout.tile_columns(), layout.tiles}, scales, layout, layer.tiles());
    layer.repack_codes(Fp8Weights{{call, "weight"}, exponent_bits, column_scales.data});
  }

  void run(const qc::Call& call, ScaledRun& product) const {
    const std::string_view x_dtype = call.text("x_dtype");
    const bool has_groups = call.text("x_scaling") == "group";
    if (call.integer("x_quantized") == 0) {
      product.use_plain_activations<uint16_t>();
    } else {
      product.expand(Fp8Activations{{call, "x"}, fp8_exponent_bits(x_dtype)});
      if (has_groups) {
        const auto scales = view<const float>(call, "x_scale");
        product.use_group_scales({.data = scales.data, .row_stride = scales.columns, .group_stride = 1});
      } else {
        product.use_row_scales(row_scales_in(call, "x_scale"));
      }
    }
    const Fp8Arguments arguments{exponent_bits, column_scales.data, has_blocks, has_groups};
    if (x_dtype == "bf16") {
      product.multiply<Fp8Warp<nv_bfloat16, kFewRows>, Fp8Warp<nv_bfloat16, kManyRows>>(arguments);
    } else {
      product.multiply<Fp8Warp<half, kFewRows>, Fp8Warp<half, kManyRows>>(arguments);
    }
  }
};

const qc::Registration kFp8Matmul(scaled_product<Fp8Matmul>("fp8.matmul.mma", "fp8.matmul"));

}  // namespace
}  // namespace kernels
