// Every contract's built-in kernels must pass, and every planted fault must be caught for the right reason.
#include "device/runner/testing.hpp"
#include "properties/planted_faults.hpp"

namespace quantcheck {
namespace {

std::string as_identifier(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c == '.' || c == '-'; }, '_');
  return name;
}

std::vector<std::string> contract_names() {
  std::vector<std::string> names;
  for (const Contract& contract : all_contracts()) names.push_back(contract.name);
  return names;
}

const std::vector<PlantedFault>& planted_faults() {
  static const std::vector<PlantedFault> faults = read_planted_faults(QUANTCHECK_SOURCE_DIR "/faults/faults.json");
  return faults;
}

class Property : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Contracts, Property, testing::ValuesIn(contract_names()),
                         [](const auto& test) { return as_identifier(test.param); });

TEST_P(Property, HoldsForTheBuiltInKernels) {
  int kernels = 0;
  for (const auto& subject : builtin_runner().subjects()) {
    const KernelInfo& kernel = subject->info();
    // The simulator has a card for each kernel, but a GPU may not suit them all.
    const bool is_for_other_gpu =
        kernel.device == DeviceKind::kGpu && !kernel.unavailable.empty() && !kernel.architectures.empty();
    if (kernel.contract != GetParam() || is_for_other_gpu) continue;
    const KernelReport report = check_kernel(*subject, {});
    EXPECT_EQ(describe(report.findings), "") << report.kernel.name << " on " << name_of(report.kernel.device)
                                             << ", case: " << (report.failure ? report.failure->origin : "");
    EXPECT_THAT(report.refusals, testing::IsEmpty());
    if (report.kernel.device == DeviceKind::kSim && find_contract(GetParam()).product) {
      EXPECT_GE(covered_share(report), 0.95) << report.kernel.name;
    }
    ++kernels;
  }
  EXPECT_GT(kernels, 0);
}

// One element of that output gets its neighbouring bit pattern.
TensorMap with_one_bit_flipped(TensorMap outputs, const std::string& name, Random& random) {
  Tensor& tensor = outputs.at(name);
  tensor.bytes()[random.below(tensor.size()) * dtype_size(tensor.dtype())] ^= std::byte{1};
  return outputs;
}

// Where a contract has a judge, the reference is a second correct implementation, with its own order of operations.
// Where outputs must equal the reference's, it would only meet itself. There the built-in kernels and the upstream
// vectors hold it, and here the least departure from it must be refused.
TEST_P(Property, HoldsForTheReference) {
  const Contract& contract = find_contract(GetParam());
  const std::vector<Recipe> recipes = draw_recipes(contract, {}, Level::kQuick, 2);
  ASSERT_GE(std::ssize(recipes), contract.quick_cases);
  Random random(1);
  for (const Recipe& recipe : recipes) {
    SCOPED_TRACE(recipe.choices.describe());
    const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
    const TensorMap outputs = contract.validate(problem);
    const bool spoiled = recipe.choices.contains("defect") && recipe.choices.text("defect") != "none";
    EXPECT_TRUE(!spoiled || outputs.at("status").at(0) != 0);
    if (contract.judge) {
      EXPECT_NO_THROW(contract.judge_outputs(problem, outputs));
      continue;
    }
    const auto& [name, tensor] = *std::next(outputs.begin(), random.below(std::ssize(outputs)));
    EXPECT_THROW(contract.judge_outputs(problem, with_one_bit_flipped(outputs, name, random)), Mismatch) << name;
  }
}

TEST_P(Property, HasAPlantedFault) {
  EXPECT_TRUE(std::ranges::any_of(planted_faults(),
                                  [](const auto& fault) { return fault.kernel.starts_with(GetParam() + "."); }));
}

class Planted : public testing::TestWithParam<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(Faults, Planted, testing::Range<std::size_t>(0, planted_faults().size()),
                         [](const auto& test) { return as_identifier(planted_faults()[test.param].name); });

