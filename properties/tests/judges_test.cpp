// Each judge is shown the reference's outputs with one element spoiled.
#include <gmock/gmock.h>

#include "properties/recipes.hpp"
#include "reference/formats/exl3/layout.hpp"

namespace quantcheck {
namespace {

// A change that no rounding explains.
double spoiled_value(const Tensor& tensor, Index element) {
  if (!is_floating(tensor.dtype())) return static_cast<double>(tensor.bits_at(element) ^ 2);
  // Neighbouring floats of one byte are further apart than the change below.
  if (dtype_size(tensor.dtype()) == 1) {
    Tensor other = tensor;
    other.bytes()[element] ^= std::byte{2};
    return other.at(element);
  }
  const Doubles all = to_matrix<double>(tensor).cwiseAbs();
  return std::isfinite(tensor.at(element))
             ? tensor.at(element) + 0.02 * (all.array().isFinite()).select(all, 0).maxCoeff()
             : 0;
}

TEST(Judges, ARouterMayBreakTiesAndNearTiesEitherWay) {
  // Expert 0 is the best. Experts 1 and 2 tie, 3 is one fp32 step behind them, and 4 clearly behind.
  const std::vector logits{2.0F, 1.0F, 1.0F, std::nextafter(1.0F, 0.0F), 0.9999F};
  const Problem problem{{{"m", 1}, {"experts", 5}, {"top_k", 2}, {"renormalize", 1}, {"dtype", "f32"}},
                        {{"logits", as_f32(logits).reshaped({1, 5})}}};
  const auto judge = [&](int first, int second, double factor = 1) {
    const double weight = 1 / (1 + std::exp(double{logits.at(second)} - logits.at(first)));
    find_contract("moe.route")
        .judge_outputs(problem, {{"topk_ids", as_i32(Indices{first, second}).reshaped({1, 2})},
                                 {"topk_weights", as_f32(std::vector{factor * weight, 1 - weight}).reshaped({1, 2})}});
  };
  EXPECT_NO_THROW(judge(0, 1));
  EXPECT_NO_THROW(judge(2, 0));
  EXPECT_NO_THROW(judge(0, 3));
  EXPECT_THROW(judge(0, 4), Mismatch);
  EXPECT_THROW(judge(1, 2), Mismatch);
  EXPECT_THROW(judge(0, 0), Mismatch);
  EXPECT_THROW(judge(0, 1, 1 + 1e-5), Mismatch);
}

TEST(Judges, RefuseOneWrongElementOrNanInAnyOutput) {
  Scalars plain{{"k", 64},          {"n", 32}, {"weights", "normal"}, {"hessian", "correlated"},
                {"defect", "none"}, {"m", 9},  {"parallel", "none"},  {"values", "normal"}};
  Random random(1);
  for (const Contract& contract : all_contracts()) {
    // A layer has no such probe: its huge scales would overflow the second product.
    plain["probe"] = contract.chain ? "cover" : "one_hot";
    const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, plain).at(0);
    const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
    const TensorMap right = contract.expected(problem);
    const Marks marks = contract.marks ? contract.marks(problem) : Marks();
    for (const auto& [name, tensor] : right) {
      SCOPED_TRACE(contract.name + ", " + name + ", " + recipe.choices.describe());
      TensorMap outputs = right;
      Index element = random.below(tensor.size());
      if (marks.contains(name)) {
        element = std::ranges::find(marks.at(name), Mark::kJudged) - marks.at(name).begin();
        ASSERT_LT(element, tensor.size());
      }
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

TEST(Exl3Judges, SeeOneWrongWeightOrScaleInAProduct) {
  const Contract& contract = find_contract("exl3.matmul");
  const Scalars fixed{{"probe", "one_hot"}, {"rows", "needed"}, {"k", 256}, {"n", 128}, {"bits", 8}};
  const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, fixed).at(0);
  const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    Problem wrong = problem;
    Tensor& tensor = wrong.inputs.at(std::array{"trellis", "suh", "svh"}[trial % 3]);
    const int element = random.below(tensor.size());
    tensor.set(element, trial % 3 == 0 ? static_cast<int>(tensor.at(element)) ^ 1 << random.below(15)
                                       : 1.02 * tensor.at(element));
    if (trial % 3 == 1) tensor.set(element, -tensor.at(element));
    EXPECT_THROW(contract.judge_outputs(problem, contract.expected(wrong)), Mismatch) << trial;
  }
}

TEST(Exl3Judges, RefuseABrokenRingAndAWorseOne) {
  const Contract& contract = find_contract("exl3.encode");
  const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, {{"bits", 4}}).at(0);
  const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
  Codes states = to_matrix<int>(contract.expected(problem).at("states"));
  states(100) ^= 1;
  const auto judge = [&] { contract.judge_outputs(problem, {{"states", as_i16(states)}}); };
  EXPECT_THAT(judge, testing::ThrowsMessage<Mismatch>(testing::HasSubstr("no ring")));
  states = exl3::unpack(exl3::pack(states, 4));
  EXPECT_THAT(judge, testing::ThrowsMessage<Mismatch>(testing::HasSubstr("squared error")));
}

}  // namespace
}  // namespace quantcheck
