#include "properties/rounding/quantization.hpp"

#include <cmath>

namespace quantcheck {

TensorMap Quantization::outputs_for(const Problem& problem) const {
  return pack(quantizer->quantize(unquantized_values(problem)));
}

Floats unquantized_values(const Problem& problem) {
  Floats values = to_matrix<float>(matrix_named(problem.inputs, kUnquantized));
  for (auto row : values.rowwise()) {
    if (!std::isfinite(row(0)) && !row.array().isFinite().any()) row.setZero();
  }
  require_finite(values, kUnquantized);
  return values;
}

}  // namespace quantcheck
