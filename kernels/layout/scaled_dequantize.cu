// scaled.dequantize, for 3-bit codes with a scale and a zero point for each block of 32 rows by 16 columns.
#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"
#include "kernels/matmul/layer.cuh"

namespace kernels {
namespace {

struct PlainBlocks {
  static constexpr int kRows = 32;
  static constexpr int kColumns = 16;

  View<const uint8_t> codes;  // [k, n]
  View<const half> scales;    // [k / 32, n / 16], rounded up
  View<const uint8_t> zeros;  // Likewise.
};

// A cell is four columns of one row, which lie in one block.
//   weight   [k, n], the bits of T
template <class T>
__global__ void dequantize_plain_blocks(Cells cells, PlainBlocks layer, View<uint16_t> weight) {
  if (!cells.has_this_thread()) return;
  const int64_t row = Cells::row();
  const int64_t column = Cells::column() * kQuad;
  const int64_t group = row / PlainBlocks::kRows;
  const int64_t block = column / PlainBlocks::kColumns;
  const float scale = __half2float(layer.scales(group, block));
  const int zero = layer.zeros(group, block);
  const Quad<uint8_t> codes = layer.codes.load_quad(row, column);
  Quad<uint16_t> rounded;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) rounded[i] = Format<T>::bits(scale * static_cast<float>(codes[i] - zero));
  weight.store_quad(row, column, rounded);
}

void run_scaled_dequantize(const qc::Call& call) {
  const PlainBlocks layer{view<const uint8_t>(call, "codes"), view<const half>(call, "scales"),
                          view<const uint8_t>(call, "zeros")};
  const auto weight = view<uint16_t>(call, "weight");
  with_activation_type(call, [&]<class T>(T) {
    launch_cells(call, dequantize_plain_blocks<T>, {weight.rows, ceil_div(weight.columns, kQuad)}, layer, weight);
  });
}

const qc::Registration kScaledDequantize({.name = "scaled.dequantize.cuda",
                                          .contract = "scaled.dequantize",
                                          .run = run_scaled_dequantize,
                                          .format = "element=uint3 zeros=integer block=32x16 scale=f16"});

}  // namespace
}  // namespace kernels
