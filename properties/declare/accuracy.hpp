// How far a product's outputs lie from the exact ones, on data like a model's.
#pragma once

#include "properties/recipes.hpp"

namespace quantcheck {

// Both errors are roots of mean squares, as shares of that of the exact outputs.
struct MeasuredError {
  std::string dtype;
  Index channels = 0;
  double of_kernel = 0;
  double of_one_rounding = 0;  // What no kernel can avoid.
};

// For each 16-bit type of y, on the dense ones of these cases that have the longest sums. Empty if the contract is no
// product, or if not all its outputs are judged.
std::vector<MeasuredError> measure_errors(Subject& subject, const std::vector<Recipe>& cases);

}  // namespace quantcheck
