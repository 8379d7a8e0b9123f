// Activations that show how a quantizer rounds (docs/judges.md).
#pragma once

#include "properties/data.hpp"
#include "properties/rounding/quantization.hpp"

namespace quantcheck {

// "values": what the blocks hold.
Axis edge_values_axis();

// A small odd number times a power of two, from `about / 2` to `about`. Ties under such a scale fit 16-bit inputs, and
// its reciprocal is inexact.
float simple_number(Random& random, double about);

// [m, k], in the chosen dtype.
Tensor draw_edge_values(Data& data, const Quantization& quantization);

}  // namespace quantcheck
