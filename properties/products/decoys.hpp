#pragma once

#include "properties/contract.hpp"
#include "properties/products/judge.hpp"

namespace quantcheck {

// The results of a product that is zero, of one code that is off by one, and of one scale that is its neighbour's.
// x must have a row.
std::vector<Decoy> product_decoys(const Product& right, DType dtype, Random& random);

}  // namespace quantcheck
