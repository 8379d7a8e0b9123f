// Rows against what the same device did in the same run: a dense product of their size, a read of their weights,
// a peer, and its limits.
#pragma once

#include <optional>

#include "bench/results.hpp"
#include "device/subject.hpp"

namespace quantcheck::bench {

struct Limits {
  double bytes_per_second = 0;       // Read and written by a large copy.
  double operations_per_second = 0;  // Of a large dense product.
};

// Rows of the same benchmark group and mode. Any may be null.
struct Yardsticks {
  const Row* dense = nullptr;
  const Row* floor = nullptr;
  const Row* peer = nullptr;
};

// Adds the ratios to those rows, and the shares of the limits.
void add_ratios(Row& row, const Yardsticks& yardsticks, const Limits& limits);

// A product that cannot have done its work.
std::optional<Finding> beyond_limits(const Row& row);

}  // namespace quantcheck::bench
