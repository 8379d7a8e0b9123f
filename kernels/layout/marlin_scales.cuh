// Where Marlin keeps a column's scale and zero point.
#pragma once

#include "kernels/layout/bit_stream.cuh"

namespace kernels {

// Where a column's scale goes in its row. With several groups, each run of 64 is transposed as 8 x 8.
__device__ inline int64_t scale_position(int64_t column, bool grouped) {
  if (grouped) return column / 64 * 64 + column % 8 * 8 + column / 8 % 8;
  return column / 32 * 32 + column / 2 % 4 * 8 + column / 8 % 4 * 2 + column % 2;
}

// Its data is null in a symmetric layer.
inline View<const uint32_t> marlin_qzeros(const qc::Call& call) {
  return call.has_tensor("marlin_qzeros") ? view<const uint32_t>(call, "marlin_qzeros") : View<const uint32_t>{};
}

__device__ inline uint32_t marlin_zero(View<const uint32_t> qzeros, int64_t group, int64_t column, int bits) {
  if (qzeros.data == nullptr) return 1U << (bits - 1);
  const int64_t at = scale_position(column, true);
  return nibble(qzeros(group, at / kOctet), interleaved_position(static_cast<int>(at % kOctet)));
}

}  // namespace kernels
