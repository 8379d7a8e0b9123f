// Judges y = x W + bias. The judge is not told what kind of input it has. For each output it works out from the data
// whether any order of summation could round at all: if not, one value is right, and otherwise the worst case bounds
// it.
#pragma once

#include "properties/judges/verdict.hpp"
#include "properties/products/product.hpp"

namespace quantcheck {

// The least and the greatest right value of each output.
struct AllowedProducts {
  Doubles lowest;
  Doubles highest;
};

// Both throw Unsupported if the declared arithmetic could overflow on these inputs.
AllowedProducts allowed_products(const Product& product);  // Before the rounding to the output's format.
Certainty judge_product(const Product& product, const Doubles& y);

}  // namespace quantcheck
