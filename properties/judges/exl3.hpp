// EXL3's product and its encoder (docs/judges.md).
#pragma once

#include "properties/judges/verdict.hpp"
#include "reference/formats/exl3/layout.hpp"

namespace quantcheck {

// Where a product rounds to fp16. The defaults are upstream's, for many rows.
struct TrellisArithmetic {
  // Throws an InputError that names a bad pair.
  explicit TrellisArithmetic(const std::string& declaration);

  bool rounds_input = true;  // x times suh, and its rotation.
  bool rounds_sums = true;   // These two only for an fp16 output.
  bool rounds_stepwise = true;
  // Slices of K hand their running sum on in fp16: always, or where that is the type of the output.
  bool reduces_in_half = false;
  bool reduces_in_output = false;
};

// What each value can be.
struct Intervals {
  Doubles middles;
  Doubles radii;

  static Intervals exactly(const Doubles& values) { return {values, Doubles::Zero(values.rows(), values.cols())}; }
  // Through fp32 butterflies in any order of strides.
  [[nodiscard]] Intervals rotated() const;
  [[nodiscard]] Intervals rounded(const FloatFormat& format) const;
};

Intervals trellis_product(const exl3::Layer& layer, const Doubles& x, const Doubles& bias,
                          const TrellisArithmetic& arithmetic, bool half_output);

// `found` may have fewer columns.
Certainty judge_within(std::string_view name, const Doubles& found, const Intervals& allowed);

// Each tile's states must form a ring, with no more error than the reference's but for what fp16 costs can hide.
void judge_encoding(const Floats& tiles, const Codes& states, int bits, exl3::Codebook codebook);

}  // namespace quantcheck
