// Formats that a kernel declares. The kernel here reads the plain tensors by itself, and computes in fp32.
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>

#include "properties/case_file.hpp"
#include "properties/diagnosis/diagnosis.hpp"
#include "properties/judge_power.hpp"
#include "properties/large/repeated_case.hpp"
#include "properties/recipes.hpp"
#include "reference/algorithm/product.hpp"

namespace quantcheck::scaled_test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string table_of_length(int length) {
  std::vector<float> values(length);
  for (int i = 0; i < length; ++i) values[i] = std::sin(static_cast<float>(i));
  return fmt::format("table={}", fmt::join(values, ","));
}

const std::vector<std::string>& formats() {
  static const std::vector<std::string> all{"element=uint1 block=16x1 scale=e8m0",
                                            "element=uint3 zeros=integer block=24x5 scale=e4m3",
                                            "element=uint8 zeros=offset block=32x1 scale=f16",
                                            "element=int4 block=kx1 scale=bf16",
                                            "element=int8 zeros=integer block=1xn scale=f32",
                                            "element=e4m3 block=128x128 scale=f32",
                                            "element=e5m2 block=kxn scale=e8m0",
                                            "element=e2m1 block=16x1 scale=e4m3",
                                            "element=e3m2 zeros=offset block=32x2 scale=e8m0",
                                            "table=-1,0,1 block=64x1 scale=f16",
                                            "table=0.3,0.3,-0.7,-0.7 block=32x1 scale=bf16",
                                            "table=200,201 block=kx1 scale=e4m3",
                                            "table=0.001,1 block=8x8 scale=f16",
                                            "table=-1e30,1e-30,0,1,-3e38,1e-44,7e4,-1e-6 block=32x1 scale=f32",
                                            table_of_length(256) + " zeros=offset block=64x1 scale=f32"};
  return all;
}

// How the kernel departs from the right reading of a layer.
struct Mistake {
  std::function<int(const Tensor& codes, Index k, Index n)> code = [](const Tensor& codes, Index k, Index n) {
    return static_cast<int>(codes.at(k * codes.shape()[1] + n));
  };
  Index group_step = 0;
  bool drops_offsets = false;
};

class PlainLayer {
 public:
  PlainLayer(const std::string& format, const Problem& problem, Mistake mistake = {})
      : problem_(&problem),
        codes_(&problem.input("codes")),
        scales_(problem.floats("scales")),
        rows_(problem.scalars.integer("group_size")),
        columns_(problem.scalars.integer("block_columns")),
        mistake_(std::move(mistake)) {
    if (problem.inputs.contains("table")) table_ = to_vector<float>(problem.input("table"));
    for (const auto& [name, type] : {std::pair("element=e4m3", kE4M3Float), std::pair("element=e5m2", kE5M2Float),
                                     std::pair("element=e2m1", kE2M1Float)}) {
      for (int code = 0; format.starts_with(name) && code <= top_code(type.bits()); ++code)
        table_.push_back(static_cast<float>(type.value(code)));
    }
    zeros_ = or_zeros("zeros");
    offsets_ = or_zeros(mistake_.drops_offsets ? "" : "offsets");
  }

  [[nodiscard]] Index group(Index k) const {
    return ((rows_ < 0 ? 0 : k / rows_) + mistake_.group_step) % scales_.rows();
  }
  [[nodiscard]] float scale(Index k, Index n) const { return scales_(group(k), block(n)); }
  [[nodiscard]] float offset(Index k, Index n) const { return offsets_(group(k), block(n)); }
  [[nodiscard]] float level(Index k, Index n) const {
    const int code = mistake_.code(*codes_, k, n);
    return table_.empty() ? static_cast<float>(code) - zeros_(group(k), block(n)) : table_.at(code);
  }

 private:
  [[nodiscard]] Index block(Index n) const { return columns_ < 0 ? 0 : n / columns_; }
  [[nodiscard]] Floats or_zeros(const char* name) const {
    return problem_->inputs.contains(name) ? problem_->floats(name) : Floats::Zero(scales_.rows(), scales_.cols());
  }

  const Problem* problem_;
  const Tensor* codes_;
  Floats scales_;
  Index rows_;
  Index columns_;
  Mistake mistake_;
  std::vector<float> table_;
  Floats zeros_;
  Floats offsets_;
};

