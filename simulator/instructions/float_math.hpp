// Floating-point helpers without branches or library calls, so that loops over lanes vectorise.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace quantcheck::sim {

constexpr std::uint32_t kFloatSign = 0x80000000;
constexpr std::uint32_t kFloatInfinity = 0x7f800000;
constexpr int kFloatFractionBits = 23;
constexpr std::uint32_t kHalfSign = 0x8000;
constexpr std::uint32_t kHalfNan = 0x7fff;  // The one NaN that GPUs produce, in fp16 and in bf16.

inline float flush_subnormal(float x) {
  return std::abs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0F, x) : x;
}

// NaN becomes 0.
template <class T>
T saturate(T x) {
  const T capped = x > 1 ? 1 : x;
  return x > 0 ? capped : 0;
}

// A NaN loses to a number, and -0 is less than +0.
template <class T>
T minimum(T a, T b) {
  const bool first = b != b || a < b || (a == b && std::copysign(T{1}, a) < 0);
  return first ? a : b;
}

template <class T>
T maximum(T a, T b) {
  return -minimum(-a, -b);
}

// Replaces an inexact result by its neighbour with an odd last bit, given the sign of what was rounded away.
// Rounding that again to at least two bits fewer gives the correctly rounded result.
template <class T, class Error>
T make_odd(T rounded, Error error) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  const auto bits = std::bit_cast<Bits>(rounded);
  const bool inexact = error < 0 || error > 0;
  const bool overshot = (error < 0) != (bits >> (8 * sizeof(T) - 1) != 0);
  return std::bit_cast<T>(inexact ? (bits - (overshot ? 1 : 0)) | 1 : bits);
}

// Knuth's two-sum gives the error. With an infinite or NaN sum it is NaN, and the sum stays.
template <class T>
T sum_to_odd(T a, T b) {
  const T sum = a + b;
  const T b_part = sum - a;
  return make_odd(sum, (a - (sum - b_part)) + (b - b_part));
}

inline float narrow_to_odd(double x) {
  const auto rounded = static_cast<float>(x);
  return make_odd(rounded, x - rounded);
}

// The two 16-bit formats. `value` reads the low half of a word, and `bits` rounds to nearest even.
struct Half {
  static constexpr std::uint32_t kInfinity = 0x7c00;
  static constexpr int kDroppedBits = 13;
  static constexpr std::uint32_t kRebias = (127 - 15) << kFloatFractionBits;
  static constexpr float kSmallestNormal = 0x1p-14F;
  static constexpr std::uint32_t kSmallestNormalBits = 0x400;

  static float value(std::uint32_t bits) {
    const std::uint32_t magnitude = bits & (kHalfSign - 1);
    const std::uint32_t normal = (magnitude << kDroppedBits) + (magnitude >= kInfinity ? 2 * kRebias : kRebias);
    const auto subnormal =
        std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F);
    return std::bit_cast<float>((magnitude < kSmallestNormalBits ? subnormal : normal) | ((bits & kHalfSign) << 16));
  }

  static std::uint32_t bits(float x) {
    constexpr std::uint32_t kJustUnderHalf = 0xfff;
    const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(x) & ~kFloatSign;
    const std::uint32_t normal =
        (magnitude - kRebias + kJustUnderHalf + ((magnitude >> kDroppedBits) & 1)) >> kDroppedBits;
    // The last place of 0.5 is that of a subnormal, so the addition does the rounding.
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::abs(x) + 0.5F) - std::bit_cast<std::uint32_t>(0.5F);
    const std::uint32_t bounded = normal < kInfinity ? normal : kInfinity;
    const std::uint32_t rounded = std::abs(x) < kSmallestNormal ? subnormal : bounded;
    return magnitude > kFloatInfinity ? kHalfNan : rounded | ((std::bit_cast<std::uint32_t>(x) >> 16) & kHalfSign);
  }

  // The product is exact in fp32.
  static float fused(float a, float b, float c) { return sum_to_odd(a * b, c); }
};

struct BFloat {
  static float value(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

  static std::uint32_t bits(float x) {
    constexpr std::uint32_t kJustUnderHalf = 0x7fff;
    const auto word = std::bit_cast<std::uint32_t>(x);
    return x != x ? kHalfNan : (word + kJustUnderHalf + ((word >> 16) & 1)) >> 16;
  }

  // The product may leave the range of fp32.
  static float fused(float a, float b, float c) { return narrow_to_odd(sum_to_odd(double{a} * b, double{c})); }
};

// PTX only bounds the error of ex2 and lg2. These series in fp64 are good to far below one fp32 place.
inline float power_of_two(float x) {
  constexpr double kBeyondRange = 200;
  constexpr double kIntegerMaker = 0x1.8p52;  // Adding this leaves the nearest integer in the low bits.
  const double capped = x > kBeyondRange ? kBeyondRange : x;
  const double limited = capped < -kBeyondRange ? -kBeyondRange : capped;
  const double shifted = limited + kIntegerMaker;
  const double t = (limited - (shifted - kIntegerMaker)) * std::numbers::ln2;
  double series = 1;
#pragma GCC unroll 9
  for (int n = 9; n >= 1; --n) series = 1 + series * t * (1.0 / n);
  return static_cast<float>(series * std::bit_cast<double>((std::bit_cast<std::uint64_t>(shifted) + 1023) << 52));
}

inline float binary_logarithm(float x) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const bool subnormal = x < std::numeric_limits<float>::min();
  const auto bits = std::bit_cast<std::uint32_t>(subnormal ? x * 0x1p24F : x);
  // x = m * 2^exponent with m between 0.75 and 1.5, and ln m = 2 atanh((m - 1) / (m + 1)).
  const std::int32_t exponent =
      static_cast<std::int32_t>(bits - std::bit_cast<std::uint32_t>(0.75F)) >> kFloatFractionBits;
  const double m = std::bit_cast<float>(bits - (static_cast<std::uint32_t>(exponent) << kFloatFractionBits));
  const double t = (m - 1) / (m + 1);
  double series = 0;
#pragma GCC unroll 7
  for (int n = 13; n >= 1; n -= 2) series = 1.0 / n + series * (t * t);
  const auto finite = static_cast<float>(exponent - (subnormal ? 24 : 0) + 2 * std::numbers::log2e * t * series);
  const float positive = x == kInfinity ? kInfinity : finite;
  const float other = x == 0 ? -kInfinity : std::numeric_limits<float>::quiet_NaN();
  return x > 0 ? positive : other;
}

}  // namespace quantcheck::sim
