#include "reference/element.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "reference/numbers.hpp"

namespace quantcheck {
namespace {

constexpr double kNoValue = std::numeric_limits<double>::quiet_NaN();

// A sign, an exponent and a fraction, with subnormals, and with no codes set aside for infinity or NaN.
double small_float_value(int code, int exponent_bits, int fraction_bits) {
  const int sign_bit = 1 << (exponent_bits + fraction_bits);
  if (code < 0 || code >= 2 * sign_bit) return kNoValue;
  const int bias = middle_code(exponent_bits) - 1;
  const int exponent = (code >> fraction_bits) & top_code(exponent_bits);
  const int fraction = code & top_code(fraction_bits);
  const int leading_one = exponent == 0 ? 0 : 1 << fraction_bits;
  const double magnitude = std::ldexp(leading_one + fraction, std::max(exponent, 1) - bias - fraction_bits);
  return (code & sign_bit) != 0 ? -magnitude : magnitude;
}

}  // namespace

double Element::value(int code) const {
  constexpr int kE4M3Nan = 0x7f;  // With either sign.
  switch (kind_) {
    case Kind::kInteger:
      return code;
    case Kind::kE4M3:
      return (code & kE4M3Nan) == kE4M3Nan ? kNoValue : small_float_value(code, 4, 3);
    case Kind::kE5M2:
      // It is the upper byte of an fp16.
      return std::in_range<std::uint8_t>(code) ? half_value(code << kByteBits) : kNoValue;
    case Kind::kE2M1:
      return small_float_value(code, 2, 1);
    case Kind::kTable:
      return code >= 0 && std::cmp_less(code, table_.size()) ? table_[code] : kNoValue;
    case Kind::kFloat32:
      return std::bit_cast<float>(code);
  }
  return kNoValue;
}

}  // namespace quantcheck
