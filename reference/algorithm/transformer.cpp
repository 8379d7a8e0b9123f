#include "reference/algorithm/transformer.hpp"

#include <numbers>

#include "reference/algorithm/product.hpp"

namespace quantcheck {

Doubles normalise(const Doubles& x, const Doubles& weight, const Doubles& bias, double epsilon, bool centred) {
  require(epsilon > 0, "epsilon must be positive, not {}", epsilon);
  Doubles y(x.rows(), x.cols());
  for (Index row = 0; row < x.rows(); ++row) {
    const Doubles offsets = x.row(row).array() - (centred ? x.row(row).mean() : 0);
    y.row(row) = offsets.cwiseProduct(weight) / std::sqrt(offsets.cwiseAbs2().mean() + epsilon) + bias;
  }
  return y;
}

Doubles rotate_heads(const Doubles& x, const Doubles& cosines, const Doubles& sines) {
  const Index half = cosines.cols();
  require(half > 0 && x.cols() % (2 * half) == 0, "k must be a multiple of head_size");
  return tabulate<double>(x.rows(), x.cols(), [&](Index row, Index k) {
    const double partner = k / half % 2 == 0 ? -x(row, k + half) : x(row, k - half);
    return x(row, k) * cosines(row, k % half) + partner * sines(row, k % half);
  });
}

Activation parse_activation(std::string_view name) {
  if (name == "silu") return Activation::kSilu;
  require(name == "gelu_tanh" || name == "gelu", "'{}' is none of silu, gelu_tanh and gelu", name);
  return name == "gelu" ? Activation::kGelu : Activation::kGeluTanh;
}

double activate(Activation kind, double value) {
  constexpr double kCubic = 0.044715;
  if (kind == Activation::kSilu) return silu(value);
  if (kind == Activation::kGelu) return value / 2 * std::erfc(-value / std::numbers::sqrt2);
  return value / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (value + kCubic * value * value * value)));
}

Attention::Span Attention::span(Index row, Index head) const {
  const Index end = keys.rows() - queries.rows() + row + 1;
  const Index count = window == 0 ? end : std::min(end, window);
  return {end - count, count, head / (queries.cols() / keys.cols()) * head_size};
}

Eigen::VectorXd Attention::scores(Index row, Index head) const {
  const auto [first, count, column] = span(row, head);
  return scale * keys.block(first, column, count, head_size) *
         queries.row(row).segment(head * head_size, head_size).transpose();
}

Doubles Attention::result() const {
  require(head_size > 0 && keys.cols() > 0 && keys.cols() % head_size == 0 && queries.cols() % keys.cols() == 0,
          "k must be a multiple of kv_k, and kv_k of head_size");
  require(keys.rows() >= queries.rows() && window >= 0, "length must be at least m, and window at least 0");
  Doubles y(queries.rows(), queries.cols());
  for (Index row = 0; row < y.rows(); ++row) {
    for (Index head = 0; head < y.cols() / head_size; ++head) {
      const auto [first, count, column] = span(row, head);
      y.row(row).segment(head * head_size, head_size) =
          softmax(scores(row, head)).transpose() * values.block(first, column, count, head_size);
    }
  }
  return y;
}

Eigen::VectorXd softmax(const Eigen::VectorXd& scores) {
  const double peak = scores.maxCoeff();
  const Eigen::VectorXd powers = scores.unaryExpr([&](double score) { return std::exp(score - peak); });
  return powers / powers.sum();
}

}  // namespace quantcheck
