#include "device/runner/testing.hpp"
#include "properties/checker.hpp"
#include "properties/products/arithmetic.hpp"
#include "reference/formats/sharding.hpp"

namespace quantcheck {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

KernelReport check_study(const std::string& kernel) {
  static const Runner runner({built_installation(), DeviceKind::kSim, {built_for_tests("product_study.so")}});
  return check_kernel(subject_named(runner, kernel), {.shrink = false, .large_cases = false});
}

TEST(Products, ShortcutsFailAtTheQuickLevel) {
  for (const char* fault : {"constant_from_17", "constant_from_65", "constant_from_4096", "one_weight"}) {
    EXPECT_THAT(describe(check_study(std::string("shortcut.") + fault).findings), testing::StartsWith("wrong_result"))
        << fault;
  }
}

// ci/full comparison runs all of them.
TEST(Products, OtherArithmeticPassesOnlyIfItIsDeclared) {
  for (const char* kernel : {"biased.bf16.correct", "half_tensor.f16.correct", "offset.f16.correct"})
    EXPECT_EQ(describe(check_study(std::string("study.") + kernel).findings), "") << kernel;
  const KernelReport atomics = check_study("study.atomics.f16.correct");
  EXPECT_EQ(atomics.status(), Status::kPassed);
  EXPECT_FALSE(atomics.traits.at("repeatable"));
  for (const char* kernel : {"atomics.f16.undeclared_atomics", "tensor.f16.narrow_sum", "tree.bf16.output_truncated",
                             "offset.f16.bias_folded"}) {
    EXPECT_EQ(check_study(std::string("study.") + kernel).status(), Status::kFault) << kernel;
  }
}

TEST(Products, BatchInvarianceIsReportedApartFromCorrectness) {
  // With the sizes fixed the cases differ little, so a share of them shows the traits.
  constexpr std::size_t kShards = 8;
  const auto invariant_at = [](Index channels) {
    const KernelReport report =
        check_kernel(subject_named(builtin_runner(), "int8.matmul.mma"),
                     {.fixed = {{"k", channels}, {"n", 20}, {"m", 2}, {"probe", "dense"}, {"rows", "given"}},
                      .large_cases = false,
                      .shards = kShards});
    EXPECT_EQ(report.status(), Status::kPassed);
    EXPECT_TRUE(report.traits.at("repeatable"));
    return report.traits.at("batch_invariant");
  };
  if (builtin_runner().device() != DeviceKind::kSim)
    GTEST_SKIP() << "how K is split depends on the number of multiprocessors";
  EXPECT_TRUE(invariant_at(64));
  EXPECT_FALSE(invariant_at(1088));
}

TEST(Products, TheExactProbesLeaveNothingToRounding) {
  const Contract& contract = find_contract("gptq.matmul");
  for (const char* arithmetic :
       {"", "weights=exact", "weights=exact zero_point=biased", "reduction=io", "accumulator=f16"}) {
    for (const char* probe : {"cover", "width", "pair", "one_hot"}) {
      const Scalars fixed{
          {"arithmetic", arithmetic}, {"probe", probe}, {"bits", 4},      {"k", 136},    {"n", 1},
          {"rows", "needed"},         {"dtype", "f16"}, {"bias", "none"}, {"swiglu", 0}, {"parallel", "none"}};
      const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, fixed).at(0);
      const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
      const Certainty certainty = contract.judge_outputs(problem, contract.expected(problem));
      // With 1024 in the sum, a real scale leaves too few bits; and so do subnormal weights in fp16.
      const bool bounded =
          std::string(probe) == "one_hot" && (std::string(arithmetic).find("biased") != std::string::npos ||
                                              !Arithmetic(arithmetic, DType::kF16).sums_in_fp32());
      if (!bounded) {
        EXPECT_EQ(certainty.undecided, 0) << arithmetic << ", " << probe;
      }
    }
  }
}

TEST(Products, BadDeclarationsAreNamed) {
  for (const auto& [declaration, cause] : {std::pair{"accumulator=f8", "one of f32"},
                                           {"speed=high", "'speed=high'"},
                                           {"weights", "one of rounded"},
                                           {"zero_point=factored", "weights=exact"}}) {
    EXPECT_THAT([text = declaration] { Arithmetic(text, DType::kF16); }, ThrowsMessage<InputError>(HasSubstr(cause)));
  }
}

