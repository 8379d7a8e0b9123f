// The values that one output may have, and what the activation functions make of them.
#pragma once

#include <algorithm>

#include "properties/products/arithmetic.hpp"

namespace quantcheck {

struct Range {
  double lowest;
  double highest;

  [[nodiscard]] Range rounded(const FloatFormat& format) const { return {format.round(lowest), format.round(highest)}; }
  [[nodiscard]] Range widened(double error) const { return {lowest - error, highest + error}; }
  [[nodiscard]] Range times(const Range& other) const {
    const auto [least, most] =
        std::minmax({lowest * other.lowest, lowest * other.highest, highest * other.lowest, highest * other.highest});
    return {least, most};
  }
  [[nodiscard]] double middle() const { return (lowest + highest) / 2; }
  [[nodiscard]] double radius() const { return (highest - lowest) / 2; }
  [[nodiscard]] double magnitude() const { return std::max(-lowest, highest); }
};

// silu(gate) * up.
Range gated(Range gate, Range up, const Arithmetic& arithmetic);
// gpt-oss's: g sigmoid(1.702 g) (u + 1), where g is the gate up to 7, and u is up within +-7.
Range gated_with_limits(Range gate, Range up, const Arithmetic& arithmetic);

}  // namespace quantcheck
