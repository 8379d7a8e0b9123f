#include "properties/products/product.hpp"

#include "reference/algorithm/product.hpp"
#include "reference/formats/exl3/layout.hpp"

namespace quantcheck {
namespace {

Floats padded_to(const Doubles& values, Index columns) {
  Floats padded = Floats::Zero(values.rows(), columns);
  padded.leftCols(values.cols()) = values.cast<float>();
  return padded;
}

template <class T>
Matrix<T> pick_columns(const Matrix<T>& matrix, const Indices& columns) {
  return tabulate<T>(matrix.rows(), std::ssize(columns), [&](Index row, Index i) { return matrix(row, columns[i]); });
}

Doubles rotated_result(const Product& dense, const Rotations& rotations) {
  const RowGroup& group = dense.groups.front();
  const Arithmetic& arithmetic = dense.arithmetic;
  const Doubles weights = dense.declared_weights(group);
  const exl3::Layer layer{weights.cast<float>(), rotations.input_scales, rotations.output_scales};
  const Floats padded =
      exl3::forward(layer, padded_to(dense.activations(), weights.rows()), padded_to(group.bias, weights.cols()),
                    {arithmetic.rotated_input, arithmetic.sums, arithmetic.rotated_output});
  return padded.leftCols(group.bias.cols()).cast<double>();
}

// The sums with their bias and router weights.
Doubles linear_result(const Product& dense) {
  const RowGroup& group = dense.groups.front();
  const Arithmetic& arithmetic = dense.arithmetic;
  const auto rounded = [&](double value) { return arithmetic.io.round(value); };
  Doubles y;
  if (group.rotations) {
    y = rotated_result(dense, *group.rotations);
  } else if (arithmetic.bias_after_rounding) {
    y = linear_layer(dense.activations(), dense.declared_weights(group), 0 * group.bias, false).unaryExpr(rounded);
    y = (y.rowwise() + group.bias.row(0)).cast<float>().cast<double>().eval();
  } else {
    y = linear_layer(dense.activations(), dense.declared_weights(group), group.bias, false);
  }
  if (dense.router_weights.empty()) return y;
  if (arithmetic.router_weights == Arithmetic::RouterWeights::kAfterRounding) y = y.unaryExpr(rounded).eval();
  for (Index row = 0; row < y.rows(); ++row) y.row(row) *= dense.router_weight(row);
  return y;
}

Doubles dense_result(const Product& dense) {
  Doubles y = linear_result(dense);
  if (!dense.swiglu) return y;
  const auto held = [&](double value) {
    return dense.arithmetic.swiglu_after_rounding ? dense.arithmetic.io.round(value) : value;
  };
  const Index half = dense.output_columns();
  return tabulate<double>(y.rows(), half,
                          [&](Index m, Index n) { return held(silu(held(y(m, n)))) * held(y(m, half + n)); });
}

}  // namespace

ScaledMatrix plain_activations(const Doubles& x) { return ScaledMatrix::unscaled(x.transpose().cast<float>()); }

void require_consistent(const Product& product) {
  require(!product.groups.empty(), "a product needs weights");
  require_consistent(product.x);
  const Index channels = product.x.codes.rows();
  const Index columns = product.groups.front().bias.cols();
  const Index run = product.column_run();
  require(!product.swiglu || columns % 2 == 0, "merged gate and up layers have an even number of columns, not {}",
          columns);
  require(!product.swiglu || !product.is_rotated(), "a rotated product has no SwiGLU");
  for (const RowGroup& group : product.groups) {
    require_consistent(group.weights);
    require_shape(group.weights.codes, round_up(channels, run), round_up(columns, run), "the weights");
    require_shape(group.bias, 1, columns, "the bias");
  }
  require(product.group_of_row.empty() || std::ssize(product.group_of_row) == product.rows(),
          "{} of {} rows have a group", product.group_of_row.size(), product.rows());
  for (const int group : product.group_of_row)
    require(group >= Product::kNoGroup && group < std::ssize(product.groups), "a row is in group {} of {}", group,
            product.groups.size());
  for (const int token : product.token_of_row)
    require(token >= 0 && token < product.x.codes.cols(), "a row is of token {} of {}", token, product.x.codes.cols());
  require(product.router_weights.empty() || std::ssize(product.router_weights) == product.rows(),
          "{} of {} rows have a router weight", product.router_weights.size(), product.rows());
}

Indices Product::rows_of(std::size_t group) const {
  Indices members;
  for (int m = 0; m < rows(); ++m) {
    if (std::cmp_equal(group_of(m), group)) members.push_back(m);
  }
  return members;
}

Doubles Product::activations() const {
  return tabulate<double>(x.codes.rows(), x.codes.cols(), [&](Index k, Index m) { return x.value(k, m); }).transpose();
}

Doubles Product::declared_weights(const RowGroup& group) const {
  const ScaledMatrix& weights = group.weights;
  return tabulate<double>(weights.codes.rows(), weights.codes.cols(), [&](Index k, Index n) {
    return arithmetic.last_scale(weights) * arithmetic.weight(weights, k, n);
  });
}

double Product::router_weight(Index row) const {
  if (router_weights.empty()) return 1;
  const double weight = router_weights[row];
  return arithmetic.router_weights == Arithmetic::RouterWeights::kExact ? weight : arithmetic.io.round(weight);
}

Doubles Product::by_group(const std::function<Doubles(const Product& dense)>& compute) const {
  require_consistent(*this);
  if (group_of_row.empty() && token_of_row.empty()) return compute(*this);
  Doubles y = Doubles::Zero(rows(), output_columns());
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const Indices members = rows_of(group);
    if (members.empty()) continue;
    Indices tokens;
    for (const int row : members) tokens.push_back(static_cast<int>(token_of(row)));
    Product dense{select_columns(x, tokens), {groups[group]}, arithmetic, swiglu};
    for (const int row : members) {
      if (!router_weights.empty()) dense.router_weights.push_back(router_weights[row]);
    }
    y(members, Eigen::all) = compute(dense);
  }
  return y;
}

Doubles Product::unrounded_result() const { return by_group(dense_result); }

Doubles Product::result() const {
  return unrounded_result().unaryExpr([&](double value) { return arithmetic.io.round(value); });
}

Index Product::column_run() const { return is_rotated() ? exl3::kRunValues : 1; }

Product Product::only_columns(const Indices& columns) const {
  Indices of_bias = columns;
  if (swiglu) {
    for (const int gate : columns) of_bias.push_back(gate + static_cast<int>(output_columns()));
  }
  // Only the layer's last run can be short, and it takes its padding along.
  Indices of_weights = of_bias;
  while (std::ssize(of_weights) % column_run() != 0) of_weights.push_back(of_weights.back() + 1);

  Product part{x, {}, arithmetic, swiglu, group_of_row, token_of_row, router_weights, x_radii};
  for (const RowGroup& group : groups) {
    RowGroup own{select_columns(group.weights, of_weights), pick_columns(group.bias, of_bias), group.rotations};
    if (own.rotations) own.rotations->output_scales = pick_columns(own.rotations->output_scales, of_weights);
    part.groups.push_back(std::move(own));
  }
  return part;
}

}  // namespace quantcheck
