// The declared rules of the activation quantizers: their cases tell each from the others, and each allows no more than
// it says.
#include <gmock/gmock.h>

#include "properties/diagnosis/diagnosis.hpp"
#include "properties/recipes.hpp"
#include "reference/formats/gguf/quantize.hpp"

namespace quantcheck {
namespace {

std::vector<Problem> rounding_problems(const Contract& contract, const std::string& accepts,
                                       const std::string& declared) {
  std::vector<Problem> problems;
  for (const Recipe& recipe :
       draw_recipes(contract, contract.rules(accepts), Level::kQuick, 1, {{"arithmetic", declared}}))
    problems.push_back(contract.make_problem(recipe.choices, recipe.seed));
  return problems;
}

bool passes_judge(const Contract& contract, const Problem& problem, const TensorMap& outputs) {
  try {
    contract.judge_outputs(problem, outputs);
    return true;
  } catch (const Mismatch&) {
    return false;
  }
}

// The first few cases that a kernel fails if it declares one thing and computes by another.
std::vector<Witness> failures_of(const std::string& name, const std::string& accepts, const std::string& declared,
                                 const std::string& computed) {
  constexpr std::size_t kEnough = 3;
  const Contract& contract = find_contract(name);
  std::vector<Witness> failures;
  for (const Problem& problem : rounding_problems(contract, accepts + " k<=640", declared)) {
    Problem own = problem;
    own.notes.arithmetic = computed;
    const TensorMap outputs = contract.expected(own);
    if (!passes_judge(contract, problem, outputs)) failures.push_back({&contract, problem, outputs});
    if (failures.size() == kEnough) break;
  }
  return failures;
}

struct OtherRule {
  const char* contract;
  const char* accepts;
  const char* computed;
  const char* cause = "other_arithmetic";
};

TEST(RoundingRules, EachUndeclaredOneFailsAndIsNamed) {
  for (const auto& [contract, accepts, computed, cause] : std::initializer_list<OtherRule>{
           {"fp8.quantize", "x_scaling=token dtype=bf16", "quotient=reciprocal"},
           {"fp8.quantize", "x_scaling=token dtype=f16", "least_maximum=1e-4"},
           {"fp8.quantize", "x_scaling=group scale_format=f32", "scale=reciprocal"},
           {"fp8.quantize", "is_static=1", "quotient=divided"},
           {"fp8.quantize", "x_scaling=block", "ties=away", "tie_rule"},
           {"fp8.quantize", "x_scaling=group", "zero_sign=dropped"},
           {"w8a8.quantize", "x_scaling=token has_zero_point=0 dtype=bf16", "quotient=divided"},
           {"w8a8.quantize", "has_zero_point=1", "range=with_zero"},
           {"w8a8.quantize", "x_scaling=tensor", "least_code=-127"},
           {"w8a8.quantize", "x_scaling=token has_zero_point=0", "empty_scale=one"},
           {"mxfp4.quantize", "dtype=bf16", "scale_rule=even"},
           {"mxfp4.quantize", "dtype=f32", "scale_rule=rceil"},
           {"mxfp4.quantize", "", "ties=toward_zero", "tie_rule"},
           {"mxfp4.quantize", "", "zero_sign=minus"},
           {"nvfp4.quantize", "dtype=bf16", "quotient=divided"},
           {"nvfp4.quantize", "dtype=f32", "scale=divided"},
           {"gguf.quantize", "block_type=q8_1 dtype=f32", "sum_of=inputs"},
           {"gguf.quantize", "block_type=q8_1 dtype=f32", "ties=even", "tie_rule"},
           {"nvfp4.dequantize", "dtype=f32", "global_scale=last"}}) {
    SCOPED_TRACE(fmt::format("{} {}: {}", contract, accepts, computed));
    const std::vector<Witness> failures = failures_of(contract, accepts, "", computed);
    ASSERT_FALSE(failures.empty());
    const Diagnosis diagnosis = diagnose(failures);
    EXPECT_EQ(diagnosis.cause, cause);
    EXPECT_THAT(diagnosis.explanation, testing::HasSubstr(computed));
  }
  EXPECT_EQ(diagnose(failures_of("fp8.dequantize", "dtype=bf16", "", "scale_type=io")).cause, "scale_type");
}

// The cause that is named where a kernel does this to the right outputs.
std::string cause_of(const std::string& name, const std::string& accepts,
                     const std::function<void(TensorMap&)>& spoil) {
  const Contract& contract = find_contract(name);
  const Scalars plain{{"m", 9}, {"n", 33}, {"k", 256}, {"values", "normal"}};
  const Recipe recipe = draw_recipes(contract, contract.rules(accepts), Level::kQuick, 1, plain).at(0);
  const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
  TensorMap outputs = contract.expected(problem);
  spoil(outputs);
  return diagnose({{&contract, problem, outputs}}).cause;
}

TEST(RoundingCauses, MisplacedCodesAreNamed) {
  const auto swap_nibbles = [](TensorMap& outputs) {
    for (std::byte& pair : outputs.at("x").bytes()) pair = (pair << 4) | (pair >> 4);
  };
  EXPECT_EQ(cause_of("nvfp4.quantize", "", swap_nibbles), "nibble_order");
  const auto pack_halves = [](TensorMap& outputs) {
    const Codes codes = unpack_nibble_pairs(outputs.at("x"));
    outputs["x"] = as_u8(tabulate<int>(codes.rows(), codes.cols() / 2, [&](Index row, Index byte) {
      const Index first = byte / 16 * 32 + byte % 16;
      return codes(row, first) | (codes(row, first + 16) << 4);
    }));
  };
  EXPECT_EQ(cause_of("mxfp4.quantize", "", pack_halves), "nibble_halves");
}

TEST(RoundingCauses, MisplacedOrInvertedScalesAreNamed) {
  const auto by_columns = [](TensorMap& outputs) {
    Tensor& scales = outputs.at("x_scale");
    scales = as_f32(Floats(to_matrix<float>(scales).transpose())).reshaped(scales.shape());
  };
  EXPECT_EQ(cause_of("fp8.quantize", "x_scaling=group scale_format=f32", by_columns), "scales_transposed");
  const auto inverted = [](TensorMap& outputs) {
    outputs["x_scale"] = as_f32(Floats(floats_in(outputs, "x_scale").cwiseInverse()));
  };
  EXPECT_EQ(cause_of("w8a8.quantize", "x_scaling=token", inverted), "scale_reciprocal");
  const auto by_rows = [](const char* name, Index rows, Index columns) {
    return [=](TensorMap& outputs) {
      const Tensor plain = swizzle::undo(outputs.at(name), rows, columns);
      std::ranges::copy(plain.bytes(), outputs.at(name).bytes().begin());
    };
  };
  EXPECT_EQ(cause_of("nvfp4.quantize", "scale_layout=128x4", by_rows("x_scale", 9, 16)), "scales_unswizzled");
  EXPECT_EQ(cause_of("scales.swizzle", "", by_rows("swizzled", 33, 256)), "scales_unswizzled");
}

TEST(RoundingRules, AnApproximationAllowsEachDivisionAndNoOtherRule) {
  const std::string declared = "scale=approximate quotient=approximate";
  for (const auto& [contract, accepts] :
       {std::pair("fp8.quantize", "m<=9"), std::pair("w8a8.quantize", "m<=9"), std::pair("nvfp4.quantize", "m<=9"),
        std::pair("gguf.quantize", "m<=9 block_type=q8_1,q4_0")}) {
    for (const char* computed : {"scale=reciprocal quotient=reciprocal", "scale=from_maximum quotient=from_maximum"})
      EXPECT_TRUE(failures_of(contract, accepts, declared, computed).empty()) << contract << ": " << computed;
  }
  EXPECT_FALSE(failures_of("fp8.quantize", "", declared, "least_maximum=1e-3").empty());
  EXPECT_FALSE(failures_of("gguf.quantize", "block_type=q8_1", declared, "sum_of=inputs").empty());
}

// One token in fp32, under the contract's first choices.
Problem one_token(const Contract& contract, Scalars changes, const std::string& declared, std::vector<float> values) {
  Scalars firsts;
  for (const Axis& axis : contract.axes) firsts[axis.name] = axis.values.front();
  changes.insert({{"k", std::ssize(values)}, {"dtype", "f32"}});
  const Scalars choices = rederive(contract, {}, firsts, changes).value_or(Scalars());
  values.resize(choices.integer("k"));
  return {
      contract.scalars_of(choices), {{"activations", as_f32(values).reshaped({1, std::ssize(values)})}}, {declared}};
}

TEST(RoundingRules, AnApproximateQuotientFreesOnlyTheCodesNextToATie) {
  const Contract& contract = find_contract("fp8.quantize");
  // The scale is 1, and 17 lies between 16 and 18.
  const Problem problem = one_token(contract, {}, "quotient=approximate", {448, 17, 17 - 0x1p-18F, 17 - 0x1p-16F});
  const auto passes_with_18_at = [&](Index channel) {
    TensorMap outputs = contract.expected(problem);
    outputs.at("x").set(channel, 18);
    return passes_judge(contract, problem, outputs);
  };
  EXPECT_TRUE(passes_with_18_at(1));
  EXPECT_TRUE(passes_with_18_at(2));
  EXPECT_FALSE(passes_with_18_at(3));
  EXPECT_EQ(contract.judge_outputs(problem, contract.expected(problem)).undecided, 2);
}

TEST(RoundingRules, ALogarithmMayMissOnlyAScaleJustAboveAPowerOfTwo) {
  const Contract& contract = find_contract("fp8.quantize");
  const auto passes_with_lower_power = [&](const std::string& declared, float excess) {
    const Scalars groups{{"x_scaling", "group"}, {"scale_format", "ue8m0"}};
    const TensorMap lower = contract.expected(one_token(contract, groups, "", {0.4375F}));
    return passes_judge(contract, one_token(contract, groups, declared, {0.4375F * (1 + excess)}), lower);
  };
  EXPECT_TRUE(passes_with_lower_power("exponent=logarithm", 0x1p-22F));
  EXPECT_FALSE(passes_with_lower_power("exponent=logarithm", 0x1p-17F));
  EXPECT_FALSE(passes_with_lower_power("exponent=bits", 0x1p-22F));
}

TEST(RoundingRules, OnlyDeclaredPaddingMayHoldAnything) {
  const Contract& contract = find_contract("nvfp4.quantize");
  const auto passes_with_nan_at = [&](const std::string& declared, Index place) {
    Problem problem = one_token(contract, {{"scale_layout", "128x4"}}, declared, {1});
    problem.inputs["x_global_scale"] = as_f32(std::vector{1.0F});
    TensorMap outputs = contract.expected(problem);
    outputs.at("x_scale").set(place, NAN);
    return passes_judge(contract, problem, outputs);
  };
  EXPECT_TRUE(passes_with_nan_at("padding=unwritten", 1));
  EXPECT_FALSE(passes_with_nan_at("padding=unwritten", 0));
  EXPECT_FALSE(passes_with_nan_at("", 1));
}

TEST(RoundingRules, UnderAScaleOfZeroNanNeverPasses) {
  const Contract& contract = find_contract("fp8.quantize");
  const auto passes_with = [&](const std::string& declared, double value) {
    const Problem problem = one_token(contract, {{"x_scaling", "tensor"}}, declared, {0});
    TensorMap outputs = contract.expected(problem);
    outputs.at("x").set(0, value);
    return passes_judge(contract, problem, outputs);
  };
  EXPECT_TRUE(passes_with("", -0.0));
  EXPECT_FALSE(passes_with("", 448));
  EXPECT_TRUE(passes_with("zero_scale_codes=any", 448));
  EXPECT_FALSE(passes_with("zero_scale_codes=any", NAN));
}

// Worked by hand from docs/formats/fp8.md.
TEST(RoundingRules, Int8HasItsZeroPoint) {
  const Contract& contract = find_contract("w8a8.quantize");
  const TensorMap outputs = contract.expected(one_token(contract, {{"has_zero_point", 1}}, "", {-10, 0, 1.25, 117.5}));
  EXPECT_EQ(outputs.at("x_scale").at(0), 0.5);
  EXPECT_EQ(outputs.at("x_zero_point").at(0), -108);
  EXPECT_THAT(to_vector<int>(outputs.at("x")), testing::ElementsAre(-128, -108, -106, 127));
}

TEST(RoundingRules, BadDeclarationsAndValuesAreNamed) {
  const Contract& contract = find_contract("mxfp4.quantize");
  for (const std::string pair : {"ties=odd", "least_maximum=-1", "least_maximum=1/0", "least_maximum=1e-4x",
                                 "least_maximum=", "accumulator=f32", "sum_of=inputs"}) {
    EXPECT_THAT([&] { rounding_problems(contract, "", pair); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr("'" + pair + "'")));
  }
  EXPECT_THAT([&] { contract.validate(one_token(contract, {}, "", {1, NAN})); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("activations[0, 1] is not finite")));
  EXPECT_THROW(gguf::quantize(gguf::block_type("q4_k"), Floats::Ones(1, 256)), Unsupported);
  EXPECT_THROW(gguf::quantize(gguf::block_type("q4_0"), Floats::Ones(1, 33)), InputError);
}

TEST(RoundingRules, AnApproximationIsWeakerAndAnotherExactRuleIsNot) {
  const auto rules = [](const char* declared) { return parse_rules(declared, {"quotient", "padding"}); };
  EXPECT_TRUE(rules("quotient=approximate").is_weaker_than(rules("")));
  EXPECT_TRUE(rules("padding=unwritten").is_weaker_than(rules("quotient=approximate")));
  EXPECT_FALSE(rules("quotient=reciprocal").is_weaker_than(rules("")));
}

}  // namespace
}  // namespace quantcheck
