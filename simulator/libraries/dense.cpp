#include "simulator/libraries/dense.hpp"

#include <cmath>

#include "simulator/host_isa.hpp"
#include "simulator/instructions/float_math.hpp"

namespace quantcheck::sim {
namespace {

using std::int64_t;

void add_multiple(float* __restrict sums, const float* __restrict terms, float factor, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += terms[i] * factor;
}

// Columns are taken in panels, so that each column of the left matrix is used several times while it is in cache.
constexpr int64_t kPanel = 8;

struct Multiply {
  static void run(const Dense& left, const Dense& right, Dense& product) {
    for (int64_t first = 0; first < right.columns; first += kPanel) {
      for (int64_t k = 0; k < left.columns; ++k) {
        for (int64_t j = first; j < std::min(first + kPanel, right.columns); ++j)
          add_multiple(&product(0, j), &left(0, k), right(k, j), left.rows);
      }
    }
  }
};

struct Solve {
  static void run(const Dense& triangle, bool lower, Dense& sides) {
    const int64_t size = triangle.rows;
    for (int64_t first = 0; first < sides.columns; first += kPanel) {
      for (int64_t step = 0; step < size; ++step) {
        const int64_t k = lower ? step : size - 1 - step;
        const int64_t begin = lower ? k + 1 : 0;
        for (int64_t j = first; j < std::min(first + kPanel, sides.columns); ++j) {
          sides(k, j) /= triangle(k, k);
          add_multiple(&sides(0, j) + begin, &triangle(0, k) + begin, -sides(k, j), size - 1 - step);
        }
      }
    }
  }
};

struct Factor {
  static int run(Dense& matrix) {
    for (int64_t j = 0; j < matrix.rows; ++j) {
      for (int64_t k = 0; k < j; ++k) add_multiple(&matrix(j, j), &matrix(j, k), -matrix(j, k), matrix.rows - j);
      if (!(matrix(j, j) > 0)) return static_cast<int>(j + 1);
      const float pivot = matrix(j, j) = std::sqrt(matrix(j, j));
      for (int64_t i = j + 1; i < matrix.rows; ++i) matrix(i, j) /= pivot;
    }
    return 0;
  }
};

}  // namespace

void round_to_half(Dense& matrix) {
  for (float& value : matrix.values) value = Half::value(Half::bits(value));
}

Dense multiply_with_half_sums(const Dense& left, const Dense& right) {
  constexpr int64_t kProductsPerRounding = 8;
  Dense product{left.rows, right.columns};
  for (int64_t first = 0; first < left.columns; first += kProductsPerRounding) {
    for (int64_t j = 0; j < right.columns; ++j) {
      for (int64_t k = first; k < std::min(first + kProductsPerRounding, left.columns); ++k)
        add_multiple(&product(0, j), &left(0, k), right(k, j), left.rows);
    }
    round_to_half(product);
  }
  return product;
}

Dense Dense::transposed() const {
  Dense result{columns, rows};
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) result(j, i) = (*this)(i, j);
  }
  return result;
}

Dense multiply(const Dense& left, const Dense& right) {
  Dense product{left.rows, right.columns};
  if (!product.values.empty()) compiled<Multiply>()(left, right, product);
  return product;
}

void solve_triangular(const Dense& triangle, bool lower, Dense& sides) { compiled<Solve>()(triangle, lower, sides); }

int factor_lower(Dense& matrix) { return compiled<Factor>()(matrix); }

}  // namespace quantcheck::sim
