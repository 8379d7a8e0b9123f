#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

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

}  // namespace quantcheck
