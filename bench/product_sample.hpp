// Judges a product that is too large to judge whole: seeded rows and columns by the contract's judge, the first and the
// last among them, and all other outputs only for having been written.
#pragma once

#include "properties/products/judge.hpp"

namespace quantcheck::bench {

class ProductSample {
 public:
  ProductSample(const Product& whole, std::uint64_t seed);

  // Throws a Mismatch.
  void judge(const Tensor& x, const Tensor& y) const;

 private:
  std::uint64_t seed_;
  Indices columns_;  // Of y.
  Product part_;     // Without activations.
};

}  // namespace quantcheck::bench
