// An EXL3 layer to fp16 weights with a row for each output (docs/formats/exl3.md, section 5).
#include <utility>

#include "kernels/cpu/trellis_blocks.hpp"

namespace kernels::cpu {
namespace {

// Rotates each column, and scales each row. The butterflies are between whole rows, so all of them are vector code.
void rotate_and_scale(TrellisBlock& block, const Half* scales) {
  for (int stride = 1; stride < kRotatedValues; stride *= 2) {
    for (int row = 0; row < kRotatedValues; ++row) {
      if ((row & stride) != 0) continue;
      float* __restrict low = block[row];
      float* __restrict high = block[row + stride];
      for (int i = 0; i < kRotatedValues; ++i) {
        const float sum = low[i] + high[i];
        high[i] = low[i] - high[i];
        low[i] = sum;
      }
    }
  }
  for (int row = 0; row < kRotatedValues; ++row) {
    for (const float factor : {kRotationScale, static_cast<float>(scales[row])}) {
      for (float& value : block[row]) value *= factor;
      round_to_halves(block[row]);
    }
  }
}

void transpose_block(TrellisBlock& block) {
  for (int row = 0; row < kRotatedValues; ++row) {
    for (int column = 0; column < row; ++column) std::swap(block[row][column], block[column][row]);
  }
}

void dequantize_trellis(const qc::Call& call) {
  const TrellisDecoder decoder(call, call.integer("n"));
  const auto* suh = call.data<const Half>("suh");
  const auto* svh = call.data<const Half>("svh");
  const auto weight = rows_of<Half>(call, "weight");
  const int64_t depth = call.integer("k");
  for_each_piece(call.integer("n"), kTaskColumns, [&](int64_t begin, int64_t end) {
    alignas(kVectorBytes) TrellisBlock block;
    for (int64_t n = begin; n < end; n += kRotatedValues) {
      for (int64_t k = 0; k < depth; k += kRotatedValues) {
        decoder.decode(k, n, block);
        rotate_and_scale(block, suh + k);
        transpose_block(block);
        rotate_and_scale(block, svh + n);
        for (int i = 0; i < kRotatedValues; ++i) narrow(block[i], kRotatedValues, weight[n + i] + k);
      }
    }
  });
}

const qc::Registration kRingDequantize(host_kernel("exl3.dequantize.cpu", "exl3.dequantize", dequantize_trellis));

}  // namespace
}  // namespace kernels::cpu