float round_to(const FloatFormat& format, float value) { return static_cast<float>(format.round(value)); }

// Where the arithmetic lets it, it adds up a group's levels first, and scales that sum.
float dot(const PlainLayer& layer, const Arithmetic& how, const Floats& x, Index m, Index n) {
  using enum Arithmetic::Weights;
  const auto add = [&](float sum, float a, float b) { return round_to(how.accumulator, std::fma(a, b, sum)); };
  float total = 0;
  float of_levels = 0;
  float of_x = 0;
  for (Index k = 0; k < x.cols(); ++k) {
    const bool ends_group = k + 1 == x.cols() || layer.group(k + 1) != layer.group(k);
    if (x(m, k) == 0 && !ends_group) continue;
    float level = layer.level(k, n);
    float scale = layer.scale(k, n);
    if (how.weights == kRounded || how.weights == kRoundedTable) level = round_to(how.operands, level);
    if (how.weights == kRounded || how.weights == kRoundedScale) scale = round_to(how.operands, scale);
    if (!how.scales_after_sum()) {
      total = add(total, x(m, k), round_to(how.operands, round_to(kSingleFormat, scale * level) + layer.offset(k, n)));
      continue;
    }
    of_levels = add(of_levels, x(m, k), level);
    of_x += x(m, k);
    if (!ends_group) continue;
    total = std::fma(std::exchange(of_levels, 0), scale, total);
    total = std::fma(std::exchange(of_x, 0), layer.offset(k, n), total);
  }
  return total;
}

TensorMap multiply(const std::string& format, const Problem& problem, const Mistake& mistake = {}) {
  const DType dtype = problem.input("x").dtype();
  const Arithmetic how(problem.notes.arithmetic, dtype);
  const PlainLayer layer(format, problem, mistake);
  const Floats x = problem.floats("x");
  const auto linear = [&](Index m, Index n) {
    const float bias = problem.inputs.contains("bias") ? static_cast<float>(problem.input("bias").at(n)) : 0;
    const float sum = dot(layer, how, x, m, n) + bias;
    return how.swiglu_after_rounding ? round_to(how.io, sum) : sum;
  };
  const Index columns = problem.scalars.integer("out_n");
  return {{"y", to_tensor(dtype, tabulate<float>(x.rows(), columns, [&](Index m, Index n) {
                            if (!problem.scalars.flag("swiglu")) return linear(m, n);
                            const auto gate = static_cast<float>(silu(linear(m, n)));
                            return (how.swiglu_after_rounding ? round_to(how.io, gate) : gate) * linear(m, n + columns);
                          }))}};
}

TensorMap expand(const std::string& format, const Problem& problem) {
  const PlainLayer layer(format, problem);
  const auto weight = [&](Index k, Index n) {
    return round_to(kSingleFormat, layer.scale(k, n) * layer.level(k, n)) + layer.offset(k, n);
  };
  const Scalars& scalars = problem.scalars;
  return {{"weight", to_tensor(float_dtype(scalars.text("dtype")),
                               tabulate<float>(scalars.integer("k"), scalars.integer("n"), weight))}};
}

bool is_refused(const Contract& contract, const Problem& problem, const TensorMap& outputs) {
  try {
    contract.judge_outputs(problem, outputs);
    return false;
  } catch (const Mismatch&) {
    return true;
  }
}

// `ci/full declarations` sets it, for every arithmetic, every case and all sizes.
bool is_whole_check() { return std::getenv("QUANTCHECK_WHOLE_CHECKS") != nullptr; }

std::vector<Recipe> draw_products(Contract contract, const std::string& arithmetic, std::uint64_t seed) {
  constexpr int kFewCases = 32;
  if (!is_whole_check()) contract.quick_cases = kFewCases;
  const Acceptance rules = contract.rules(is_whole_check() ? "m<=33 n<=160" : "m<=17 k<=160 n<=34");
  std::vector<Recipe> recipes = draw_recipes(contract, rules, Level::kQuick, seed, {{"arithmetic", arithmetic}});
  const std::size_t drawn = recipes.size();
  for (const Variation& variation : contract.variations) {
    for (std::size_t i = 0; i < drawn && !variation.name.starts_with("rows of"); i += kFewCases / 2) {
      if (const auto choices = rederive(contract, rules, recipes[i].choices, variation.choices))
        recipes.push_back({*choices, seed + i});
    }
  }
  return recipes;
}

