#pragma once

#include "properties/contract.hpp"
#include "properties/products/judge.hpp"

namespace quantcheck {

// The results of a product that is zero, of one code that is off by one, and of one scale that is its neighbour's.
// Among several experts, also of a row that has another's weights. None if no row has weights.
std::vector<Decoy> product_decoys(const Product& right, DType dtype, Random& random);

struct AlteredProduct {
  std::string fault;  // As a Decoy's.
  Product product;
};

// The products that have those outputs.
std::vector<AlteredProduct> wrong_products(const Product& right, Random& random);

}  // namespace quantcheck
