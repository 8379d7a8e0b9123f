#include "properties/products/rotations.hpp"

namespace quantcheck {
namespace {

// The steps count their own roundings in fp32.
Intervals held_in(const FloatFormat& format, const Intervals& values) {
  return format == kSingleFormat ? values : values.rounded(format);
}

}  // namespace

// Two 16-bit values have an exact product in fp32.
Intervals before_sum(const Doubles& x, const Rotations& rotations, const Arithmetic& arithmetic) {
  Doubles padded = Doubles::Zero(x.rows(), rotations.input_scales.cols());
  padded.leftCols(x.cols()) = x;
  const Intervals scaled = held_in(arithmetic.rotated_input, Intervals::exactly(padded).times(rotations.input_scales));
  return held_in(arithmetic.rotated_input, scaled.rotated(Intervals::Butterflies::kBeforeConstant));
}

Intervals after_sum(const Intervals& sums, const Rotations& rotations, const Doubles& bias,
                    const Arithmetic& arithmetic) {
  const Intervals rotated = held_in(arithmetic.sums, sums).rotated(Intervals::Butterflies::kAnywhere);
  const Intervals scaled = held_in(arithmetic.rotated_output, rotated).times(rotations.output_scales).with_roundings(1);
  const Intervals held = held_in(arithmetic.rotated_output, scaled);
  const Intervals y{held.middles.leftCols(bias.cols()).rowwise() + bias.row(0), held.radii.leftCols(bias.cols())};
  return y.with_roundings(1);
}

}  // namespace quantcheck
