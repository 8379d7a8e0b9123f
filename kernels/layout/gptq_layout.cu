// GPTQ checkpoint tensors at 2, 3, 4 and 8 bits: packing and dequantization.
#include "kernels/layout/pack_columns.cuh"
#include "kernels/layout/zero_points.cuh"

namespace kernels {
namespace {

__global__ void pack_gptq_zeros(Cells cells, View<const uint8_t> zeros, int bits, ZeroWriter writer,
                                View<uint32_t> qzeros) {
  if (!cells.has_this_thread()) return;
  qzeros(Cells::row(), Cells::column()) =
      write_zero_word(Cells::column(), bits, writer, [&](int64_t column) { return zeros(Cells::row(), column); });
}

// A thread expands eight rows of eight columns. Under activation order each row may bring another grid.
__global__ void dequantize_gptq(Cells cells, View<const uint32_t> qweight, View<const uint32_t> qzeros,
                                View<const half> scales, const int* __restrict__ g_idx, ZeroDecoder decoder,
                                View<half> weight) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column() * kOctet;
  const CodeTile tile = load_tile(qweight, Cells::row(), column, decoder.bits);
  OctetGrid grid{};
  int loaded_group = -1;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    const int64_t row = Cells::row() * kOctet + i;
    const int group = g_idx[row];
    if (group != loaded_group) {
      grid = {decoder.biased_zeros(qzeros, group, Cells::column()), load_octet(scales, group, column)};
      loaded_group = group;
    }
    store_octet(weight, row, column, grid.decode(biased_row(tile, i)));
  }
}

void run_gptq_pack(const qc::Call& call) {
  const auto bits = static_cast<int>(call.integer("bits"));
  const auto qweight = view<uint32_t>(call, "qweight");
  const auto qzeros = view<uint32_t>(call, "qzeros");
  launch_cells(call, pack_columns, {qweight.rows, qweight.columns / kQuad}, view<const uint8_t>(call, "codes"), bits, 0,
               qweight);
  launch_cells(call, pack_gptq_zeros, {qzeros.rows, qzeros.columns}, view<const uint8_t>(call, "zeros"), bits,
               zero_writer(call), qzeros);
}

void run_gptq_dequantize(const qc::Call& call) {
  const auto weight = view<half>(call, "weight");
  launch_cells(call, dequantize_gptq, {weight.rows / kOctet, weight.columns / kOctet},
               view<const uint32_t>(call, "qweight"), view<const uint32_t>(call, "qzeros"),
               view<const half>(call, "scales"), call.data<const int>("g_idx"),
               ZeroDecoder(zero_reader(call), static_cast<int>(call.integer("bits"))), weight);
}

const qc::Registration kGptqPack({.name = "gptq.pack.cuda", .contract = "gptq.pack", .run = run_gptq_pack});
const qc::Registration kGptqDequantize({.name = "gptq.dequantize.cuda",
                                        .contract = "gptq.dequantize",
                                        .run = run_gptq_dequantize});

}  // namespace
}  // namespace kernels
