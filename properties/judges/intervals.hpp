// What each value can be after some steps in fp32, whatever their order (docs/judges.md).
#pragma once

#include "properties/judges/verdict.hpp"
#include "reference/matrix.hpp"

namespace quantcheck {

struct Intervals {
  Doubles middles;
  Doubles radii;

  static Intervals exactly(const Doubles& values) { return {values, Doubles::Zero(values.rows(), values.cols())}; }

  enum class Butterflies : std::uint8_t {
    kBeforeConstant,  // They see the values as they are, and so may be exact.
    kAnywhere,        // The rotation's constant may come first.
  };

  // Each run of 128 values, through fp32 butterflies in any order of strides.
  [[nodiscard]] Intervals rotated(Butterflies butterflies) const;
  // Each column times its factor, without a rounding.
  [[nodiscard]] Intervals times(const Floats& factors) const;
  [[nodiscard]] Intervals with_roundings(double count) const;  // In fp32.
  // Throws Unsupported if that may overflow.
  [[nodiscard]] Intervals rounded(const FloatFormat& format) const;
};

Certainty judge_within(std::string_view name, const Doubles& found, const Intervals& allowed);

}  // namespace quantcheck
