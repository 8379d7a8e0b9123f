// GPTQ checkpoint tensors at 2, 3, 4 and 8 bits: packing and dequantization.
#include "kernels/layout/gptq_dequantize.cuh"
#include "kernels/layout/pack_columns.cuh"

namespace kernels {
namespace {

// A warp reads 128 zero points of a group, four in each lane. They fill whole words, which as many lanes then write.
__global__ void pack_gptq_zeros(Cells cells, View<const uint8_t> zeros, int bits, ZeroWriter writer,
                                View<uint32_t> qzeros) {
  constexpr int kWarpColumns = kWarpSize * kQuad;
  __shared__ Quad<uint8_t> staged[kBlockRows][kWarpSize];
  if (Cells::row() >= cells.rows) return;
  Quad<uint8_t>* quads = staged[threadIdx.y];
  if (cells.has_this_thread()) quads[threadIdx.x] = zeros.load<kQuad>(Cells::row(), Cells::column() * kQuad);
  __syncwarp();

  const int warp_words = kWarpColumns * bits / kWordBits;
  const int64_t word = int64_t{blockIdx.x} * warp_words + threadIdx.x;
  if (static_cast<int>(threadIdx.x) >= warp_words || word >= qzeros.columns) return;
  qzeros(Cells::row(), word) = write_zero_word(
      word, bits, writer, [&](int64_t column) { return quads[column % kWarpColumns / kQuad][column % kQuad]; });
}

void run_gptq_pack(const qc::Call& call) {
  const auto bits = static_cast<int>(call.integer("bits"));
  const auto qweight = view<uint32_t>(call, "qweight");
  const auto qzeros = view<uint32_t>(call, "qzeros");
  launch_cells(call, pack_columns, {qweight.rows, qweight.columns / kQuad}, view<const uint8_t>(call, "codes"), bits, 0,
               qweight);
  launch_cells(call, pack_gptq_zeros, {qzeros.rows, qweight.columns / kQuad}, view<const uint8_t>(call, "zeros"), bits,
               zero_writer(call), qzeros);
}

void run_gptq_dequantize(const qc::Call& call) {
  expand_gptq_checkpoint(call, HalfWeights{view<half>(call, "weight")});
}

const qc::Registration kGptqPack({.name = "gptq.pack.cuda", .contract = "gptq.pack", .run = run_gptq_pack});
const qc::Registration kGptqDequantize({.name = "gptq.dequantize.cuda",
                                        .contract = "gptq.dequantize",
                                        .run = run_gptq_dequantize});

}  // namespace
}  // namespace kernels
