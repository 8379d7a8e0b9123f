// Spends a budget of bits on one option for each unit, where upstream anneals.
#pragma once

#include <vector>

#include "reference/numbers.hpp"

namespace quantcheck::quant {

struct Option {
  Index bits;
  double error;
};

using Options = std::vector<std::vector<Option>>;  // For each unit.
using Picks = std::vector<std::size_t>;

Index least_bits(const Options& options);

struct Allocation {
  Picks picks;
  double exponent = 0;
  // The problem is NP-hard. Where nearly all options are equally good for their bits, the search gives up, and the
  // picks are only those that no single change improves.
  bool is_exact = true;
};

// The minimum of the sum of error^exponent. The budget must be at least least_bits().
Allocation minimise(const Options& options, Index budget, double exponent);

// Among upstream's exponents, the first whose minimum has the least largest error.
Allocation allocate_bits(const Options& options, Index budget);

}  // namespace quantcheck::quant
