// Rows against what the same device did in the same run: a dense product of their size, and its limits.
#pragma once

#include <optional>

#include "bench/results.hpp"
#include "device/subject.hpp"

namespace quantcheck::bench {

struct Limits {
  double bytes_per_second = 0;       // Read and written by a large copy.
  double operations_per_second = 0;  // Of a large dense product.
};

// Adds the ratios to the baseline and to a peer of the same benchmark group and mode, and the shares of the limits.
void add_ratios(Row& row, const Row* baseline, const Row* peer, const Limits& limits);

// A product that cannot have done its work.
std::optional<Finding> beyond_limits(const Row& row);

}  // namespace quantcheck::bench
