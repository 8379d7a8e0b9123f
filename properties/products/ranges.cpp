#include "properties/products/ranges.hpp"

#include "properties/judges/verdict.hpp"
#include "reference/algorithm/product.hpp"

namespace quantcheck {
namespace {

Range silu_of(const Range& gate) {
  constexpr double kSteepestSilu = 1.1;
  // A fast exponential errs by about |g| places, which matters only where it is not swamped by the 1. Below -87 it
  // overflows.
  const double value = silu(gate.middle());
  const double roundings = 16 + 4 * std::clamp(-gate.lowest, 0.0, 128.0);
  const double error = kSteepestSilu * gate.radius() + compound(roundings) * (std::abs(value) + gate.radius()) +
                       kUnderflow * (1 + 4 * std::abs(gate.lowest));
  return {value - error, value + error};
}

Range as_declared(const Range& range, const Arithmetic& arithmetic) {
  return arithmetic.swiglu_after_rounding ? range.rounded(arithmetic.io) : range;
}

}  // namespace

Range gated(Range gate, Range up, const Arithmetic& arithmetic) {
  const Range activated = as_declared(silu_of(as_declared(gate, arithmetic)), arithmetic);
  return activated.times(as_declared(up, arithmetic)).widened(kUnderflow).rounded(kSingleFormat);
}

Range gated_with_limits(Range gate, Range up, const Arithmetic& arithmetic) {
  constexpr double kLimit = 7;
  constexpr double kSlope = 1.702;
  constexpr double kRoundings = 4;  // The slope's own, and the products by it and by up + 1.
  gate = as_declared(gate, arithmetic);
  up = as_declared(up, arithmetic);
  gate = {kSlope * std::min(gate.lowest, kLimit), kSlope * std::min(gate.highest, kLimit)};
  up = {std::clamp(up.lowest, -kLimit, kLimit) + 1, std::clamp(up.highest, -kLimit, kLimit) + 1};
  const Range activated =
      silu_of(gate.widened(compound(kRoundings) * gate.magnitude())).times({1 / kSlope, 1 / kSlope});
  const Range result = activated.times(up);
  return result.widened(compound(kRoundings) * result.magnitude() + kUnderflow);
}

}  // namespace quantcheck
