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
  const double rounded = std::rint(value / place) * place;
  return std::abs(rounded) > largest ? std::copysign(HUGE_VAL, value) : rounded;
}

}  // namespace quantcheck
