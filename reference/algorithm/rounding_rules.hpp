// The rules in which quantizers of the same format differ (docs/judges.md). A is the largest magnitude in a block, L
// the largest value of a code, s the scale and v a value. All arithmetic is fp32, and rounded after each operation.
#pragma once

#include <cstdint>

#include "reference/narrow_floats.hpp"

namespace quantcheck {

struct RoundingRules {
  enum class Division : std::uint8_t {
    kDivided,      // s = A / L         v / s
    kReciprocal,   // s = A * (1 / L)   v * (1 / s)
    kFromMaximum,  // s = 1 / (L / A)   v * (L / A)
    kApproximate,  // The reference divides, and a kernel may be a few last places off.
  };
  // How a scale becomes a power of two: from A's exponent, from that of A once rounded, or as the next above A / L.
  enum class Power : std::uint8_t { kFloor, kEven, kCeiling };
  enum class Ties : std::uint8_t { kEven, kTowardZero, kAway, kUp };
  // Of a float's code. kPlus and kMinus are for values that are zero, and kDropped for all that round to it.
  enum class ZeroSign : std::uint8_t { kKept, kPlus, kMinus, kDropped };

  Division scale = Division::kDivided;
  Division quotient = Division::kDivided;
  float least_maximum = 0;
  float least_scale = 0;
  bool empty_scale_is_one = false;  // Of a block of zeros.
  Power power = Power::kCeiling;
  Ties ties = Ties::kEven;
  ZeroSign zero_sign = ZeroSign::kKept;
  bool range_includes_zero = false;  // Where there is a zero point.
  int least_integer = -128;
  bool sums_inputs = false;  // Q8_1's s adds the values, and not their codes.
  bool saturates = true;     // No kernel may declare otherwise, but diagnosis tries it.

  // A / L.
  [[nodiscard]] float scale_of(float maximum, float largest) const;
  [[nodiscard]] double nearest_integer(float steps) const;
  [[nodiscard]] int nearest_code(const NarrowFloat& type, float steps) const;
};

}  // namespace quantcheck
