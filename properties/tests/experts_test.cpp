// The contracts of experts, against plain fp32 loops that follow vLLM's steps.
#include <gmock/gmock.h>

#include <set>

#include "properties/case_plan.hpp"
#include "properties/experts/layouts.hpp"
#include "properties/judge_power.hpp"
#include "reference/algorithm/routes.hpp"
#include "reference/formats/operand.hpp"
#include "reference/formats/registry.hpp"

namespace quantcheck {
namespace {

std::vector<Recipe> expert_recipes(const Contract& contract, const std::string& accepts, const std::string& arithmetic,
                                   std::size_t count) {
  Contract fewer = contract;
  fewer.quick_cases = static_cast<int>(count);
  std::vector<Recipe> recipes =
      draw_recipes(fewer, contract.rules(accepts), Level::kQuick, 3, {{"arithmetic", arithmetic}});
  EXPECT_GE(recipes.size(), count);
  for (Recipe& recipe : recipes) recipe.shrink = nullptr;
  return recipes;
}

bool refuses_outputs(const Contract& contract, const Problem& problem, const TensorMap& outputs) {
  try {
    contract.judge_outputs(problem, outputs);
    return false;
  } catch (const Mismatch&) {
    return true;
  }
}

TEST(Align, GivesTheListsOfTheWorkedExampleInAnyOrderWithinAnExpert) {
  const Contract& contract = find_contract("moe.align");
  const Problem problem{{{"m", 3},
                         {"top_k", 2},
                         {"routes", 6},
                         {"experts", 4},
                         {"block_size", 2},
                         {"sorted_length", 10},
                         {"blocks", 5},
                         {"pad_sorted_ids", 0},
                         {"invalid_ids", 0},
                         {"has_expert_map", 0},
                         {"ignore_invalid_experts", 0},
                         {"absent_first", 0}},
                        {{"topk_ids", as_i32(Indices{2, 0, 2, 3, 0, 2}).reshaped({3, 2})}}};
  const auto lists = [](const Indices& sorted, const Indices& experts, int used) -> TensorMap {
    return {{"sorted_token_ids", as_i32(sorted)},
            {"expert_ids", as_i32(experts)},
            {"num_tokens_post_padded", as_i32(Indices{used})}};
  };
  EXPECT_EQ(sorted_length(6, 4, 2, false), 10);
  EXPECT_EQ(contract.validate(problem), lists({1, 4, 0, 2, 5, 6, 3, 6, 6, 6}, {0, 2, 2, 3, -1}, 8));
  EXPECT_FALSE(refuses_outputs(contract, problem, lists({4, 1, 5, 0, 2, 6, 3, 6, 6, 6}, {0, 2, 2, 3, 77}, 8)));
  for (const TensorMap& wrong : {lists({1, 0, 4, 2, 5, 6, 3, 6, 6, 6}, {0, 2, 2, 3, -1}, 8),
                                 lists({1, 4, 0, 2, 6, 5, 3, 6, 6, 6}, {0, 2, 2, 3, -1}, 8),
                                 lists({1, 4, 0, 2, 2, 6, 3, 6, 6, 6}, {0, 2, 2, 3, -1}, 8),
                                 lists({1, 4, 0, 2, 5, 6, 3, 6, 6, 0}, {0, 2, 2, 3, -1}, 8),
                                 lists({1, 4, 0, 2, 5, 6, 3, 6, 6, 6}, {0, 2, 1, 3, -1}, 8),
                                 lists({1, 4, 0, 2, 5, 6, 3, 6, 6, 6}, {0, 2, 2, 3, -1}, 10)})
    EXPECT_TRUE(refuses_outputs(contract, problem, wrong));
}

TEST(Align, AKernelThatAlwaysMapsFirstGetsCasesWithAndWithoutAMap) {
  constexpr std::size_t kCases = 16;
  std::set<Index> has_map;
  for (const Recipe& recipe : expert_recipes(find_contract("moe.align"), "ignore_invalid_experts=1", "", kCases))
    has_map.insert(recipe.choices.integer("has_expert_map"));
  EXPECT_THAT(has_map, testing::ElementsAre(0, 1));
}

// vLLM's Triton kernel reads past the weights there: its tiles for one token have 64 channels, and no mask.
TEST(Grouped, EverySeedHasOneTokenOnTheLastExpertWithAShortTile) {
  const Contract& contract = find_contract("moe.matmul", "compressed-tensors");
  const Acceptance rules = contract.rules("layout=routed bits=4 group_size=32,64,128");
  const auto ends_in_a_short_tile = [&](const PlannedCase& planned) {
    const Scalars& choices = planned.recipe.choices;
    if (choices.integer("m") != 1 || choices.integer("k") % 64 == 0) return false;
    const Problem problem = contract.make_problem(choices, planned.recipe.seed);
    return std::ranges::count(read_layout(problem.scalars, problem.inputs), choices.integer("experts") - 1) != 0;
  };
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    const std::vector<Recipe> drawn = draw_recipes(contract, rules, Level::kQuick, seed, {{"arithmetic", ""}});
    EXPECT_TRUE(std::ranges::any_of(plan_cases(contract, rules, {}, drawn, Level::kQuick, seed), ends_in_a_short_tile))
        << seed;
  }
}

std::vector<std::string> expert_formats() {
  std::vector<std::string> names{"exllama", "gguf"};
  for (const WeightFormat* format : weight_formats()) names.push_back(format->name);
  return names;
}

class ExpertFormat : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Registry, ExpertFormat, testing::ValuesIn(expert_formats()), [](auto test) {
  std::ranges::replace(test.param, '-', '_');
  return test.param;
});

