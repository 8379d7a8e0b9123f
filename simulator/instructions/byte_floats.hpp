// The two 8-bit floats. As in float_math.hpp there are no branches, so that loops over lanes vectorise.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "simulator/instructions/float_math.hpp"

namespace quantcheck::sim {

// `value` reads the low byte of a word.
template <int kFractionBits>
struct ByteFloat {
  static constexpr int kBias = (1 << (6 - kFractionBits)) - 1;
  static constexpr float kSmallestNormal = 1.0F / (1 << (kBias - 1));
  static constexpr std::uint32_t kSign = 0x80;
  static constexpr std::uint32_t kNan = 0x7f;
  // E4M3 has no infinity, and only one NaN of each sign.
  static constexpr std::uint32_t kLargest = kFractionBits == 3 ? 0x7e : 0x7b;

  static float value(std::uint32_t byte) {
    const std::uint32_t code = byte & (kSign - 1);
    const auto normal = std::bit_cast<float>((code << kDroppedBits) + kRebias);
    const float subnormal = static_cast<float>(static_cast<std::int32_t>(code)) * kSmallestSubnormal;
    const float finite = code < (1U << kFractionBits) ? subnormal : normal;
    const bool is_infinite = code == kLargest + 1 && code != kNan;
    const float special =
        is_infinite ? std::numeric_limits<float>::infinity() : std::numeric_limits<float>::quiet_NaN();
    const float magnitude = code > kLargest ? special : finite;
    return (byte & kSign) != 0 ? -magnitude : magnitude;
  }

  // To nearest even, and no further than the largest finite value.
  static std::uint32_t bits(float x) {
    constexpr std::uint32_t kJustUnderHalf = (1U << (kDroppedBits - 1)) - 1;
    // The last place of this number is that of a subnormal, so adding it does the rounding.
    constexpr float kRounder = kSmallestSubnormal * (1 << kFloatFractionBits);
    const std::uint32_t magnitude = std::bit_cast<std::uint32_t>(x) & ~kFloatSign;
    const std::uint32_t last_bit = (magnitude >> kDroppedBits) & 1;
    const std::uint32_t normal = (magnitude - kRebias + kJustUnderHalf + last_bit) >> kDroppedBits;
    const std::uint32_t subnormal =
        std::bit_cast<std::uint32_t>(std::abs(x) + kRounder) - std::bit_cast<std::uint32_t>(kRounder);
    const std::uint32_t saturated = normal < kLargest ? normal : kLargest;
    const std::uint32_t rounded = std::abs(x) < kSmallestNormal ? subnormal : saturated;
    const std::uint32_t sign = (std::bit_cast<std::uint32_t>(x) >> 24) & kSign;
    return magnitude > kFloatInfinity ? kNan : rounded | sign;
  }

 private:
  static constexpr int kDroppedBits = kFloatFractionBits - kFractionBits;
  static constexpr std::uint32_t kRebias = (127 - kBias) << kFloatFractionBits;
  static constexpr float kSmallestSubnormal = kSmallestNormal / (1 << kFractionBits);
};

using E4M3 = ByteFloat<3>;
using E5M2 = ByteFloat<2>;

}  // namespace quantcheck::sim