class Declared : public testing::TestWithParam<std::size_t> {
 protected:
  std::string format = formats()[GetParam()];
};
INSTANTIATE_TEST_SUITE_P(Formats, Declared, testing::Range<std::size_t>(0, formats().size()));

TEST_P(Declared, ARightProductPassesAndTheJudgeIsNotBlind) {
  std::vector<std::string> declarations{"weights=exact",
                                        "weights=rounded",
                                        "weights=rounded_table accumulator=io",
                                        "weights=rounded_once swiglu=after_rounding",
                                        "weights=rounded_scale",
                                        "weights=rounded accumulator=io"};
  if (!is_whole_check()) declarations = {declarations[GetParam() % declarations.size()]};
  const Contract& contract = find_contract("scaled.matmul", format);
  for (const std::string& arithmetic : declarations) {
    const std::vector<Recipe> recipes = draw_products(contract, arithmetic, GetParam());
    bool sees_codes = false;
    bool sees_groups = false;
    Mistake of_next_row;
    of_next_row.code = [](const Tensor& codes, Index k, Index n) {
      return Mistake().code(codes, (k + 1) % codes.shape()[0], n);
    };
    for (const Recipe& recipe : recipes) {
      const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
      EXPECT_NO_THROW(contract.judge_outputs(problem, multiply(format, problem))) << recipe.choices.describe();
      sees_codes = sees_codes || is_refused(contract, problem, multiply(format, problem, of_next_row));
      sees_groups = sees_groups || is_refused(contract, problem, multiply(format, problem, {.group_step = 1}));
    }
    EXPECT_TRUE(sees_codes) << arithmetic;
    EXPECT_EQ(sees_groups, format.find("block=k") == std::string::npos) << arithmetic;
    EXPECT_EQ(find_blind_judge(contract, recipes).value_or(Finding()).message, "") << arithmetic;
  }
}

TEST_P(Declared, SumsInSixteenBitsMustBeDeclared) {
  const Contract& contract = find_contract("scaled.matmul", format);
  const auto shows = [&](const Recipe& recipe) {
    const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
    Problem narrow = problem;
    narrow.notes.arithmetic = "weights=rounded_once accumulator=io";
    return is_refused(contract, problem, multiply(format, narrow));
  };
  EXPECT_TRUE(std::ranges::any_of(draw_products(contract, "weights=rounded_once", 1), shows));
}

TEST_P(Declared, ARightDequantizerPassesAndOneWrongBitDoesNot) {
  const Contract& contract = find_contract("scaled.dequantize", format);
  for (const Recipe& recipe : draw_recipes(contract, contract.rules("k<=160 n<=44"), Level::kQuick, 1)) {
    const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
    TensorMap outputs = expand(format, problem);
    EXPECT_NO_THROW(contract.judge_outputs(problem, outputs)) << recipe.choices.describe();
    EXPECT_NO_THROW(contract.validate(problem));
    outputs.at("weight").bytes().front() ^= std::byte{1};
    EXPECT_TRUE(is_refused(contract, problem, outputs));
  }
}

TEST(DeclaredFormats, NamedTypesHaveTheirStandardValues) {
  const auto table_of = [](const std::string& element) {
    const Contract& contract = find_contract("scaled.dequantize", "block=32x1 scale=f16 element=" + element);
    return to_vector<float>(
        contract.make_problem(draw_recipes(contract, {}, Level::kQuick, 1).at(0).choices, 1).input("table"));
  };
  // The least subnormal, the least normal and the largest number, from the OCP's specification.
  const std::vector<float> e2m3 = table_of("e2m3");
  EXPECT_THAT((std::array{e2m3.at(1), e2m3.at(8), e2m3.at(31), e2m3.at(63)}),
              testing::ElementsAre(0.125, 1, 7.5, -7.5));
  const std::vector<float> e3m2 = table_of("e3m2");
  EXPECT_THAT((std::array{e3m2.at(1), e3m2.at(4), e3m2.at(31), e3m2.at(63)}),
              testing::ElementsAre(0.0625, 0.25, 28, -28));
  const std::vector<float> nf4 = table_of("nf4");
  EXPECT_THAT((std::array{nf4.at(0), nf4.at(7), nf4.at(15)}), testing::ElementsAre(-1, 0, 1));
}

