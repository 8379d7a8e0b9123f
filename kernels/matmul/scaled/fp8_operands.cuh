// Single codes of FP8 weights and activations, as they are stored.
#pragma once

#include "kernels/matmul/scaled/steps.cuh"

namespace kernels {

inline int fp8_exponent_bits(std::string_view dtype) { return dtype == "e4m3" ? kE4M3ExponentBits : kE5M2ExponentBits; }

struct Fp8Weights {
  using Kind = Widths<8>;

  OperandRows<uint8_t> codes;
  int exponent_bits;
  float* column_scales;

  [[nodiscard]] __device__ uint32_t code(int channel, int column) const {
    const uint32_t byte = codes(column, channel);
    // The main loop would take such a code for a number. It spoils its whole column, which the scale can do too.
    if (!is_finite_fp8(byte, exponent_bits)) column_scales[column] = NAN;
    return byte;
  }
};

// As fp16, which holds both flavours.
struct Fp8Activations {
  OperandRows<uint8_t> codes;
  int exponent_bits;

  [[nodiscard]] __device__ uint32_t pair(int row, int i) const {
    return fp8_as_half(codes(row, 2 * i), exponent_bits) |
           (fp8_as_half(codes(row, 2 * i + 1), exponent_bits) << kValueBits);
  }
};

}  // namespace kernels
