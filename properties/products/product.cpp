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
  require(!product.swiglu || !product.rotations, "a rotated product has no SwiGLU");
  for (const RowGroup& group : product.groups) {
    require_consistent(group.weights);
    require_shape(group.weights.codes, round_up(channels, run), round_up(columns, run), "the weights");
    require_shape(group.bias, 1, columns, "the bias");
  }
  require(product.group_of_row.empty() || std::ssize(product.group_of_row) == product.rows(),
          "{} of {} rows have a group", product.group_of_row.size(), product.rows());
  for (const int group : product.group_of_row)
    require(group >= 0 && group < std::ssize(product.groups), "a row is in group {} of {}", group,
            product.groups.size());
}

Indices Product::rows_of(std::size_t group) const {
  Indices members;
  for (int m = 0; m < rows(); ++m) {
    if (std::cmp_equal(group_of_row.empty() ? 0 : group_of_row[m], group)) members.push_back(m);
  }
  return members;
}

Doubles Product::activations() const {
  return tabulate<double>(x.codes.rows(), rows(), [&](Index k, Index m) { return x.value(k, m); }).transpose();
}

Doubles Product::declared_weights(const RowGroup& group) const {
  const ScaledMatrix& weights = group.weights;
  return tabulate<double>(weights.codes.rows(), weights.codes.cols(), [&](Index k, Index n) {
    return arithmetic.last_scale(weights) * arithmetic.weight(weights, k, n);
  });
}

Doubles Product::by_group(const std::function<Doubles(const RowGroup&, const Doubles& x)>& compute) const {
  require_consistent(*this);
  const Doubles all = activations();
  if (group_of_row.empty()) return compute(groups.front(), all);
  Doubles y(rows(), output_columns());
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const Indices members = rows_of(group);
    if (!members.empty()) y(members, Eigen::all) = compute(groups[group], all(members, Eigen::all));
  }
  return y;
}

Doubles Product::result() const {
  const Doubles y = by_group([&](const RowGroup& group, const Doubles& values) -> Doubles {
    const Doubles weights = declared_weights(group);
    if (!rotations) return linear_layer(values, weights, group.bias, swiglu);
    const exl3::Layer layer{weights.cast<float>(), rotations->input_scales, rotations->output_scales};
    const Floats padded = exl3::forward(layer, padded_to(values, weights.rows()), padded_to(group.bias, weights.cols()),
                                        {arithmetic.rotated_input, arithmetic.sums, arithmetic.rotated_output});
    return padded.leftCols(group.bias.cols()).cast<double>();
  });
  return y.unaryExpr([&](double value) { return arithmetic.io.round(value); });
}

Index Product::column_run() const { return rotations ? exl3::kRunValues : 1; }

Product Product::only_columns(const Indices& columns) const {
  Indices of_bias = columns;
  if (swiglu) {
    for (const int gate : columns) of_bias.push_back(gate + static_cast<int>(output_columns()));
  }
  // Only the layer's last run can be short, and it takes its padding along.
  Indices of_weights = of_bias;
  while (std::ssize(of_weights) % column_run() != 0) of_weights.push_back(of_weights.back() + 1);

  Product part{x, {}, arithmetic, swiglu, group_of_row, rotations};
  for (const RowGroup& group : groups)
    part.groups.push_back({select_columns(group.weights, of_weights), pick_columns(group.bias, of_bias)});
  if (part.rotations) part.rotations->output_scales = pick_columns(part.rotations->output_scales, of_weights);
  return part;
}

}  // namespace quantcheck
