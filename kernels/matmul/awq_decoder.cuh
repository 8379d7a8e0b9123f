// Single codes, scales and zero points of AWQ's GEMM layout.
#pragma once

#include "kernels/layout/half_octet.cuh"
#include "kernels/matmul/scales.cuh"

namespace kernels {

using FourBits = HalfScales<kNibbleBits>;

struct AwqDecoder {
  using Kind = FourBits;

  View<const uint32_t> qweight;  // [k, n / 8]
  View<const uint32_t> qzeros;   // [groups, n / 8]
  View<const half> scales;       // [groups, n]
  int group_size;

  __device__ static uint32_t field(View<const uint32_t> words, int row, int column) {
    return nibble(words(row, column / kOctet), interleaved_position(column % kOctet));
  }
  [[nodiscard]] __device__ uint32_t code(int row, int column) const { return field(qweight, row, column); }
  [[nodiscard]] __device__ ScaleAndZero scale_and_zero(int row, int column) const {
    return {__half2float(scales(row / group_size, column)), static_cast<int>(field(qzeros, row / group_size, column))};
  }
  __device__ static int channel(int row) { return row; }
};

}  // namespace kernels
