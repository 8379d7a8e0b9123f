#include "reference/algorithm/product.hpp"

#include <cmath>

namespace quantcheck {

double silu(double value) { return value / (1 + std::exp(-value)); }

Doubles linear_layer(const Doubles& x, const Doubles& weights, const Doubles& bias, bool swiglu) {
  require_shape(x, x.rows(), weights.rows(), "x");
  require_shape(bias, 1, weights.cols(), "the bias");
  Doubles y = (x * weights).rowwise() + bias.row(0);
  if (!swiglu) return y;
  require(y.cols() % 2 == 0, "merged gate and up layers have an even number of columns, not {}", y.cols());
  return y.leftCols(y.cols() / 2).unaryExpr(&silu).cwiseProduct(y.rightCols(y.cols() / 2));
}

}  // namespace quantcheck
