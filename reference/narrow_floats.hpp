// Floats of eight and four bits, as the OCP defines them (docs/formats/fp8.md).
#pragma once

#include "reference/numbers.hpp"

namespace quantcheck {

// A sign bit, an exponent and a fraction, with subnormals.
struct NarrowFloat {
  int exponent_bits;
  int fraction_bits;
  int largest_code;  // Of a finite value. The codes above it are infinity or NaN.
  bool has_infinity = false;

  [[nodiscard]] constexpr int bits() const { return 1 + exponent_bits + fraction_bits; }
  [[nodiscard]] constexpr int sign_bit() const { return 1 << (exponent_bits + fraction_bits); }
  [[nodiscard]] double largest() const { return value(largest_code); }
  [[nodiscard]] double smallest_normal() const { return value(1 << fraction_bits); }
  // NaN for a code that the type does not have.
  [[nodiscard]] double value(int code) const;
  // The nearest, with ties to the even code. It saturates, and keeps the sign of a value that rounds to zero. NaN gets
  // the highest code without a sign, which in e2m1 is a number.
  [[nodiscard]] int code(double wanted) const;
};

constexpr NarrowFloat kE4M3Float{4, 3, 0x7e};
constexpr NarrowFloat kE5M2Float{5, 2, 0x7b, true};
constexpr NarrowFloat kE2M1Float{2, 1, 0x7};

// e8m0 is a power of two alone: it has no sign and no zero.
constexpr int kE8M0Bias = 127;
constexpr int kE8M0Nan = 255;
double e8m0_value(int code);
// Of the power of two at or below the magnitude, within the type's range.
int e8m0_code(double value);

}  // namespace quantcheck
