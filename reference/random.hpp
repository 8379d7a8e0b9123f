// Random numbers that are the same on every machine: SplitMix64, and no function of the maths library that rounds.
// Compilers order the operands of an expression differently, so draw once in each.
#pragma once

#include <cmath>
#include <cstdint>

#include "reference/matrix.hpp"

namespace quantcheck {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits ^= bits >> 30;
    bits *= 0xbf58476d1ce4e5b9;
    bits ^= bits >> 27;
    bits *= 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  int below(Index limit) { return static_cast<int>(next() % static_cast<std::uint64_t>(limit)); }
  bool one_in(int chances) { return below(chances) == 0; }
  int sign() { return one_in(2) ? 1 : -1; }
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  // Close enough to a standard normal: the sum of three uniform numbers has a variance of a quarter.
  double normal() {
    double sum = -1.5;
    for (int i = 0; i < 3; ++i) sum += uniform();
    return 2 * sum;
  }

  Indices permutation(Index size) {
    Indices order = identity_order(size);
    for (Index left = size; left > 1; --left) std::swap(order[left - 1], order[below(left)]);
    return order;
  }

 private:
  std::uint64_t state_;
};

}  // namespace quantcheck
