#pragma once

#include "reference/matrix.hpp"

namespace quantcheck {

double silu(double value);

// x W + bias, with `bias` one row. With `swiglu` the columns are [gate | up], and the result is silu(gate) * up.
Doubles linear_layer(const Doubles& x, const Doubles& weights, const Doubles& bias, bool swiglu);

}  // namespace quantcheck
