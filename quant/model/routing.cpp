#include "quant/model/routing.hpp"

#include "checkpoint/values.hpp"

namespace quantcheck::quant {

Tensor Assignment::gather(const Tensor& all) const {
  Tensor own({DType::kF16, {std::ssize(tokens), all.shape().back()}});
  for (Index i = 0; i < std::ssize(tokens); ++i)
    view_of<std::uint16_t>(own).row(i) = view_of<std::uint16_t>(all).row(tokens[i]);
  return own;
}

void Assignment::add_weighted(const Tensor& outputs, Tensor& sums) const {
  const Tensor wide = as_floats(outputs);
  for (Index i = 0; i < std::ssize(tokens); ++i)
    view_of<float>(sums).row(tokens[i]) += weights[i] * view_of<float>(wide).row(i);
}

std::vector<Assignment> route(const Tensor& logits, Index experts_per_token) {
  const Tensor wide = as_floats(logits);
  const auto scores = view_of<float>(wide);
  std::vector<Assignment> assignments(scores.cols());
  for (int token = 0; token < scores.rows(); ++token) {
    Indices order = identity_order(scores.cols());
    // A NaN goes first, so that it reaches the output.
    std::ranges::stable_sort(order, std::greater(), [&](int expert) {
      return std::isnan(scores(token, expert)) ? HUGE_VALF : scores(token, expert);
    });
    order.resize(experts_per_token);
    const auto power = [&](int expert) { return std::exp(scores(token, expert) - scores(token, order[0])); };
    float total = 0;
    for (const int expert : order) total += power(expert);
    for (const int expert : order) {
      assignments[expert].tokens.push_back(token);
      assignments[expert].weights.push_back(power(expert) / total);
    }
  }
  return assignments;
}

}  // namespace quantcheck::quant