TEST_P(ExpertFormat, HasAJudgeThatTakesTheReferenceAndRefusesEveryDecoy) {
  constexpr std::size_t kCases = 12;
  for (const std::string name : {"moe.matmul", "moe.layer"}) {
    if (name == "moe.layer" && GetParam() == "exl3") {
      EXPECT_THROW(find_contract(name, GetParam()), Unsupported);
      continue;
    }
    const Contract& contract = find_contract(name, GetParam());
    std::map<std::string, bool> was_refused;
    for (const Recipe& recipe :
         expert_recipes(contract, "m>=2 m<=64 k<=256 n<=256 experts>=2 experts<=3", "", kCases)) {
      SCOPED_TRACE(recipe.choices.describe());
      const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
      EXPECT_NO_THROW(contract.judge_outputs(problem, contract.validate(problem)));
      if (was_refused.size() >= 4 && std::ranges::all_of(was_refused, [](const auto& entry) { return entry.second; }))
        continue;
      Random random(recipe.seed);
      for (const Decoy& decoy : contract.decoys(problem, random))
        was_refused[decoy.fault] = was_refused[decoy.fault] || refuses_outputs(contract, problem, decoy.outputs);
    }
    EXPECT_GE(was_refused.size(), 4);
    for (const auto& [fault, refused] : was_refused) EXPECT_TRUE(refused) << name << ": " << fault;
  }
}

TEST(ExpertFormats, MustBeDeclaredAndKnown) {
  EXPECT_THAT([] { contract_of({.contract = "moe.matmul"}); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("must declare the format")));
  EXPECT_THAT([] { find_contract("moe.layer", "fp9"); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("compressed-tensors")));
  EXPECT_THROW(find_contract("gptq.matmul", "fp8"), InputError);
  EXPECT_EQ(&find_contract("moe.matmul", "fp8"), &find_contract("moe.matmul", "fp8"));
}

// [n, k] FP8 or int8 codes of one expert, times its scales for the tensor, each channel or each block.
Floats expert_weights(const Problem& problem, const std::string& prefix, Index expert) {
  const Tensor& codes = problem.input(prefix + "weight");
  const Tensor& scales = problem.input(prefix + "weight_scale");
  const Index outputs = codes.shape()[1];
  const Index channels = codes.shape()[2];
  const std::string& scaling = problem.scalars.text("weight_scaling");
  return tabulate<float>(outputs, channels, [&](Index n, Index k) {
    Index place = scaling == "channel" ? n : 0;
    if (scaling == "block") place = n / kFp8Block * scales.shape()[2] + k / kFp8Block;
    return codes.at((expert * outputs + n) * channels + k) *
           scales.at(expert * scales.shape()[1] * scales.shape()[2] + place);
  });
}

