// int8 weights with fp32 scales and bf16 activations (docs/formats/int8.md): the conversion from GPTQ, and the product.
#include "kernels/common/status.cuh"
#include "kernels/matmul/gptq_decoder.cuh"
#include "kernels/matmul/product.cuh"
#include "kernels/matmul/repack.cuh"

namespace kernels {
namespace {

// A thread converts four columns of a row.
__global__ void convert_gptq_to_int8(Cells cells, GptqDecoder decoder, int group_size, View<int8_t> weight,
                                     View<float> scales, Status status) {
  if (!cells.has_this_thread()) return;
  const auto row = static_cast<int>(Cells::row());
  const auto column = static_cast<int>(Cells::column() * kQuad);
  bool expressible = decoder.g_idx[row] == row / group_size;
  Quad<int8_t> levels;
  Quad<float> steps;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const ScaleAndZero scaling = decoder.scale_and_zero(row, column + i);
    const int level = static_cast<int>(decoder.code(row, column + i)) - scaling.zero;
    levels[i] = static_cast<int8_t>(level);
    steps[i] = scaling.scale;
    expressible = expressible && levels[i] == level;
  }
  weight.store(row, column, levels);
  if (row % group_size == 0) scales.store(row / group_size, column, steps);
  if (!expressible) status.report(QC_DATA_OUT_OF_RANGE);
}

void run_int8_from_gptq(const qc::Call& call) {
  const auto weight = view<int8_t>(call, "weight");
  launch_cells(call, convert_gptq_to_int8, {weight.rows, weight.columns / kQuad}, GptqDecoder(call),
               rows_per_group(call), weight, view<float>(call, "wide_scales"), clear_status(call));
}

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

const qc::Registration kInt8FromGptq({.name = "int8.from_gptq.cuda",
                                      .contract = "int8.from_gptq",
                                      .run = run_int8_from_gptq});
const qc::Registration kInt8Matmul(ProductSteps<Int8Layer>::kernel("int8.matmul.mma", "int8.matmul"));

}  // namespace
}  // namespace kernels
