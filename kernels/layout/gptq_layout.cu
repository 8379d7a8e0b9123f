// GPTQ checkpoint tensors at 2, 3, 4 and 8 bits: packing and dequantization.
#include "kernels/layout/gptq_dequantize.cuh"
#include "kernels/layout/pack_columns.cuh"

namespace kernels {
namespace {

__global__ void pack_gptq_zeros(Cells cells, View<const uint8_t> zeros, int bits, ZeroWriter writer,
                                View<uint32_t> qzeros) {
  if (!cells.has_this_thread()) return;
  qzeros(Cells::row(), Cells::column()) =
      write_zero_word(Cells::column(), bits, writer, [&](int64_t column) { return zeros(Cells::row(), column); });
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

void run_gptq_dequantize(const qc::Call& call) { launch_dequantize_gptq(call, view<half>(call, "weight")); }

const qc::Registration kGptqPack({.name = "gptq.pack.cuda", .contract = "gptq.pack", .run = run_gptq_pack});
const qc::Registration kGptqDequantize({.name = "gptq.dequantize.cuda",
                                        .contract = "gptq.dequantize",
                                        .run = run_gptq_dequantize});

}  // namespace
}  // namespace kernels
