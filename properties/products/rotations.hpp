// The steps before and after the sum of a rotated product, on intervals that follow the declared roundings.
#pragma once

#include "properties/judges/intervals.hpp"
#include "properties/products/product.hpp"

namespace quantcheck {

// [M, K] activations to what the weights are multiplied by, with the padding.
Intervals before_sum(const Doubles& x, const Rotations& rotations, const Arithmetic& arithmetic);
// To y, before its last rounding and without the padding.
Intervals after_sum(const Intervals& sums, const Rotations& rotations, const Doubles& bias,
                    const Arithmetic& arithmetic);

}  // namespace quantcheck
