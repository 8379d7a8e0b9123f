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

std::vector<Assignment> assign_tokens(Engine& engine, const Routes& routes, Index experts) {
  const Codes ids = to_matrix<int>(engine.download(routes.ids));
  const Floats weights = to_matrix<float>(engine.download(routes.weights));
  std::vector<Assignment> assignments(experts);
  for (int token = 0; token < ids.rows(); ++token) {
    for (Index choice = 0; choice < ids.cols(); ++choice) {
      const int expert = ids(token, choice);
      if (expert < 0 || expert >= experts)
        throw KernelFault("of moe.route", {FindingKind::kWrongResult, fmt::format("there is no expert {}", expert)});
      assignments[expert].tokens.push_back(token);
      assignments[expert].weights.push_back(weights(token, choice));
    }
  }
  return assignments;
}

}  // namespace quantcheck::quant
