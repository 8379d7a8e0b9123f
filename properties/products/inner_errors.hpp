// What a product may lose before its terms reach an ordinary sum: in an FP8 tensor core, and in the shortcuts of
// llama.cpp's kernels. docs/products.md derives both bounds.
#pragma once

#include <span>

#include "properties/products/product.hpp"

namespace quantcheck {

using Row = Eigen::Array<double, 1, Eigen::Dynamic>;

class InnerErrors {
 public:
  // Both must outlive it.
  InnerErrors(const Product& product, const RowGroup& group);

  // Adds the bound for each output of row m. It is 0 where these steps are exact, or are not declared.
  // Throws Unsupported if one of them overflows.
  void add(Index m, Row& errors) const;

 private:
  // Each takes channels at which row m of x is not 0: those of one run, or of one group of the weights.
  [[nodiscard]] Row of_narrow_core(Index m, std::span<const int> channels) const;
  [[nodiscard]] Row of_block_steps(Index m, std::span<const int> channels) const;
  [[nodiscard]] Row scales_of(Index k) const;
  [[nodiscard]] double quantum_of_level(Index k, Index m) const;

  const ScaledMatrix* x_;
  const Doubles* x_radii_;
  const ScaledMatrix* weights_;
  const Arithmetic* arithmetic_;
  bool has_block_steps_;
  // Of each weight's level, before any scale.
  Doubles magnitudes_;
  Doubles quanta_;
};

}  // namespace quantcheck
