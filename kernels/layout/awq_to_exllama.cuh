// From AWQ's GEMM layout to the GPTQ order that exllama reads.
#pragma once

#include "kernels/layout/zero_points.cuh"

namespace kernels {

// A thread transposes eight by eight nibbles.
static __global__ void transpose_nibbles(Cells cells, View<const uint32_t> awq, View<uint32_t> gptq) {
  if (!cells.has_this_thread()) return;
  Quad<uint32_t> columns[kOctet / kQuad]{};
#pragma unroll
  for (int row = 0; row < kOctet; ++row) {
    const uint32_t word = awq(Cells::row() * kOctet + row, Cells::column());
#pragma unroll
    for (int i = 0; i < kOctet; ++i)
      columns[i / kQuad][i % kQuad] |= nibble(word, interleaved_position(i)) << (kNibbleBits * row);
  }
  gptq.store(Cells::row(), Cells::column() * kOctet, columns[0]);
  gptq.store(Cells::row(), Cells::column() * kOctet + kQuad, columns[1]);
}

static __global__ void convert_awq_zeros(const uint32_t* __restrict__ awq, int64_t count, ZeroWriter writer,
                                         uint32_t* __restrict__ gptq) {
  if (flat_thread() >= count) return;
  const uint32_t word = deinterleave(awq[flat_thread()]);
  gptq[flat_thread()] =
      write_zero_word(0, kNibbleBits, writer, [&](int64_t i) { return nibble(word, static_cast<int>(i)); });
}

// Reads the call's qweight and qzeros.
inline void convert_awq_to_exllama(const qc::Call& call, ZeroWriter writer, View<uint32_t> new_qweight,
                                   uint32_t* new_qzeros) {
  const auto qweight = view<const uint32_t>(call, "qweight");
  const auto qzeros = view<const uint32_t>(call, "qzeros");
  const int64_t zero_words = qzeros.rows * qzeros.columns;
  launch_cells(call, transpose_nibbles, {qweight.rows / kOctet, qweight.columns}, qweight, new_qweight);
  launch_flat(call, convert_awq_zeros, zero_words, qzeros.data, zero_words, writer, new_qzeros);
}

}  // namespace kernels
