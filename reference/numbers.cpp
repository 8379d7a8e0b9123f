#include "reference/numbers.hpp"

#include <Eigen/Core>

#include <algorithm>
#include <bit>
#include <cmath>

namespace quantcheck {

using Eigen::numext::bit_cast;

std::uint16_t half_bits(float value) { return bit_cast<std::uint16_t>(Eigen::half(value)); }
float half_value(std::uint16_t bits) { return static_cast<float>(bit_cast<Eigen::half>(bits)); }
std::uint16_t bfloat16_bits(float value) { return bit_cast<std::uint16_t>(Eigen::bfloat16(value)); }
float bfloat16_value(std::uint16_t bits) { return static_cast<float>(bit_cast<Eigen::bfloat16>(bits)); }

double FloatFormat::round(double value) const {
  if (!std::isfinite(value)) return value;
  // Keeping only the exponent's bits gives the power of two at or below a normal number.
  constexpr std::uint64_t kExponentBits = std::uint64_t{0x7ff} << 52;
  const auto magnitude = std::bit_cast<std::uint64_t>(std::max(std::abs(value), smallest_normal));
  const double place =
      std::bit_cast<double>(magnitude & kExponentBits) / static_cast<double>(std::uint64_t{1} << (precision - 1));
  const double steps = value / place;
  double rounded = (rounding == Rounding::kNearestAway ? std::round(steps) : std::rint(steps)) * place;
  if (rounding == Rounding::kTowardZero) rounded = std::clamp(std::trunc(steps) * place, -largest, largest);
  if (flushes_subnormals && std::abs(rounded) < smallest_normal) return std::copysign(0.0, value);
  return std::abs(rounded) > largest ? std::copysign(HUGE_VAL, value) : rounded;
}

}  // namespace quantcheck