TEST(DeclaredFormats, TheExactProbesLeaveNothingToRounding) {
  for (const char* format :
       {"element=uint3 zeros=integer block=24x5 scale=e4m3", "element=e5m2 block=32x1 scale=e8m0",
        "element=uint4 zeros=offset block=32x1 scale=bf16", "table=-3e-3,0.25,-0.125,1e4,-7e3 block=16x1 scale=f16"}) {
    Contract contract = find_contract("scaled.matmul", format);
    contract.quick_cases = 8;
    for (const char* probe : {"cover", "width", "fractions"}) {
      const Scalars fixed{{"probe", probe},  {"k", 136},       {"n", 20},    {"m", 9},
                          {"rows", "given"}, {"bias", "none"}, {"swiglu", 0}};
      for (const Recipe& recipe : draw_recipes(contract, {}, Level::kQuick, 1, fixed)) {
        const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
        EXPECT_EQ(contract.judge_outputs(problem, contract.expected(problem)).undecided, 0)
            << format << ": " << recipe.choices.describe();
      }
    }
  }
}

TEST(DeclaredFormats, FaultsGetTheirCauses) {
  const auto cause_of = [](const std::string& format, const Mistake& mistake) {
    Contract contract = find_contract("scaled.matmul", format);
    contract.quick_cases = 2;
    const Scalars fixed{{"probe", "cover"}, {"k", 128}, {"n", 20}, {"m", 9}, {"rows", "given"}, {"swiglu", 0}};
    const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, fixed).at(0);
    const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
    return diagnose({{&contract, problem, multiply(format, problem, mistake)}}).cause;
  };
  const auto with_codes = [](const std::function<int(int code, Index k)>& change, Index flipped_rows = 0) {
    return Mistake{.code = [=](const Tensor& codes, Index k, Index n) {
      return change(Mistake().code(codes, k ^ flipped_rows, n), k);
    }};
  };
  const std::string three_bits = "element=int3 zeros=offset block=32x4 scale=f16";
  EXPECT_EQ(cause_of(three_bits, with_codes([](int code, Index) { return code; }, 1)), "nibble_order");
  EXPECT_EQ(cause_of(three_bits, with_codes([](int code, Index) { return code & 7; })), "wrong_sign");
  EXPECT_EQ(cause_of(three_bits, {.drops_offsets = true}), "offset_missing");
  EXPECT_EQ(cause_of(three_bits, {.group_step = 1}), "neighbours_scale");
  EXPECT_EQ(cause_of("table=-1,0.1,0.7 block=16x1 scale=f16", with_codes([](int code, Index) { return 2 - code; })),
            "other_code");
  // Codes 10 and 21 of each 32 cross into the next word.
  const auto cut = [](int code, Index k) {
    if (k % 32 == 10) return code & 3;
    return k % 32 == 21 ? code & 1 : code;
  };
  EXPECT_EQ(cause_of("element=uint3 block=32x1 scale=f16", with_codes(cut)), "straddle_ignored");
}

TEST(DeclaredFormats, ALargeCaseRepeatsWholeBlocks) {
  const Contract& contract = find_contract("scaled.matmul", "element=int4 block=32x24 scale=f16");
  const Scalars fixed{{"k", 1024}, {"n", 4 * 768}, {"swiglu", 1}, {"keep_shape", 1}, {"rows", "given"}, {"m", 2}};
  const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, fixed).at(0);
  const Case large = make_large_case(contract, recipe.choices, 1);
  const Index period = large.problem.scalars.integer("n");
  EXPECT_LT(period, 4 * 768);
  EXPECT_EQ(period % 48, 0);
  const Job job = make_large_job(large);
  EXPECT_EQ(std::ranges::find(job.arguments, "scales", &Argument::name)->halved_axis, 1);
}

