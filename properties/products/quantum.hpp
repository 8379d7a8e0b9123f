#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "reference/element.hpp"

namespace quantcheck {

// Zero is a multiple of everything.
constexpr double kNoQuantum = std::numeric_limits<double>::infinity();

// The largest power of two that divides the value.
inline double quantum_of(double value) {
  constexpr std::uint64_t kFraction = (std::uint64_t{1} << (std::numeric_limits<double>::digits - 1)) - 1;
  if (value == 0) return kNoQuantum;
  const double magnitude = std::abs(value);
  const auto bits = std::bit_cast<std::uint64_t>(magnitude);
  if ((bits & kFraction) == 0) return magnitude;
  const auto above_lowest_bit = std::bit_cast<double>(bits & (bits - 1));
  return magnitude - above_lowest_bit;
}

// Tensor cores align a subnormal as if it were the smallest normal number.
inline double aligned_magnitude(double value, double smallest_normal) {
  return value == 0 ? 0 : std::max(std::abs(value), smallest_normal);
}

// Below this a level is subnormal: in its own type, or in the one that a kernel widens it to.
inline double smallest_normal_level(const Element& element, const FloatFormat& operands) {
  const NarrowFloat* narrow = element.narrow_float();
  return std::max(operands.smallest_normal, narrow == nullptr ? 0 : narrow->smallest_normal());
}

}  // namespace quantcheck