Floats rounded_as_y(const Problem& problem, const Floats& values) {
  return to_matrix<float>(to_tensor(float_dtype(problem.scalars.text("dtype")), values));
}

Floats expert_product(const Problem& problem, const std::string& prefix, Index expert, const Floats& row) {
  Floats y = row * expert_weights(problem, prefix, expert).transpose();
  if (problem.inputs.contains(prefix + "bias")) y += problem.floats(prefix + "bias").row(expert);
  return y;
}

// With fp32 weights, which the exact probes keep exact.
TensorMap routed_by_loops(const Problem& problem, bool rounds_first) {
  const Scalars& scalars = problem.scalars;
  const Indices sorted = problem.indices("sorted_token_ids");
  const Floats x = problem.floats("x");
  Floats y = Floats::Constant(scalars.integer("routes"), scalars.integer("n"), NAN);
  for (Index i = 0; i < problem.indices("num_tokens_post_padded")[0]; ++i) {
    const int route = sorted[i];
    const int expert = problem.indices("expert_ids")[i / scalars.integer("block_size")];
    if (route == y.rows()) continue;
    y.row(route).setZero();
    if (expert == -1) continue;
    const Floats sums = expert_product(problem, "", expert, x.row(route / scalars.integer("top_k")));
    const Floats weight = problem.floats("topk_weights").col(route);
    y.row(route) = rounds_first ? Floats(rounded_as_y(problem, sums) * rounded_as_y(problem, weight)(0))
                                : Floats(sums * weight(0));
  }
  return {{"y", to_tensor(float_dtype(scalars.text("dtype")), y)}};
}

TEST(RouterWeights, MayFollowARoundingOnlyIfThatIsDeclared) {
  const Contract& contract = find_contract("moe.matmul", "fp8");
  for (const bool declared : {false, true}) {
    int refused = 0;
    for (const Recipe& recipe : expert_recipes(contract, "mul_topk_weights=1 x_quantized=0 dtype=f16,bf16 m<=16 n<=34",
                                               declared ? "router_weights=after_rounding" : "", 24)) {
      if (recipe.choices.text("probe") == "one_hot") continue;
      const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
      EXPECT_NO_THROW(contract.judge_outputs(problem, routed_by_loops(problem, declared))) << recipe.choices.describe();
      refused += refuses_outputs(contract, problem, routed_by_loops(problem, !declared)) ? 1 : 0;
    }
    EXPECT_GE(refused, 4);
  }
}

TEST(DroppedRows, MustKeepTheirPoisonUnlessTheyAreDeclaredFree) {
  const Contract& contract = find_contract("moe.matmul");
  int cases = 0;
  for (const Recipe& recipe : expert_recipes(contract, "layout=routed m=16 k<=64 n<=32", "", 8)) {
    Problem problem = contract.make_problem(recipe.choices, recipe.seed);
    if (std::ranges::count(read_layout(problem.scalars, problem.inputs), kDroppedRow) == 0) continue;
    ++cases;
    const std::array poison{std::byte{0x7b}};
    TensorMap outputs = contract.expected(problem);
    EXPECT_THAT(contract.find_written_padding(problem, outputs, poison),
                testing::Optional(testing::HasSubstr("must not be written")));
    problem.notes.arithmetic = "dropped_rows=free";
    EXPECT_EQ(contract.find_written_padding(problem, outputs, poison), std::nullopt);
    problem.notes.arithmetic = "";
    std::ranges::fill(outputs.at("y").bytes(), poison[0]);
    EXPECT_EQ(contract.find_written_padding(problem, outputs, poison), std::nullopt);
  }
  EXPECT_GT(cases, 0);
}

