// A pass must be earned: no declaration may blind the judge, and no refusal may leave a probe out.
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "device/runner/testing.hpp"
#include "properties/case_plan.hpp"
#include "properties/checker.hpp"
#include "properties/judge_power.hpp"
#include "properties/tests/function_subject.hpp"

namespace quantcheck {
namespace {

using testing::HasSubstr;

KernelReport check_function(const std::string& contract, const std::string& accepts, const std::string& arithmetic,
                            std::function<Outcome(const Job&)> function) {
  FunctionSubject subject({.name = "function",
                           .contract = contract,
                           .accepts = accepts,
                           .arithmetic = arithmetic,
                           .format = find_contract(contract).format},
                          std::move(function));
  return check_kernel(subject, {.shrink = false, .large_cases = false});
}

// Every way to take one word of each list.
std::vector<std::string> all_declarations(const std::vector<std::vector<std::string>>& alternatives) {
  std::vector<std::string> declarations{""};
  for (const std::vector<std::string>& words : alternatives) {
    std::vector<std::string> longer;
    for (const std::string& start : declarations) {
      for (const std::string& word : words) longer.push_back(fmt::format("{} {}", start, word));
    }
    declarations = longer;
  }
  return declarations;
}

class Zeros : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Types, Zeros, testing::Values("f16", "bf16"));

TEST_P(Zeros, PassUnderNoDeclarationOfAProduct) {
  const std::vector<std::string> declarations =
      all_declarations({{"accumulator=f32", "accumulator=f16", "accumulator=bf16", "accumulator=io"},
                        {"reduction=f32", "reduction=f16", "reduction=bf16", "reduction=io"},
                        {"weights=rounded", "weights=rounded_offset", "weights=exact",
                         "weights=exact zero_point=factored", "weights=exact zero_point=biased"},
                        {"rounding=nearest_even", "rounding=nearest_away", "rounding=toward_zero"},
                        {"subnormals=kept", "subnormals=flushed"},
                        {"bias=before_rounding", "bias=after_rounding"},
                        {"swiglu=before_rounding", "swiglu=after_rounding"}});
  const std::string accepts = fmt::format("dtype={} k<=136 n<=34 m<=9", GetParam());
  const Contract& contract = find_contract("gptq.matmul");
  // Drawing the cases takes far longer than judging them, so only `ci/full declarations` does it for each one.
  const bool draws_anew = std::getenv("QUANTCHECK_WHOLE_CHECKS") != nullptr;
  constexpr std::size_t kSharedCases = 16;
  std::vector<Recipe> cases = draw_recipes(contract, Acceptance(accepts, contract.scalar_names()), Level::kQuick, 1);
  cases.resize(kSharedCases);
  for (const std::string& declaration : declarations) {
    FunctionSubject zeros({"zeros", contract.name, accepts, declaration}, give_zeros);
    KernelReport report{zeros.info()};
    if (draws_anew) report = check_kernel(zeros, {.shrink = false});
    for (Recipe& recipe : cases) {
      recipe.choices["arithmetic"] = declaration;
      if (!draws_anew && report.findings.empty()) check_case(zeros, expand(contract, recipe), report);
    }
    EXPECT_TRUE(!report.findings.empty() || (!draws_anew && find_blind_judge(contract, cases))) << declaration;
  }
}

TEST(Power, ZerosPassNoContractUnderItsLoosestDeclaration) {
  for (const Contract& contract : all_contracts()) {
    std::vector<std::string> declarations{""};
    if (contract.product)
      declarations.emplace_back("weights=exact zero_point=biased accumulator=bf16 reduction=bf16 rounding=toward_zero");
    if (contract.name == "exl3.matmul")
      declarations = all_declarations({{"input=rounded", "input=exact"},
                                       {"sums=rounded", "sums=exact"},
                                       {"output=stepwise", "output=once"},
                                       {"reduction=f32", "reduction=f16", "reduction=io"}});
    for (const std::string& declaration : declarations)
      EXPECT_NE(check_function(contract.name, "", declaration, give_zeros).status(), Status::kPassed)
          << contract.name << declaration;
  }
}

Outcome give_reference(const Job& job, const std::string& arithmetic) {
  Problem problem{job.scalars, {}, {arithmetic}};
  for (const Argument& argument : job.arguments) {
    if (argument.role == Role::kInput) problem.inputs[argument.name] = argument.value;
  }
  return {.runs = {find_contract("gptq.matmul").expected(problem)}};
}

constexpr const char* kSmallProducts = "bits=4 dtype=f16 swiglu=0 k<=136 n<=34 m<=17";

TEST(Power, ALooseDeclarationLeavesEvenARightKernelUncheckedAndIsNamed) {
  const auto with = [](const std::string& arithmetic) {
    return check_function("gptq.matmul", kSmallProducts, arithmetic,
                          [&](const Job& job) { return give_reference(job, arithmetic); });
  };
  EXPECT_EQ(describe(with("weights=exact").findings), "");
  const KernelReport loose = with("weights=exact zero_point=biased accumulator=bf16 bias=after_rounding");
  EXPECT_EQ(loose.status(), Status::kUnchecked);
  EXPECT_THAT(describe(loose.findings), testing::AllOf(HasSubstr("blind_judge"), HasSubstr("accumulator=bf16"),
                                                       testing::Not(HasSubstr("bias="))));
  EXPECT_THAT(with("weights=rounded_offset").narrowed, testing::Contains(HasSubstr("rounded_offset")));
}

// With this seed, 2 bits in fp32 draw one dense case, in which a wrong code would pass.
TEST(Power, ATypeThatDrewOnlyWeakCasesGetsMore) {
  constexpr std::uint64_t kSeed = 2;
  const Contract& contract = find_contract("exl3.matmul");
  Subject& subject = subject_named(builtin_runner(), "exl3.matmul.cpu");
  ASSERT_TRUE(find_blind_judge(contract, draw_recipes(contract, contract.rules(subject.info().accepts), Level::kQuick,
                                                      kSeed, {{"arithmetic", ""}})));
  EXPECT_EQ(describe(check_kernel(subject, {.seed = kSeed, .large_cases = false}).findings), "");
}

TEST(Power, RefusingEveryCaseOfAProbeIsNoPass) {
  const auto refuse_fractions = [](const Job& job) -> Outcome {
    const Tensor& x = std::ranges::find(job.arguments, "x", &Argument::name)->value;
    for (Index i = 0; i < x.size(); ++i) {
      if (x.at(i) != std::round(x.at(i))) return {"x holds a fraction"};
    }
    return give_reference(job, "");
  };
  const KernelReport report = check_function("gptq.matmul", kSmallProducts, "", refuse_fractions);
  EXPECT_EQ(report.status(), Status::kUnchecked);
  EXPECT_THAT(describe(report.findings), HasSubstr("left no case for the probe dense"));
}

TEST(Rules, MayRelateTwoScalars) {
  int cases = 0;
  const auto count = [&](const Job& job) {
    ++cases;
    EXPECT_EQ(job.scalars.integer("k") % job.scalars.integer("group_size"), 0) << job.scalars.describe();
    EXPECT_LE(job.scalars.integer("m"), job.scalars.integer("k"));
    return give_reference(job, "");
  };
  EXPECT_EQ(describe(check_function("gptq.matmul",
                                    "bits=4 swiglu=0 n<=34 m<=17 k<=512 group_size>=32 k%group_size m<=k", "", count)
                         .findings),
            "");
  EXPECT_GE(cases, find_contract("gptq.matmul").quick_cases);
}

}  // namespace
}  // namespace quantcheck