struct Layout {
  const char* kernel;
  Scalars choices;
};

TEST(TensorParallel, ShardsGiveTheWholeLayer) {
  const std::vector<Layout> layouts{{"gptq.matmul.mma", {{"act_order", 0}, {"group_size", 32}}},
                                    {"gptq.matmul.mma", {{"act_order", 1}, {"group_size", 32}, {"bits", 3}}},
                                    {"gptq.matmul.mma", {{"act_order", 0}, {"group_size", kNoGroups}}},
                                    {"awq.matmul.mma", {{"group_size", 32}}},
                                    {"awq.matmul.exllama", {{"group_size", 64}}}};
  for (const Layout& layout : layouts) {
    Subject& subject = subject_named(builtin_runner(), layout.kernel);
    const Contract& contract = find_contract(subject.info().contract);
    for (const int ranks : {2, 4, 8}) {
      for (const auto& [split, swiglu] : {std::pair{"rows", 0}, {"columns", 0}, {"columns", 1}}) {
        Scalars fixed{{"parallel", fmt::format("{}/{}", split, ranks)},
                      {"swiglu", swiglu},
                      {"bias", "io"},
                      {"k", 136},
                      {"n", 20},
                      {"probe", "cover"},
                      {"rows", "needed"}};
        fixed.insert(layout.choices.begin(), layout.choices.end());
        const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, ranks, fixed).at(0);
        KernelReport report{subject.info()};
        check_case(subject, {&contract, contract.make_problem(recipe.choices, recipe.seed)}, report);
        EXPECT_EQ(describe(report.findings), "") << recipe.choices.describe();
        EXPECT_EQ(report.cases, 1 + ranks);
      }
    }
  }
}

// Each rank is right on what it is given, and only their sum can show the mistake.
TEST(TensorParallel, WronglyMadeShardsAreNoticed) {
  const Contract& contract = find_contract("gptq.matmul");
  const Scalars fixed{{"parallel", "rows/2"},
                      {"bias", "io"},
                      {"act_order", 1},
                      {"group_size", 32},
                      {"bits", 4},
                      {"k", 136},
                      {"n", 20},
                      {"probe", "cover"},
                      {"rows", "needed"}};
  const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, fixed).at(0);
  const Problem whole = contract.make_problem(recipe.choices, recipe.seed);
  const auto relate_with = [&](const std::function<void(Problem&)>& mistake) {
    Traits traits;
    contract.relate(
        whole,
        [&](Problem shard) {
          mistake(shard);
          return contract.expected(shard);
        },
        traits);
  };
  EXPECT_NO_THROW(relate_with([](Problem&) {}));
  const auto noticed = ThrowsMessage<Mismatch>(HasSubstr("put together from its shards"));
  const auto add_bias_on_every_rank = [&](Problem& shard) {
    shard.scalars["bias_dtype"] = shard.scalars.at("dtype");
    shard.inputs["bias"] = whole.input("bias");
  };
  EXPECT_THAT([&] { relate_with(add_bias_on_every_rank); }, noticed);
  EXPECT_THAT(
      [&] {
        relate_with(
            [](Problem& shard) { shard.inputs["g_idx"] = as_i32(consecutive_groups(shard.scalars.integer("k"), 32)); });
      },
      noticed);
}

TEST(TensorParallel, MergedHalvesAreSlicedSeparatelyAndBadSplitsRefused) {
  EXPECT_EQ(slice_columns(Codes{{0, 1, 2, 3, 10, 11, 12, 13}}, {1, 2, true}, "w"), (Codes{{2, 3, 12, 13}}));
  const gptq::Packed packed =
      gptq::pack({3, Codes::Zero(64, 32), Codes::Zero(1, 32), Floats::Ones(1, 32), Indices(64)}, ZeroWriter::kV2);
  EXPECT_THAT([&] { shard_columns(packed, {0, 2}); }, ThrowsMessage<InputError>(HasSubstr("qzeros")));
  EXPECT_THAT([&] { shard_rows(packed, 64, false, {0, 2}); }, ThrowsMessage<InputError>(HasSubstr("would cut groups")));
}

}  // namespace
}  // namespace quantcheck