// As vLLM's dynamic quantizers do it, with the values that the codes then stand for.
Floats quantized_row(const Scalars& scalars, Floats row) {
  if (!scalars.flag("x_quantized")) return row;
  const DType type = tensor_dtype(scalars.text("x_dtype"));
  const float largest =
      std::map<DType, float>{{DType::kI8, 127}, {DType::kF8E4M3, 448}, {DType::kF8E5M2, 57344}}.at(type);
  const Index block = scalars.text("x_scaling") == "group" ? kFp8Block : row.cols();
  for (Index first = 0; first < row.cols(); first += block) {
    auto part = row.middleCols(first, std::min(block, row.cols() - first));
    const float scale = std::max(part.cwiseAbs().maxCoeff(), 1e-10F) / largest;
    Floats steps = part * (1 / scale);
    if (type == DType::kI8) steps = steps.array().rint();
    part = to_matrix<float>(to_tensor(type, steps)) * scale;
  }
  return row;
}

TensorMap layer_by_loops(const Problem& problem, bool is_fused) {
  const Scalars& scalars = problem.scalars;
  const auto stored = [&](const Floats& values) { return is_fused ? values : rounded_as_y(problem, values); };
  const Index width = scalars.integer("n");
  const Codes ids = problem.codes("topk_ids");
  Floats y = Floats::Zero(scalars.integer("m"), scalars.integer("k"));
  for (Index route = 0; route < ids.size(); ++route) {
    const Index token = route / ids.cols();
    int expert = ids.data()[route];
    if (expert >= 0 && scalars.flag("has_expert_map")) expert = problem.indices("expert_map")[expert];
    if (expert < 0) continue;
    const auto weight = static_cast<float>(problem.input("topk_weights").at(route));
    const bool on_input = scalars.flag("router_on_input");
    const Floats a =
        stored(expert_product(problem, "w13_", expert, quantized_row(scalars, problem.floats("x").row(token))) *
               (on_input ? weight : 1));
    const Floats activated =
        stored(a.leftCols(width).unaryExpr([](float gate) { return gate / (1 + std::exp(-gate)); }));
    const Floats hidden = tabulate<float>(1, width, [&](Index, Index i) {
      if (scalars.text("activation") == "silu") return activated(0, i) * a(0, width + i);
      const float gate = std::min(a(0, 2 * i), 7.0F);
      return gate / (1 + std::exp(-1.702F * gate)) * (std::clamp(a(0, 2 * i + 1), -7.0F, 7.0F) + 1);
    });
    y.row(token) +=
        stored(expert_product(problem, "w2_", expert, quantized_row(scalars, rounded_as_y(problem, hidden))) *
               (on_input ? 1 : weight));
  }
  return {{"y", to_tensor(float_dtype(scalars.text("dtype")), y)}};
}

TEST(ExpertLayer, TakesStoredAndFusedStepsEachOnlyUnderItsOwnDeclaration) {
  for (const char* format : {"fp8", "w8a8"}) {
    const Contract& contract = find_contract("moe.layer", format);
    for (const bool is_fused : {false, true}) {
      Certainty all;
      int refused = 0;
      for (const Recipe& recipe : expert_recipes(contract, "m<=5 activation=silu,swiglu_oai router_on_input=0,1",
                                                 is_fused ? "swiglu=before_rounding routes=exact" : "", 32)) {
        SCOPED_TRACE(recipe.choices.describe());
        const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
        Certainty own;
        EXPECT_NO_THROW(own = contract.judge_outputs(problem, layer_by_loops(problem, is_fused)));
        all = {all.judged + own.judged, all.undecided + own.undecided};
        refused += refuses_outputs(contract, problem, layer_by_loops(problem, !is_fused)) ? 1 : 0;
      }
      EXPECT_GE(refused, 8) << format;
      EXPECT_LT(all.undecided, all.judged / 2) << format << ": " << all.undecided << " of " << all.judged;
    }
  }
}

TEST(ExpertLayer, StillSeesOneWrongCodeOnATensorCoreOf14Bits) {
  const Contract& contract = find_contract("moe.layer", "fp8");
  const std::vector<Recipe> recipes =
      expert_recipes(contract, "weight_dtype=e4m3 x_dtype=e4m3 weight_scaling=block k%128 n%128 m<=5",
                     "inner_bits=14 promote=128", 32);
  EXPECT_EQ(find_blind_judge(contract, recipes).value_or(Finding()).message, "");
}

}  // namespace
}  // namespace quantcheck
