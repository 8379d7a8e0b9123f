#include "reference/numbers.hpp"

#include <Eigen/Core>

namespace quantcheck {

using Eigen::numext::bit_cast;

std::uint16_t half_bits(float value) { return bit_cast<std::uint16_t>(Eigen::half(value)); }
float half_value(std::uint16_t bits) { return static_cast<float>(bit_cast<Eigen::half>(bits)); }
std::uint16_t bfloat16_bits(float value) { return bit_cast<std::uint16_t>(Eigen::bfloat16(value)); }
float bfloat16_value(std::uint16_t bits) { return static_cast<float>(bit_cast<Eigen::bfloat16>(bits)); }

}  // namespace quantcheck