TEST(DeclaredFormats, ExpertsTakeThemToo) {
  for (const char* name : {"moe.matmul", "moe.layer"}) {
    for (const char* format :
         {"scaled table=-0.7,0,0.3 block=16x4 scale=f16", "scaled element=e2m1 block=16x1 scale=e4m3"}) {
      Contract contract = find_contract(name, format);
      contract.quick_cases = 16;
      const std::vector<Recipe> recipes =
          draw_recipes(contract, contract.rules("m<=5 k<=64 n<=40 experts<=8"), Level::kQuick, 1);
      for (const Recipe& recipe : recipes) {
        const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
        EXPECT_NO_THROW(contract.judge_outputs(problem, contract.validate(problem))) << recipe.choices.describe();
      }
      EXPECT_EQ(find_blind_judge(contract, recipes).value_or(Finding()).message, "") << name << ", " << format;
    }
  }
}

TEST(DeclaredFormats, WhatCannotBeJudgedIsSaid) {
  const Contract& mixed = find_contract("scaled.matmul", "table=1,-1,1e6 block=32x1 scale=f16");
  const Recipe recipe = draw_recipes(mixed, mixed.rules("dtype=f16"), Level::kQuick, 1).at(0);
  EXPECT_THAT(mixed.as_product().narrowing(recipe.choices), testing::Contains(HasSubstr("such as 1000000")));
  const Contract& huge = find_contract("scaled.matmul", "table=1e6,-1e6 block=32x1 scale=f16");
  EXPECT_THAT([&] { draw_recipes(huge, huge.rules("dtype=f16"), Level::kQuick, 1); },
              ThrowsMessage<InputError>(HasSubstr("into range")));
}

TEST(DeclaredFormats, ACaseMustHoldItsFormat) {
  const Contract& contract = find_contract("scaled.dequantize", "table=-1,0,1 block=64x1 scale=f16");
  EXPECT_EQ(&contract, &find_contract("scaled.dequantize", " scale=f16\tblock=64x1\r\n table=-1,0,1 "));
  const Problem right = contract.make_problem(draw_recipes(contract, {}, Level::kQuick, 1).at(0).choices, 1);
  for (const auto& [tensor, value, cause] :
       {std::tuple("codes", 3.0, "no code of the format"), std::tuple("table", 2.0, "not the format's table"),
        std::tuple("scales", HUGE_VAL, "not finite")}) {
    Problem damaged = right;
    damaged.inputs.at(tensor).set(0, value);
    EXPECT_THAT([&] { contract.validate(damaged); }, ThrowsMessage<InputError>(HasSubstr(cause)));
  }
}

TEST(DeclaredFormats, AMalformedOneIsNamed) {
  const std::string rest = " block=64x1 scale=f16";
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"table=-1, 0, 1" + rest, "beside a comma of 'table=-1,'"},
      {"table=-1,0,1," + rest, "beside a comma"},
      {"table = -1,0,1" + rest, "'table' must be key=value"},
      {"table=-1,,1" + rest, "code 1, '', is no decimal number"},
      {"table=[-1,1]" + rest, "without brackets"},
      {"table=-1.0f,1.0f" + rest, "'-1.0f'"},
      {"table=−1,1" + rest, "typeset minus"},
      {"table=0,NaN" + rest, "'NaN', is not finite"},
      {"table=0,1e39" + rest, "beyond the range of fp32"},
      {"table=0,-0" + rest, "two different values"},
      {table_of_length(257) + rest, "257 values"},
      {"element=int4 scale=f32" + rest, "'scale' is given twice"},
      {"element=int9" + rest, "none of uint1"},
      {"element=int4 table=0,1" + rest, "both"},
      {"element=int4 group=64" + rest, "'group' is unknown"},
      {"element=e2m1 zeros=integer" + rest, "needs an integer element"},
      {"element=int4 block=64 scale=f16", "the block '64'"},
      {"element=int4 block=0x1 scale=f16", "from 1 to 2048"},
      {"element=int4 block=64x1 scale=fp16", "one of f16, bf16"},
      {"element=int4 block=64x1", "lacks the type of the scales"},
      {rest, "lacks what the codes stand for"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { find_contract("scaled.matmul", mistake.first); },
                ThrowsMessage<InputError>(HasSubstr(mistake.second)));
  }
}

}  // namespace
}  // namespace quantcheck::scaled_test
