// The parts of a Product that a dense layer of 16-bit activations does not use, and EXL3's place among the products.
#include <gmock/gmock.h>

#include <numeric>

#include "properties/diagnosis/diagnosis.hpp"
#include "properties/products/judge.hpp"
#include "properties/recipes.hpp"

namespace quantcheck {
namespace {

constexpr Index kExpertChannels = 64;
constexpr Index kExpertColumns = 24;
constexpr Index kTokens = 9;

// Scales that are powers of two leave the sums exact.
ScaledMatrix random_fp4(Random& random, Index columns, Index block_columns, bool powers_of_two) {
  constexpr Index kBlockRows = 16;
  const auto scale = [&](Index, Index) {
    const double power = std::ldexp(1.0, -random.below(3));
    return powers_of_two ? power : power * (1 + random.uniform());
  };
  return {.codes = tabulate<int>(kExpertChannels, columns, [&](Index, Index) { return random.below(16); }),
          .scales = tabulate<float>(kExpertChannels / kBlockRows, columns / block_columns, scale),
          .g_idx = consecutive_groups(kExpertChannels, kBlockRows),
          .element = Element(Element::Kind::kE2M1),
          .block_columns = block_columns,
          .global_scale = powers_of_two ? 0.25F : 0.3F};
}

Product three_experts(bool powers_of_two) {
  Random random(1);
  Product product{random_fp4(random, kTokens, 1, powers_of_two), {}, Arithmetic("weights=exact", DType::kF16)};
  for (int expert = 0; expert < 3; ++expert)
    product.groups.push_back(
        {random_fp4(random, kExpertColumns, 8, powers_of_two), Doubles::Constant(1, kExpertColumns, expert)});
  product.group_of_row = {2, 0, 0, 2, 2, 0, 2, 0, 2};  // The second expert gets no token.
  return product;
}

// As a kernel would: fp32 sums of the elements, which take their scales at the end of each block.
Doubles multiply_in_fp32(const Product& product) {
  const ScaledMatrix& x = product.x;
  return tabulate<double>(kTokens, kExpertColumns, [&](Index m, Index n) {
    const auto& [weights, bias, rotations] = product.groups[product.group_of_row[m]];
    float total = 0;
    float block = 0;
    for (Index k = 0; k < kExpertChannels; ++k) {
      block += static_cast<float>(x.element.value(x.codes(k, m)) * weights.element.value(weights.codes(k, n)));
      if (k % 16 != 15) continue;
      total += std::exchange(block, 0.0F) * x.scales(k / 16, m) * weights.scales(k / 16, n / 8);
    }
    return round_to_half(total * x.global_scale * weights.global_scale + static_cast<float>(bias(0, n)));
  });
}

TEST(ProductTypes, BothOperandsMayBeScaledAndRowsMayHaveTheirOwnWeights) {
  for (const bool powers_of_two : {true, false}) {
    const Product right = three_experts(powers_of_two);
    const Certainty certainty = judge_product(right, multiply_in_fp32(right));
    EXPECT_LE(certainty.undecided, powers_of_two ? 0 : certainty.judged / 2);
    EXPECT_NO_THROW(judge_product(right, right.result()));

    const std::vector<std::function<void(Product&)>> faults{
        [](Product& wrong) { wrong.group_of_row[4] = 1; }, [](Product& wrong) { wrong.x.scales(1, 3) *= 2; },
        [](Product& wrong) { wrong.x.global_scale = 1; },
        [](Product& wrong) { wrong.groups[2].weights.scales(3, 1) *= 2; },
        [](Product& wrong) { wrong.groups[0].weights.codes.row(7).array() = 7; }};
    for (const auto& fault : faults) {
      Product wrong = right;
      fault(wrong);
      EXPECT_THROW(judge_product(right, multiply_in_fp32(wrong)), Mismatch) << &fault - faults.data();
    }
  }
}

Problem rotated_problem(Scalars fixed, std::size_t index = 0) {
  const Contract& contract = find_contract("exl3.matmul");
  fixed.insert({{"m", 17}, {"k", 256}, {"n", 300}, {"rows", "given"}, {"has_bias", 1}});
  const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, fixed).at(index);
  return contract.make_problem(recipe.choices, recipe.seed);
}

TEST(ProductTypes, WholeRunsOfARotatedProductStandAlone) {
  const Product whole = find_contract("exl3.matmul").as_product().read(rotated_problem({}));
  Indices last_run(300 - 256);
  std::iota(last_run.begin(), last_run.end(), 256);
  const Product part = whole.only_columns(last_run);
  Doubles y = whole.result().rightCols(std::ssize(last_run));
  EXPECT_NO_THROW(judge_product(part, y));
  y(3, 40) += 1;
  EXPECT_THROW(judge_product(part, y), Mismatch);
}

TEST(ProductTypes, Exl3GivesBf16AndStridesOnlyToKernelsThatNameThem) {
  const Contract& contract = find_contract("exl3.matmul");
  EXPECT_TRUE(contract.rules("bits=4").broken_rule({{"dtype", "bf16"}}));
  EXPECT_TRUE(contract.rules("bits=4").broken_rule({{"strided", 1}}));
  EXPECT_FALSE(contract.rules("dtype=f16,bf16 strided<=2").broken_rule({{"dtype", "bf16"}, {"strided", 2}}));
  EXPECT_EQ(rotated_problem({{"dtype", "bf16"}}).input("x").dtype(), DType::kBF16);
}

// The faulty kernels here are the reference on changed inputs.
TEST(ProductTypes, Exl3HasTheCausesOfAllProductsAndItsOwn) {
  const Contract& contract = find_contract("exl3.matmul");
  const std::vector<std::pair<std::string, std::function<void(Problem&)>>> faults{
      {"bias_missing", [](Problem& wrong) { std::ranges::fill(wrong.inputs.at("bias").bytes(), std::byte{}); }},
      {"other_codebook", [](Problem& wrong) { wrong.scalars["codebook"].emplace<std::string>("3inst"); }},
      {"other_arithmetic", [](Problem& wrong) { wrong.notes.arithmetic = "sums=exact output=stepwise"; }},
      {"tail_dropped", [](Problem& wrong) {
         Floats x = wrong.floats("x");
         x.rightCols(128).setZero();
         wrong.inputs["x"] = as_f16(x);
       }}};
  for (const auto& [cause, fault] : faults) {
    std::vector<Witness> witnesses;
    for (const std::size_t index : {0, 1}) {
      const Problem problem = rotated_problem(
          {{"codebook", "mcg"}, {"dtype", "f16"}, {"probe", "one_hot"}, {"arithmetic", "sums=exact output=once"}},
          index);
      Problem wrong = problem;
      fault(wrong);
      witnesses.push_back({&contract, problem, contract.expected(wrong)});
    }
    EXPECT_EQ(diagnose(witnesses).cause, cause);
  }
}

}  // namespace
}  // namespace quantcheck
