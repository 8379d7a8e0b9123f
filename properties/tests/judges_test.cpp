// Each judge is shown the reference's outputs with one element spoiled.
#include <gmock/gmock.h>

#include "properties/recipes.hpp"

namespace quantcheck {
namespace {

// A change that no rounding explains.
double spoiled_value(const Tensor& tensor, Index element) {
  if (!is_floating(tensor.dtype())) return static_cast<double>(tensor.bits_at(element) ^ 2);
  const Doubles all = to_matrix<double>(tensor).cwiseAbs();
  return std::isfinite(tensor.at(element))
             ? tensor.at(element) + 0.02 * (all.array().isFinite()).select(all, 0).maxCoeff()
             : 0;
}

TEST(Judges, RefuseOneWrongElementOrNanInAnyOutput) {
  const Scalars plain{{"k", 64},          {"n", 32}, {"weights", "normal"}, {"hessian", "correlated"},
                      {"defect", "none"}, {"m", 9},  {"probe", "one_hot"},  {"parallel", "none"}};
  Random random(1);
  for (const Contract& contract : all_contracts()) {
    const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, plain).at(0);
    const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
    const TensorMap right = contract.expected(problem);
    for (const auto& [name, tensor] : right) {
      SCOPED_TRACE(contract.name + ", " + name + ", " + recipe.choices.describe());
      TensorMap outputs = right;
      const Index element = random.below(tensor.size());
      outputs[name].set(element, spoiled_value(tensor, element));
      EXPECT_THROW(contract.judge_outputs(problem, outputs), Mismatch);
      if (!is_floating(tensor.dtype())) continue;
      outputs[name].set(element, std::nan(""));
      EXPECT_THROW(contract.judge_outputs(problem, outputs), Mismatch);
    }
  }
}

TEST(Judges, ReplayRefusesPlainRoundingThatIsOtherwiseConsistent) {
  const Contract& contract = find_contract("gptq.quantize");
  const Recipe recipe =
      draw_recipes(contract, {}, Level::kQuick, 1,
                   {{"k", 64}, {"n", 32}, {"weights", "normal"}, {"hessian", "correlated"}, {"static_groups", 1}})
          .at(0);
  const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
  Problem without_feedback = problem;
  without_feedback.inputs["factor"] = as_f32<Floats>(Floats::Identity(64, 64));
  EXPECT_THAT([&] { contract.judge_outputs(problem, contract.expected(without_feedback)); },
              testing::ThrowsMessage<Mismatch>(testing::HasSubstr("own earlier errors")));
}

}  // namespace
}  // namespace quantcheck
