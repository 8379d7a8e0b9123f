// FP8 and FP4 codes as 16-bit floats, which hold all their values exactly. sm_80 has no instruction for that.
#pragma once

#include "kernels/cast/narrow_floats.cuh"
#include "kernels/matmul/scaled/instructions.cuh"
#include "kernels/matmul/tiles.cuh"

namespace kernels {

constexpr int kValueBits = 16;  // Of each value in a pair.
constexpr uint32_t kPairSigns = 0x80008000;

__host__ __device__ constexpr uint32_t in_both_halves(uint32_t bits) { return bits | (bits << kValueBits); }

// A pair's first or second value, twice over.
__device__ inline uint32_t half_twice(uint32_t pair, int which) {
  constexpr uint32_t kLowHalfTwice = 0x1010;
  constexpr uint32_t kHighHalfTwice = 0x3232;
  return __byte_perm(pair, 0, which == 0 ? kLowHalfTwice : kHighHalfTwice);
}

template <class T>
constexpr int kExponentBitsOf = kValueBits - 1 - Format<T>::kFractionBits;

__host__ __device__ constexpr int bias_of_exponent(int exponent_bits) { return (1 << (exponent_bits - 1)) - 1; }

// 2^exponent, twice over.
template <class T>
__device__ constexpr uint32_t power_pair(int exponent) {
  return in_both_halves((exponent + bias_of_exponent(kExponentBitsOf<T>)) << Format<T>::kFractionBits);
}

// Adding -0 changes nothing, not even the sign of a zero.
template <class T>
__device__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  return multiply_add_pairs<T>(a, b, kPairSigns);
}

constexpr int kFp4ExponentBits = 2;
constexpr int kE4M3ExponentBits = 4;
constexpr int kE5M2ExponentBits = 5;

// A code's exponent and fraction are moved to where T's meet:
//
//   e4m3   s e e e e f f f
//   fp16   s 0 e e e e f f f 0 0 0 0 0 0 0
//
// That is the code's value times a power of two, for subnormal codes too, and one exact multiplication undoes the
// power. Codes that are not finite come out finite, except for e5m2 in fp16.
template <class T, int kBits>
class NarrowPairs {
 public:
  __device__ explicit NarrowPairs(int exponent_bits)
      : shift_(kExponentBitsOf<T> - exponent_bits),
        mask_(in_both_halves(kMagnitudeBits >> shift_)),
        factor_(power_pair<T>(bias_of_exponent(kExponentBitsOf<T>) - bias_of_exponent(exponent_bits))) {}

  // Each half of `codes` has a code in its top bits. The bits below them are ignored.
  [[nodiscard]] __device__ uint32_t decode(uint32_t codes) const { return multiply_pairs<T>(place(codes), factor_); }

  // This lane's codes of the tile or fragment at a shared address.
  template <int kPairs>
  __device__ void decode_tile(uint32_t tile, uint32_t (&pairs)[kPairs],
                              int thread = static_cast<int>(threadIdx.x)) const {
    place_tile(tile, pairs, thread);
#pragma unroll
    for (uint32_t& pair : pairs) pair = multiply_pairs<T>(pair, factor_);
  }

  // The same, for a caller that multiplies by factor() itself.
  template <int kPairs>
  __device__ void place_tile(uint32_t tile, uint32_t (&pairs)[kPairs],
                             int thread = static_cast<int>(threadIdx.x)) const {
    uint32_t words[kPairs * kBits / kValueBits];
    load_lane_words<kBits>(tile, words, thread);
#pragma unroll
    for (int p = 0; p < kPairs; ++p) {
      const int bits_above = kValueBits - kBits - p * kBits % kValueBits;
      pairs[p] = place(words[p * kBits / kValueBits] << bits_above);
    }
  }

  [[nodiscard]] __device__ uint32_t factor() const { return factor_; }

 private:
  static constexpr uint32_t kMagnitudeBits = ((1U << (kBits - 1)) - 1) << (kValueBits - kBits);

  [[nodiscard]] __device__ uint32_t place(uint32_t codes) const {
    return mask_into(codes, kPairSigns, (codes >> shift_) & mask_);
  }

  int shift_;
  uint32_t mask_;
  uint32_t factor_;
};

template <class T>
__device__ uint32_t rounded_pair(float low, float high) {
  return Format<T>::bits(low) | (uint32_t{Format<T>::bits(high)} << kValueBits);
}

// e4m3 has one NaN of each sign. In e5m2, as in fp16, all codes of the top exponent are infinity or NaN.
__device__ inline bool is_finite_fp8(uint32_t code, int exponent_bits) {
  constexpr uint32_t kE4M3Nan = 0x7f;
  constexpr uint32_t kE5M2Infinity = 0x7c;
  const uint32_t all_set = exponent_bits == kE4M3ExponentBits ? kE4M3Nan : kE5M2Infinity;
  return (code & all_set) != all_set;
}

// The fp16 bits of any FP8 code, finite or not.
__device__ inline uint32_t fp8_as_half(uint32_t code, int exponent_bits) {
  constexpr uint32_t kTopExponent = 0x7c00;
  const uint32_t bits = NarrowPairs<half, 8>(exponent_bits).decode(code << 8);
  return is_finite_fp8(code, exponent_bits) ? bits : bits | kTopExponent;
}

}  // namespace kernels
