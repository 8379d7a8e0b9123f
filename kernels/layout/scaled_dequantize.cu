// scaled.dequantize, for 3-bit codes with a scale and a zero point for each block of 32 rows by 16 columns.
#include "kernels/layout/pack_columns.cuh"
#include "kernels/layout/stream_tile.cuh"
#include "kernels/matmul/layer.cuh"

namespace kernels {
namespace {

struct PlainBlocks {
  static constexpr int kBits = 3;
  static constexpr int kRows = 32;
  static constexpr int kColumns = 16;

  View<const uint32_t> words;  // The prepared codes, packed down the columns and padded to whole blocks.
  View<const half> scales;     // [k / 32, n / 16], rounded up
  View<const uint8_t> zeros;   // Likewise.

  static View<uint32_t> words_of(const qc::Call& call) {
    return {call.prepared<uint32_t>(), call.integer("groups") * kRows * kBits / kWordBits, call.integer("padded_n")};
  }
};
static_assert(PlainBlocks::kRows == QuadTile::kRows);

// A warp expands one tile, and a lane's part of it lies in one block.
//   weight   [k, n], the bits of T
template <class T>
__global__ void dequantize_plain_blocks(Cells cells, PlainBlocks layer, View<uint16_t> weight) {
  if (!cells.has_this_thread()) return;
  const QuadTile tile(layer.words, PlainBlocks::kBits, weight.rows, Cells::row() * QuadTile::kRows);
  const int64_t block = tile.column() / PlainBlocks::kColumns;
  const float scale = __half2float(layer.scales(Cells::row(), block));
  const uint32_t zero = layer.zeros(Cells::row(), block);
  const float biased_zero = __low2float(biased_pair(zero));
  tile.for_each_row([&](int row, const HalfQuad& biased_codes) {
    Quad<uint16_t> rounded;
#pragma unroll
    for (int i = 0; i < kQuad; ++i)
      rounded[i] = Format<T>::bits(scale * (__half2float(half_at(biased_codes, i)) - biased_zero));
    if (row < weight.rows) weight.store_quad(row, tile.column(), rounded);
  });
}

qc::Plan plan_scaled_dequantize(const qc::Call& call) {
  const View<uint32_t> words = PlainBlocks::words_of(call);
  return {.prepared_bytes = words.rows * words.columns * sizeof(uint32_t)};
}

void pack_plain_codes(const qc::Call& call) {
  const View<uint32_t> words = PlainBlocks::words_of(call);
  launch_cells(call, pack_columns, {words.rows, words.columns / kQuad}, view<const uint8_t>(call, "codes"),
               PlainBlocks::kBits, 0, words);
}

void run_scaled_dequantize(const qc::Call& call) {
  const PlainBlocks layer{PlainBlocks::words_of(call).read_only(), view<const half>(call, "scales"),
                          view<const uint8_t>(call, "zeros")};
  const auto weight = view<uint16_t>(call, "weight");
  with_activation_type(call, [&]<class T>(T) {
    launch_cells(call, dequantize_plain_blocks<T>, QuadTile::cells(weight.rows, layer.words.columns), layer, weight);
  });
}

const qc::Registration kScaledDequantize({.name = "scaled.dequantize.cuda",
                                          .contract = "scaled.dequantize",
                                          .plan = plan_scaled_dequantize,
                                          .prepare = pack_plain_codes,
                                          .run = run_scaled_dequantize,
                                          .format = "element=uint3 zeros=integer block=32x16 scale=f16"});

}  // namespace
}  // namespace kernels
