#include "reference/narrow_floats.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace quantcheck {
namespace {

constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

// Quicker than ldexp, and every element of a layer comes through here.
double two_to_the(int exponent) {
  return exponent >= 0 ? static_cast<double>(Index{1} << exponent) : 1 / static_cast<double>(Index{1} << -exponent);
}

}  // namespace

double NarrowFloat::value(int code) const {
  if (code < 0 || code >= 2 * sign_bit()) return kNotANumber;
  const double sign = (code & sign_bit()) != 0 ? -1 : 1;
  const int unsigned_code = code & (sign_bit() - 1);
  if (unsigned_code > largest_code)
    return has_infinity && unsigned_code == largest_code + 1 ? sign * HUGE_VAL : kNotANumber;
  const int bias = middle_code(exponent_bits) - 1;
  const int exponent = unsigned_code >> fraction_bits;
  const int leading_one = exponent == 0 ? 0 : 1 << fraction_bits;
  const int significand = leading_one + (code & top_code(fraction_bits));
  return sign * significand * two_to_the(std::max(exponent, 1) - bias - fraction_bits);
}

int NarrowFloat::code(double wanted) const {
  if (std::isnan(wanted)) return sign_bit() - 1;
  const int sign = std::signbit(wanted) ? sign_bit() : 0;
  const double magnitude = std::min(std::abs(wanted), largest());
  const int least_exponent = 2 - middle_code(exponent_bits);
  const int exponent = std::ilogb(std::max(magnitude, two_to_the(least_exponent)));
  // A significand that rounds up to the next power of two carries into the exponent by itself.
  const auto significand = static_cast<int>(std::rint(magnitude * two_to_the(fraction_bits - exponent)));
  return sign | (((exponent - least_exponent) << fraction_bits) + significand);
}

double e8m0_value(int code) { return code == kE8M0Nan ? kNotANumber : std::ldexp(1.0, code - kE8M0Bias); }

int e8m0_code(double value) {
  if (!std::isfinite(value)) return kE8M0Nan;
  return value == 0 ? 0 : std::clamp(std::ilogb(value) + kE8M0Bias, 0, kE8M0Nan - 1);
}

}  // namespace quantcheck
