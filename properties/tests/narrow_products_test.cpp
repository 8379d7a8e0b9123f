// The products with quantized activations: their probes, the bound on an FP8 tensor core, and their causes.
#include <gmock/gmock.h>

#include "properties/diagnosis/alteration.hpp"
#include "properties/diagnosis/diagnosis.hpp"
#include "properties/products/judge.hpp"
#include "properties/recipes.hpp"
#include "reference/narrow_floats.hpp"

namespace quantcheck {
namespace {

std::vector<Problem> narrow_problems(const std::string& name, Scalars fixed, std::size_t most) {
  const Contract& contract = find_contract(name);
  fixed.insert({{"m", 9}, {"n", 20}, {"rows", "given"}, {"strides", "dense"}});
  std::vector<Problem> problems;
  for (const Recipe& recipe : draw_recipes(contract, {}, Level::kQuick, 1, fixed)) {
    if (problems.size() < most) problems.push_back(contract.make_problem(recipe.choices, recipe.seed));
  }
  EXPECT_EQ(problems.size(), most) << name << " " << fixed.describe();
  return problems;
}

TEST(NarrowProducts, TheExactProbesLeaveNothingToRounding) {
  const std::vector<std::pair<std::string, std::string>> declarations{
      {"fp8.matmul", ""},
      {"fp8.matmul", "inner_bits=14 promote=128"},
      {"fp8.matmul", "inner_bits=14 promote=never"},
      {"w8a8.matmul", "accumulator=i32"},
      {"mxfp4.matmul", ""},
      {"nvfp4.matmul", ""},
      {"gguf.matmul", ""},
      {"gguf.matmul", "zero_point=factored block_sums=stored"}};
  for (const auto& [name, arithmetic] : declarations) {
    const Contract& contract = find_contract(name);
    for (const char* probe : {"cover", "cancel", "fractions"}) {
      Certainty all;
      for (const Problem& problem :
           narrow_problems(name, {{"arithmetic", arithmetic}, {"probe", probe}, {"dtype", "f32"}}, 12)) {
        const Certainty own = contract.judge_outputs(problem, contract.expected(problem));
        all.judged += own.judged;
        all.undecided += own.undecided;
      }
      // Sparse rows are drawn by chance, and a stored sum may need more bits than fp16 has.
      EXPECT_LE(all.undecided, std::string(probe) == "fractions" ? all.judged / 4 : 0)
          << name << " " << arithmetic << ", " << probe;
    }
  }
}

// Diagnosis has a model of a tensor core that keeps 14 bits. It shares no code with the judge's bound.
TensorMap on_narrow_core(const Problem& problem, const std::string& extent, bool on_hopper) {
  const Contract& contract = find_contract("fp8.matmul");
  const Product product = contract.as_product().read(problem);
  Alterations forms = sums_not_promoted({&contract, problem});
  std::erase_if(forms, [&](const Alteration& form) { return form.detail.find(extent) == std::string::npos; });
  const Doubles y = forms.at(on_hopper ? 1 : 0).compute(product, product.groups[0], product.activations());
  return {{"y", to_tensor(float_dtype(problem.scalars.text("dtype")), y)}};
}

TEST(NarrowProducts, ACoreThatKeepsItsSumForLongerThanDeclaredFails) {
  const Contract& contract = find_contract("fp8.matmul");
  const auto failures = [&](const char* arithmetic, const std::string& extent, Index channels = 400) {
    int count = 0;
    for (const char* probe : {"cancel", "fractions", "dense", "one_hot"}) {
      const Scalars fixed{{"arithmetic", arithmetic},
                          {"probe", probe},
                          {"k", channels},
                          {"x_dtype", "e4m3"},
                          {"weight_scaling", "channel"}};
      for (const Problem& problem : narrow_problems(contract.name, fixed, 4)) {
        for (const bool on_hopper : {false, true}) {
          try {
            contract.judge_outputs(problem, on_narrow_core(problem, extent, on_hopper));
          } catch (const Mismatch&) {
            ++count;
          }
        }
      }
    }
    return count;
  };
  EXPECT_EQ(failures("inner_bits=14 promote=128", "128 channels"), 0);
  EXPECT_EQ(failures("inner_bits=14 promote=128", "32 channels"), 0);
  EXPECT_EQ(failures("inner_bits=14 promote=never", "all of K"), 0);
  EXPECT_GE(failures("inner_bits=14 promote=128", "all of K"), 4);
  EXPECT_GE(failures("inner_bits=14 promote=128", "256 channels"), 4);
  EXPECT_GE(failures("inner_bits=15 promote=128", "128 channels"), 4);
  EXPECT_GE(failures("", "128 channels"), 4);
  EXPECT_EQ(failures("inner_bits=14 promote=128", "128 channels", 256), 0);
  EXPECT_GE(failures("inner_bits=14 promote=128", "all of K", 256), 4);
}

TEST(NarrowProducts, ACoreThatStopsAtEachBlockIsNotSaidToKeepAllOfK) {
  const Scalars fixed{{"probe", "cancel"}, {"k", 400}, {"x_dtype", "e4m3"}, {"weight_scaling", "block"}};
  std::vector<Witness> witnesses;
  for (const Problem& problem : narrow_problems("fp8.matmul", fixed, 2))
    witnesses.push_back({&find_contract("fp8.matmul"), problem, on_narrow_core(problem, "128 channels", false)});
  EXPECT_THAT(diagnose(witnesses).explanation, testing::HasSubstr("leaves 128 channels at a time"));
}

// The outputs of the reference, after a change to each of the weights' scales.
template <class Change>
TensorMap with_changed_scales(const Contract& contract, Problem problem, Change change) {
  problem.notes.arithmetic = "weights=exact";
  Tensor& scales = problem.inputs.at("weight_scale");
  for (Index i = 0; i < scales.size(); ++i) scales.set(i, change(scales.at(i)));
  return contract.expected(problem);
}

TEST(NarrowProducts, ScalesThatAreRoundedMustBeDeclared) {
  const Contract& contract = find_contract("fp8.matmul");
  const Scalars fixed{
      {"arithmetic", "weights=rounded_scale"}, {"probe", "one_hot"},    {"x_dtype", "f16"}, {"dtype", "f16"},
      {"weight_scaling", "channel"},           {"scale_format", "f32"}, {"k", 128}};
  for (Problem& problem : narrow_problems(contract.name, fixed, 2)) {
    const TensorMap rounded = with_changed_scales(contract, problem, [](double s) { return kHalfFormat.round(s); });
    const TensorMap exact = with_changed_scales(contract, problem, [](double s) { return s; });
    EXPECT_NO_THROW(contract.judge_outputs(problem, rounded));
    EXPECT_THROW(contract.judge_outputs(problem, exact), Mismatch);
    problem.notes.arithmetic = "weights=exact";
    EXPECT_THROW(contract.judge_outputs(problem, rounded), Mismatch);
  }
}

TEST(NarrowProducts, SubnormalScalesThatAreLostAreNamed) {
  const Contract& contract = find_contract("nvfp4.matmul");
  const auto flush = [](double scale) { return scale < kE4M3Float.smallest_normal() ? 0 : scale; };
  const Scalars fixed{{"probe", "one_hot"},      {"x_dtype", "bf16"}, {"dtype", "bf16"}, {"bias", "none"},
                      {"scale_layout", "plain"}, {"k", 128},          {"n", 128}};
  std::vector<Witness> witnesses;
  for (const Problem& problem : narrow_problems(contract.name, fixed, 2))
    witnesses.push_back({&contract, problem, with_changed_scales(contract, problem, flush)});
  EXPECT_EQ(diagnose(witnesses).cause, "scales_flushed");
}

std::vector<Problem> stored_sum_problems() {
  return narrow_problems("gguf.matmul",
                         {{"arithmetic", "block_sums=stored"},
                          {"weight_type", "q4_0"},
                          {"x_dtype", "q8_1"},
                          {"dtype", "f32"},
                          {"bias", "none"},
                          {"k", 32},
                          {"n", 264},
                          {"probe", "one_hot"}},
                         4);
}

// Two threads share a block of Q4_0, and each subtracts half of the zero point's term, in fp32.
float by_half_blocks(const ScaledMatrix& x, const ScaledMatrix& weights, Index m, Index n) {
  constexpr Index kHalfBlock = 16;
  float y = 0;
  for (const Index first : {Index{0}, kHalfBlock}) {
    const int dot = x.codes.col(m).segment(first, kHalfBlock).dot(weights.codes.col(n).segment(first, kHalfBlock));
    y += weights.scales(0, n) * (static_cast<float>(dot) * x.scales(0, m) - 4 * x.stored_sums(0, m));
  }
  return y;
}

TEST(NarrowProducts, StoredSumsKeepTheZeroPointApart) {
  EXPECT_EQ(Arithmetic::of_narrow("block_sums=stored", DType::kF32).zero_point, Arithmetic::ZeroPoint::kFactored);
  const Contract& contract = find_contract("gguf.matmul");
  int refused_if_undeclared = 0;
  for (Problem problem : stored_sum_problems()) {
    const Product product = contract.as_product().read(problem);
    const Floats y = tabulate<float>(product.rows(), product.output_columns(), [&](Index m, Index n) {
      return by_half_blocks(product.x, product.groups[0].weights, m, n);
    });
    EXPECT_NO_THROW(contract.judge_outputs(problem, {{"y", as_f32(y)}}));
    problem.notes.arithmetic = "";
    try {
      contract.judge_outputs(problem, {{"y", as_f32(y)}});
    } catch (const Mismatch&) {
      ++refused_if_undeclared;
    }
  }
  EXPECT_GT(refused_if_undeclared, 0);
}

TEST(NarrowProducts, StoredSumsDoNotMakeEveryCauseFit) {
  const Contract& contract = find_contract("gguf.matmul");
  Alteration doubled;
  doubled.scaled_activations = [](ScaledMatrix& x) { x.scales *= 2; };
  for (const Problem& problem : stored_sum_problems()) {
    const TensorMap right = contract.expected(problem);
    const Differences differences = compare_with_altered(contract, problem, doubled, right).value_or(Differences());
    EXPECT_GT(count_differences(differences), right.at("y").size() / 2);
  }
}

TEST(NarrowProducts, BadDeclarationsAreNamed) {
  for (const auto& [declaration, cause] : {std::pair{"inner_bits=40", "from 11 to 24"},
                                           {"inner_bits=", "from 11 to 24"},
                                           {"promote=100", "a multiple of 16"},
                                           {"promote=soon", "never or"},
                                           {"swiglu=after_rounding", "the keys are"},
                                           {"block_sums=1", "one of codes"},
                                           {"inner_bits=14 weights=rounded", "weights=exact"}}) {
    EXPECT_THAT([text = declaration] { Arithmetic::of_narrow(text, DType::kF16); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(cause)));
  }
  const auto declared = [](const char* text) { return Arithmetic::of_narrow(text, DType::kF16); };
  EXPECT_TRUE(declared("inner_bits=14").is_weaker_than(declared("inner_bits=14 promote=128")));
  EXPECT_FALSE(declared("promote=never").is_weaker_than(declared("promote=128")));
}

TEST(NarrowProducts, OnlyADeclaredRangeKeepsFarActivationsOut) {
  const Contract& contract = find_contract("mxfp4.matmul");
  const auto takes_far_x = [&](const char* arithmetic) {
    const Recipe base = draw_recipes(contract, {}, Level::kQuick, 1, {{"arithmetic", arithmetic}, {"m", 2}}).at(0);
    return rederive(contract, {}, base.choices, {{"dtype", "bf16"}, {"x_dtype", "bf16"}, {"x_exponent", -40}})
        .has_value();
  };
  EXPECT_TRUE(takes_far_x(""));
  EXPECT_FALSE(takes_far_x("range=f16"));
}

// Such a kernel expands the weights to x's type, with the global scale in them, and then multiplies.
TEST(NarrowProducts, AGlobalScaleInRoundedWeightsCanBeDeclared) {
  const Contract& contract = find_contract("nvfp4.matmul");
  std::vector<Witness> undeclared;
  for (Problem& problem : narrow_problems(
           contract.name, {{"probe", "dense"}, {"k", 32}, {"x_dtype", "f16"}, {"dtype", "f32"}, {"bias", "none"}}, 4)) {
    const Product product = contract.as_product().read(problem);
    const Doubles y = product.activations() * dequantize(product.groups[0].weights, kHalfFormat).cast<double>();
    undeclared.push_back({&contract, problem, {{"y", as_f32(y)}}});
    problem.notes.arithmetic = "weights=rounded_once global_scale=in_weight";
    EXPECT_NO_THROW(contract.judge_outputs(problem, undeclared.back().outputs));
  }
  EXPECT_THAT(diagnose(undeclared).explanation, testing::HasSubstr("global_scale=in_weight"));
}

TEST(NarrowProducts, RowsKeepTheirScales) {
  for (const auto& [name, fixed] : std::vector<std::pair<std::string, Scalars>>{
           {"nvfp4.matmul", {{"x_dtype", "e2m1"}, {"scale_layout", "128x4"}, {"m", 130}}},
           {"w8a8.matmul", {{"x_scaling", "token"}, {"has_zero_point", 1}}},
           {"gguf.matmul", {{"x_dtype", "q8_1"}}}}) {
    const Contract& contract = find_contract(name);
    Problem problem = narrow_problems(name, fixed, 1).at(0);
    const Doubles whole = to_matrix<double>(contract.expected(problem).at("y"));
    const Indices rows{8, 0, 8, 3};
    contract.as_product().keep_rows(problem, rows);
    EXPECT_EQ(to_matrix<double>(contract.validate(problem).at("y")), Doubles(whole(rows, Eigen::all))) << name;
  }
}

// The faulty kernels here are the reference on changed inputs. The planted faults have the other causes.
TEST(NarrowProducts, FaultsInTheScalesOfXAreNamed) {
  const auto each = [](const char* name, double (*change)(double)) {
    return [=](Problem& wrong) {
      Tensor& tensor = wrong.inputs.at(name);
      for (Index i = 0; i < tensor.size(); ++i) tensor.set(i, change(tensor.at(i)));
    };
  };
  const auto transposed = [](Problem& wrong) {
    Tensor& scales = wrong.inputs.at("x_scale");
    const Floats misread = to_matrix<float>(scales.reshaped({scales.shape()[1], scales.shape()[0]}));
    scales = as_f32(Floats(misread.transpose()));
  };
  const std::vector<std::tuple<std::string, std::string, std::function<void(Problem&)>>> faults{
      {"fp8.matmul", "scales_transposed", transposed},
      {"fp8.matmul", "scale_missing", each("x_scale", [](double) { return 1.0; })},
      {"mxfp4.matmul", "e8m0_bias", each("x_scale", [](double scale) { return scale / 2; })},
      {"nvfp4.matmul", "scale_reciprocal", each("x_global_scale", [](double scale) { return 1 / scale; })},
      {"nvfp4.matmul", "global_scale_twice", each("x_global_scale", [](double scale) { return scale * scale; })}};
  for (const auto& [name, cause, fault] : faults) {
    const Contract& contract = find_contract(name);
    const Scalars fixed{{"x_dtype", name == "fp8.matmul" ? "e4m3" : "e2m1"},
                        {"weight_scaling", "block"},
                        {"scale_layout", "plain"},
                        {"k", 272},
                        {"probe", "cover"},
                        {"dtype", "bf16"}};
    std::vector<Witness> witnesses;
    for (const Problem& problem : narrow_problems(name, fixed, 3)) {
      Problem wrong = problem;
      fault(wrong);
      // A scale may happen to be 1.
      if (wrong.inputs != problem.inputs) witnesses.push_back({&contract, problem, contract.expected(wrong)});
    }
    EXPECT_EQ(diagnose(witnesses).cause, cause) << name;
  }
}

}  // namespace
}  // namespace quantcheck
