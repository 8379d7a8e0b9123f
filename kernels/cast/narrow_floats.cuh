// To and from e4m3, e5m2, e2m1 and e8m0, without the conversion instructions that sm_80 lacks.
#pragma once

#include "kernels/cast/wide_floats.cuh"

namespace kernels::cast {

constexpr int kSingleFractionBits = 23;
constexpr uint32_t kSingleFractionMask = (1U << kSingleFractionBits) - 1;
constexpr uint32_t kSingleExponentMask = 0xffU << kSingleFractionBits;

struct NarrowType {
  int fraction_bits;
  uint32_t sign_bit;
  float least_normal;
  float largest;

  // The code of the nearest magnitude, with ties to even. It saturates.
  [[nodiscard]] __device__ uint32_t magnitude_code(float value, bool ties_toward_zero = false) const {
    const float magnitude = fminf(fabsf(value), largest);
    const uint32_t exponent = __float_as_uint(fmaxf(magnitude, least_normal)) & kSingleExponentMask;
    // The last place of this power of two is the type's at that exponent, so adding it rounds.
    const int dropped_bits = kSingleFractionBits - fraction_bits;
    const float rounder = __uint_as_float(exponent + (dropped_bits << kSingleFractionBits));
    const float sum = magnitude + rounder;
    // A significand that has rounded up to 2 carries into the exponent by itself.
    const uint32_t significand = __float_as_uint(sum) - __float_as_uint(rounder);
    const uint32_t code = ((exponent - __float_as_uint(least_normal)) >> dropped_bits) + significand;
    constexpr float kHalfLastPlace = 0x1p-24F;
    const bool is_tie_gone_up = (sum - rounder) - magnitude == rounder * kHalfLastPlace;
    return ties_toward_zero && is_tie_gone_up ? code - 1 : code;
  }
  [[nodiscard]] __device__ uint32_t code(float value) const {
    return magnitude_code(value) | (signbit(value) ? sign_bit : 0);
  }
};

__host__ __device__ constexpr NarrowType e4m3_type() { return {3, 0x80, 0x1p-6F, 448}; }
__host__ __device__ constexpr NarrowType e5m2_type() { return {2, 0x80, 0x1p-14F, 57344}; }
__host__ __device__ constexpr NarrowType e2m1_type() { return {1, 0x8, 1, 6}; }

// Each is moved into the fields of an fp16, which has subnormals too, and corrected for the other exponent bias.
__device__ inline float e5m2_value(uint32_t code) { return half_from_bits(code << 8); }
__device__ inline float e4m3_value(uint32_t code) {
  constexpr uint32_t kMagnitude = 0x7f;
  if ((code & kMagnitude) == kMagnitude) return NAN;
  return half_from_bits((code & e4m3_type().sign_bit) << 8 | (code & kMagnitude) << 7) * 0x1p8F;
}
__device__ inline float e2m1_value(uint32_t code) {
  constexpr uint32_t kMagnitude = 0x7;
  return half_from_bits((code & e2m1_type().sign_bit) << 12 | (code & kMagnitude) << 9) * 0x1p14F;
}

// An e8m0 is the exponent field of an fp32. But 0 stands for 2^-127, and 255 for NaN.
constexpr int kLargestE8m0 = 254;
__device__ inline float e8m0_value(uint32_t code) {
  if (code > kLargestE8m0) return NAN;
  return code == 0 ? 0x1p-127F : __uint_as_float(code << kSingleFractionBits);
}
__device__ inline int exponent_field(float magnitude) {
  return static_cast<int>(__float_as_uint(magnitude) >> kSingleFractionBits);
}
// Of the least power of two that is not below it.
__device__ inline int e8m0_above(float magnitude) {
  if (magnitude <= e8m0_value(0)) return 0;
  return min(static_cast<int>((__float_as_uint(magnitude) + kSingleFractionMask) >> kSingleFractionBits), kLargestE8m0);
}

}  // namespace kernels::cast
