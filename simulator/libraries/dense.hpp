// The arithmetic behind the cuBLAS and cuSOLVER stand-ins: fp32, each operation rounded, sums in rising order.
// It is one of the orders that the real libraries may use, not the one that they do.
#pragma once

#include <cstdint>
#include <vector>

namespace quantcheck::sim {

// Column-major.
struct Dense {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<float> values = std::vector<float>(rows * columns);

  float& operator()(std::int64_t row, std::int64_t column) { return values[column * rows + row]; }
  const float& operator()(std::int64_t row, std::int64_t column) const { return values[column * rows + row]; }
  [[nodiscard]] Dense transposed() const;
};

Dense multiply(const Dense& left, const Dense& right);
// As tensor cores with fp16 accumulators: the running sum is rounded after every eight products.
Dense multiply_with_half_sums(const Dense& left, const Dense& right);
void round_to_half(Dense& matrix);
// Replaces `sides` with X, where triangle * X = sides.
void solve_triangular(const Dense& triangle, bool lower, Dense& sides);
// In place. Returns 0, or the number, from 1, of the pivot that was not positive.
int factor_lower(Dense& matrix);

}  // namespace quantcheck::sim
