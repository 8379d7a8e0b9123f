#pragma once

#include <bit>
#include <cstdint>
#include <numbers>

namespace kernels::cpu {

// Within two places, in a form that becomes vector code. Arguments are limited to what gives a normal number; NaN
// stays.
inline float exponential(float x) {
  constexpr float kLowest = -87;
  constexpr float kHighest = 88;
  constexpr float kLn2High = 355.0F / 512;  // So short that its multiples are exact.
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
  constexpr float kRounder = 0x1.8p23F + 127;  // Leaves the nearest integer, as a biased exponent, in the last bits.
  constexpr int kFractionBits = 23;
  x = x < kLowest ? kLowest : x;
  x = x > kHighest ? kHighest : x;
  const float shifted = x * std::numbers::log2e_v<float> + kRounder;
  const float power = shifted - kRounder;
  const float r = x - power * kLn2High - power * kLn2Low;
  // Taylor's series, for |r| <= ln(2) / 2.
  const float series =
      1 + r * (1 + r * (1.0F / 2 +
                        r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)))))));
  return series * std::bit_cast<float>(std::bit_cast<uint32_t>(shifted) << kFractionBits);
}

}  // namespace kernels::cpu
