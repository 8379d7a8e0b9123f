// Judges y = x W + bias. The judge is not told what kind of input it has. For each output it works out from the data
// whether any order of summation could round at all: if not, one value is right, and otherwise the worst case bounds
// it.
#pragma once

#include "properties/judges/verdict.hpp"
#include "properties/products/arithmetic.hpp"
#include "reference/scaled_matrix.hpp"

namespace quantcheck {

struct ProductProblem {
  Doubles x;           // [M, K]
  ScaledMatrix layer;  // Its rows are input channels.
  Doubles bias;        // One row; zeros if there is none.
  bool swiglu = false;
  Arithmetic arithmetic;

  [[nodiscard]] Doubles declared_weights() const;
  // One right answer.
  [[nodiscard]] Doubles result() const;
};

// The least and the greatest right value of each output.
struct AllowedProducts {
  Doubles lowest;
  Doubles highest;
};

// Both throw Unsupported if the declared arithmetic could overflow on these inputs.
AllowedProducts allowed_products(const ProductProblem& problem);  // Before the rounding to the output's format.
Certainty judge_product(const ProductProblem& problem, const Doubles& y);

}  // namespace quantcheck