TEST_P(Planted, IsCaughtAndGetsItsCauseOrNone) {
  const PlantedFault& fault = planted_faults()[GetParam()];
  const KernelReport report = fault.check(built_installation());
  EXPECT_EQ(report.status(), Status::kFault);
  EXPECT_THAT(describe(report.findings), testing::HasSubstr(name_of(fault.caught_as) + ": "));
  EXPECT_EQ(report.diagnosis.cause, fault.cause) << report.diagnosis.explanation;
}

class LookAlike : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Twins, LookAlike,
                         testing::Values("partials", "atomics", "locks", "paired", "persistent", "tuned"),
                         [](const auto& test) { return std::string(test.param); });

TEST_P(LookAlike, RaisesNoAlarm) {
  const Runner runner(
      {built_installation(), DeviceKind::kSim, {built_for_tests("split_k.so"), built_for_tests("launchers.so")}});
  EXPECT_EQ(describe(check_kernel(subject_named(runner, std::string("gptq.matmul.") + GetParam()), {}).findings), "");
}

KernelReport check_on_fp8_tensor_cores(const std::string& kernel) {
  const Runner runner({.installation = built_installation(),
                       .device = DeviceKind::kSim,
                       .plugins = {built_for_tests("fp8_tensor_cores.so")},
                       .card = "l4"});
  return check_kernel(subject_named(runner, "fp8.matmul." + kernel), {});
}

TEST(Fp8TensorCores, PassIfTheyDeclareHowLongSumsStayInThem) {
  for (const std::string kernel : {"promoted", "unpromoted"}) {
    const KernelReport report = check_on_fp8_tensor_cores(kernel);
    EXPECT_EQ(report.status(), Status::kPassed) << kernel << ": " << describe(report.findings);
  }
}

TEST(Fp8TensorCores, FailIfTheyKeepAllOfKAndDeclareOtherwise) {
  const KernelReport report = check_on_fp8_tensor_cores("overstated");
  EXPECT_EQ(report.status(), Status::kFault);
  EXPECT_EQ(report.diagnosis.cause, "sums_not_promoted") << report.diagnosis.explanation;
}

TEST(LargeCases, AShortGridThatCannotRunWholeIsNoPass) {
  const Runner runner({built_installation(), DeviceKind::kSim, {built_for_tests("short_grid.so")}});
  const KernelReport report = check_kernel(*runner.subjects().at(0), {});
  EXPECT_EQ(report.status(), Status::kUnchecked);
  EXPECT_TRUE(has_kind(report.findings, FindingKind::kBranchNotJudged)) << describe(report.findings);
}

// The runner, and with it OpenMP, starts after the setting.
TEST(HostKernels, GiveTheSameBitsOnAnyNumberOfThreads) {
  const auto outputs_with = [](const char* threads) {
    setenv("OMP_NUM_THREADS", threads, 1);
    const Runner runner({built_installation(), DeviceKind::kCpu, built_installation().builtin_kernels()});
    std::map<std::string, TensorMap> outputs;
    for (const auto& subject : runner.subjects()) {
      if (!subject->info().on_host) continue;
      const Contract& contract = find_contract(subject->info().contract);
      const Scalars large{{"m", 33},         {"k", 256},           {"n", 520},        {"probe", "dense"},
                          {"rows", "given"}, {"parallel", "none"}, {"defect", "none"}};
      const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1, large).at(0);
      outputs[subject->info().name] =
          subject->run(contract.make_job(contract.make_problem(recipe.choices, recipe.seed), 1)).runs.at(0);
    }
    unsetenv("OMP_NUM_THREADS");
    return outputs;
  };
  const auto alone = outputs_with("1");
  EXPECT_THAT(alone, testing::Not(testing::IsEmpty()));
  EXPECT_TRUE(alone == outputs_with("3"));
}

}  // namespace
}  // namespace quantcheck
