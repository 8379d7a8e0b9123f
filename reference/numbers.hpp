// Number formats and integer helpers. A 16-bit float is held in a float that it represents exactly.
#pragma once

#include <cstdint>

namespace quantcheck {

using Index = std::int64_t;

constexpr int kByteBits = 8;
constexpr int kWordBits = 32;
constexpr float kHalfMax = 65504.0F;

std::uint16_t half_bits(float value);  // Nearest, ties to even; subnormals are kept.
float half_value(std::uint16_t bits);
std::uint16_t bfloat16_bits(float value);
float bfloat16_value(std::uint16_t bits);

// The h(x) of docs/formats.
inline float round_to_half(float value) { return half_value(half_bits(value)); }

enum class Rounding : std::uint8_t { kNearestEven, kNearestAway, kTowardZero };

// A binary floating-point format, and how some hardware rounds to it.
struct FloatFormat {
  int precision;  // Significant bits.
  double smallest_normal;
  double largest;
  Rounding rounding = Rounding::kNearestEven;
  bool flushes_subnormals = false;

  // Once. Beyond the largest value, to infinity, unless toward zero.
  [[nodiscard]] double round(double value) const;
  bool operator==(const FloatFormat&) const = default;
};

constexpr FloatFormat kHalfFormat{11, 0x1p-14, kHalfMax};
constexpr FloatFormat kBFloatFormat{8, 0x1p-126, 0x1.fep127};
constexpr FloatFormat kSingleFormat{24, 0x1p-126, 0x1.fffffep127};

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index multiple) { return ceil_div(value, multiple) * multiple; }
constexpr int top_code(int bits) { return (1 << bits) - 1; }
constexpr int middle_code(int bits) { return 1 << (bits - 1); }

}  // namespace quantcheck
