#include "reference/numbers.hpp"

#include <Eigen/Core>

#include <algorithm>
#include <cmath>

namespace quantcheck {

using Eigen::numext::bit_cast;

std::uint16_t half_bits(float value) { return bit_cast<std::uint16_t>(Eigen::half(value)); }
float half_value(std::uint16_t bits) { return static_cast<float>(bit_cast<Eigen::half>(bits)); }
std::uint16_t bfloat16_bits(float value) { return bit_cast<std::uint16_t>(Eigen::bfloat16(value)); }
float bfloat16_value(std::uint16_t bits) { return static_cast<float>(bit_cast<Eigen::bfloat16>(bits)); }

double FloatFormat::round(double value) const {
  if (!std::isfinite(value)) return value;
  const double place = std::ldexp(1.0, std::ilogb(std::max(std::abs(value), smallest_normal)) + 1 - precision);
  const double steps = value / place;
  double rounded = (rounding == Rounding::kNearestAway ? std::round(steps) : std::rint(steps)) * place;
  if (rounding == Rounding::kTowardZero) rounded = std::clamp(std::trunc(steps) * place, -largest, largest);
  if (flushes_subnormals && std::abs(rounded) < smallest_normal) return std::copysign(0.0, value);
  return std::abs(rounded) > largest ? std::copysign(HUGE_VAL, value) : rounded;
}

}  // namespace quantcheck
