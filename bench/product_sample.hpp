// Judges a product that is too large to judge whole: seeded rows and columns by the contract's judge, the first and the
// last among them, and all other outputs only for having been written.
#pragma once

#include "properties/contract.hpp"
#include "properties/products/judge.hpp"

namespace quantcheck::bench {

class ProductSample {
 public:
  // The abilities must outlive it.
  ProductSample(const ProductAbilities& product, const Problem& layer, std::uint64_t seed);

  // `tokens` has x and its scales. Throws a Mismatch.
  void judge(Problem tokens, const Tensor& y) const;

 private:
  ProductSample(const ProductAbilities& product, const Product& whole, std::uint64_t seed);

  const ProductAbilities* product_;
  std::uint64_t seed_;
  Indices columns_;  // Of y.
  Product part_;     // Without activations.
};

}  // namespace quantcheck::bench
