// The measuring loop, on the simulator: the same rotation, graphs and judgements as on a GPU.
#include "bench/limits.hpp"
#include "bench/page.hpp"
#include "bench/workload.hpp"
#include "device/cuda_libraries.hpp"
#include "device/runner/testing.hpp"
#include "device/steps.hpp"

namespace quantcheck::bench {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

SuiteResults measure_cheats(const std::vector<std::string>& names, std::vector<Mode> modes) {
  Runner runner({built_installation(), DeviceKind::kSim, {built_for_tests("cheats.so")}});
  std::vector<Subject*> subjects(names.size());
  std::ranges::transform(names, subjects.begin(),
                         [&](const std::string& name) { return &subject_named(runner, name); });
  return run_suite(
      runner, subjects,
      {.sizes = {{{2, 128, 512}}}, .group = {std::move(modes)}, .ptxas = find_toolkit(built_installation()).ptxas()});
}

TEST(Suite, CatchesEachCheatAndStillMeasuresTheOthers) {
  const std::map<std::string, std::string> expected{{"caches", "wrong_when_timed: at 2x128x512, with new inputs"},
                                                    {"side_stream", "escaped_work"},
                                                    {"skips_graphs", "in the graph loop, y[0, 0] is NaN"},
                                                    {"one_copy", "wrong_when_timed"}};
  const SuiteResults results = measure_cheats({"honest", "caches", "side_stream", "forks", "skips_graphs", "one_copy"},
                                              {Mode::kCold, Mode::kWarm, Mode::kGraph});
  for (const SuiteKernel& kernel : results.kernels) {
    const std::string found = describe(kernel.findings);
    const bool cheats = expected.contains(kernel.label);
    EXPECT_TRUE(cheats ? found.find(expected.at(kernel.label)) != std::string::npos : found.empty())
        << kernel.label << ": " << found;
    EXPECT_EQ(std::ranges::count(results.rows(), kernel.label, &Row::kernel), cheats ? 0 : 1) << kernel.label;
  }
  EXPECT_EQ(results.status(), Status::kFault);
}

TEST(Suite, Exl3IsJudgedByASampleOfWholeRuns) {
  constexpr Index kColumns = 1100;
  const Workload workload = WorkloadMaker({}, 1).make({.contract = "exl3.matmul"}, {3, 256, kColumns});
  Problem problem{workload.job.scalars};
  for (const Argument& argument : workload.job.arguments) problem.inputs[argument.name] = argument.value;
  for (const std::optional<Round>& round : {workload.timed, workload.exact}) {
    if (!round) FAIL() << "a product has both rounds";
    problem.inputs["x"] = round->inputs.at("x");
    TensorMap outputs = find_contract("exl3.matmul").expected(problem);
    EXPECT_NO_THROW(round->judge(outputs));
    outputs.at("y").set(kColumns - 1, outputs.at("y").at(kColumns - 1) + 1);
    EXPECT_THAT([&] { round->judge(outputs); },
                testing::ThrowsMessage<Mismatch>(HasSubstr("in a sample of 3 rows and 460 columns")));
  }
}

TEST(Suite, OnlyTheUsedExpertsCount) {
  const auto make = [](const char* contract, const char* skew, Index tokens) {
    return WorkloadMaker({{"experts", "16"}, {"top_k", "2"}, {"skew", skew}}, 1)
        .make({.contract = contract, .format = "awq"}, {tokens, 128, 128});
  };
  for (const char* contract : {"moe.matmul", "moe.layer"}) {
    const Workload one_token = make(contract, "0", 1);
    const Workload many = make(contract, "0", 200);
    EXPECT_DOUBLE_EQ(many.weight_bytes, 8 * one_token.weight_bytes) << contract;
    EXPECT_DOUBLE_EQ(many.operations, 200 * one_token.operations) << contract;
    EXPECT_LT(make(contract, "6", 200).weight_bytes, many.weight_bytes / 2) << contract;
  }
}

TEST(Suite, ExpertsTooLargeForTheSimulatorAreRefused) {
  const KernelInfo kernel{.contract = "moe.layer", .device = DeviceKind::kSim, .format = "gptq"};
  WorkloadMaker maker({{"experts", "256"}}, 1);
  EXPECT_THAT([&] { maker.make(kernel, {1, 7168, 2048}); },
              testing::ThrowsMessage<Unsupported>(HasSubstr("more than 1 GiB")));
}

TEST(Suite, TheMeasuredOutputIsJudgedAgain) {
  EXPECT_THAT(describe(measure_cheats({"tires"}, {Mode::kCold}).kernels[0].findings),
              HasSubstr("after the last sample"));
}

TEST(Suite, LoneCallsAreRotatedAndJudged) {
  const SuiteResults results = measure_cheats({"honest", "one_copy"}, {Mode::kLone});
  EXPECT_EQ(describe(results.kernels[0].findings), "");
  EXPECT_THAT(describe(results.kernels[1].findings), HasSubstr("wrong_when_timed"));
}

TEST(Suite, WarmWeightsAreNotRotated) {
  EXPECT_EQ(measure_cheats({"one_copy"}, {Mode::kWarm}).status(), Status::kPassed);
}

// Each row of x reads every code once, and a scale with each.
TEST(Suite, CountsWhatAPlainKernelReads) {
  const Row row = measure_cheats({"honest"}, {Mode::kCold}).rows().at(0);
  EXPECT_DOUBLE_EQ(row["bytes_over_minimum"], 2 * (1 + 4) / (1 + 4.0 / 32));
  EXPECT_EQ(row["sector_efficiency"], 1);
  EXPECT_EQ(row["launches"], 1);
  EXPECT_GT(row["registers"], 0);
  EXPECT_FALSE(row.has("seconds"));
}

TEST(Suite, TheDenseBaselinesMultiply) {
  Runner runner({built_installation(), device_under_test(), built_installation().baselines()});
  for (const auto& [name, type] :
       {std::pair{"baseline.product.cuda", DType::kF16}, {"baseline.product.cpu", DType::kF32}}) {
    for (const Index m : {1, 3}) {
      const Size size{m, 40, 24};
      const Job job = dense_workload(size, type).job;
      const auto timed_kernel = runner.open_timed_kernel(subject_named(runner, name), job, {{}, 2});
      timed_kernel->time(Mode::kGraph, 2, Queuing::kHeld);
      const Doubles weights =
          to_matrix<double>(job.arguments[1].value).leftCols(size.k * size.n).reshaped(size.k, size.n);
      EXPECT_TRUE(to_matrix<double>(timed_kernel->outputs().at("y"))
                      .isApprox(to_matrix<double>(job.arguments[0].value) * weights, 0x1p-10))
          << name;
    }
  }
}

// The copy goes from the prepared data to the workspace. No timed kernel shows those, so this calls the steps itself.
void expect_whole_copy(const LoadedKernel& kernel) {
  constexpr Index kBytes = 1009;  // It is prime, so the threads' pieces cannot all be equal.
  constexpr Index kPeriod = 251;
  const std::unique_ptr<Backend> backend = kernel.info.on_host ? make_host_backend() : make_cuda_backend();
  const Job job{{{"bytes", kBytes}}};
  CallFrame frame(job);
  frame.call.stream = backend->stream();
  const Planned plan = plan_step(kernel.raw, frame);
  ASSERT_EQ(plan.prepared_bytes, kBytes);
  ASSERT_EQ(plan.workspace_bytes, kBytes);

  // No byte of the pattern equals the poison, so each one that is left out shows.
  std::vector<std::byte> pattern(kBytes);
  for (Index i = 0; i < kBytes; ++i) pattern[i] = static_cast<std::byte>(i % kPeriod);
  std::byte* const source = backend->allocate(kBytes);
  std::byte* const target = backend->allocate(kBytes);
  backend->upload(source, pattern);
  backend->fill(target, kBytes, kPoisons[0]);
  frame.call.prepared = source;
  frame.call.workspace = target;
  run_step(kernel.raw, frame);
  backend->synchronise();

  std::vector<std::byte> copied(kBytes);
  backend->download(copied, target);
  EXPECT_EQ(copied, pattern);
  backend->free(source);
  backend->free(target);
}

TEST(Suite, TheCopyBaselinesCopyEveryByte) {
  const DeviceKind device = load_cuda_libraries(built_installation(), device_under_test()).kind;
  std::map<std::string, LoadedKernel> baselines;
  for (const std::string& plugin : built_installation().baselines()) {
    for (const LoadedKernel& kernel : load_plugin(plugin, device)) baselines[kernel.info.name] = kernel;
  }
  for (const char* name : {"baseline.copy.cuda", "baseline.copy.cpu"}) {
    SCOPED_TRACE(name);
    expect_whole_copy(baselines.at(name));
  }
}

TEST(Suite, TheCopyBaselinesStayInBounds) {
  Runner runner({built_installation(), device_under_test(), built_installation().baselines()});
  for (const char* name : {"baseline.copy.cuda", "baseline.copy.cpu"}) {
    const auto timed_kernel = runner.open_timed_kernel(subject_named(runner, name), {{{"bytes", 1000}}}, {});
    EXPECT_FALSE(timed_kernel->time(Mode::kWarm, 2, Queuing::kHeld).work_left);
    EXPECT_THAT(timed_kernel->outputs(), testing::IsEmpty()) << "and no guard was touched";
  }
}

Row gpu_row(double seconds, const char* mode = "cold") {
  Row row{"k/1x8x8",
          "<k>",
          "gptq.matmul",
          DeviceKind::kGpu,
          "card",
          mode,
          {1, 8, 8},
          {{"seconds", seconds},
           {"spread", 0},
           {"bytes_per_second", 100 / seconds},
           {"operations_per_second", 400 / seconds}}};
  const Row baseline{.figures = {{"seconds", 6}}};
  const Row floor{.figures = {{"seconds", 1.5}}};
  add_ratios(row, {.dense = &baseline, .floor = &floor}, {100, 1000});
  return row;
}

TEST(Limits, ARowHasItsSpeedUpAndItsShareOfTheNearerLimit) {
  const Row row = gpu_row(2);
  EXPECT_EQ(row["speedup"], 3);
  EXPECT_EQ(row["share_of_limit"], 0.5);
  EXPECT_EQ(row["arithmetic_share"], 0.2);
  EXPECT_THAT(describe_figures(row), testing::IsSupersetOf({"3.00x cuBLAS fp16", "50% of the memory limit",
                                                            "75% of the speed of only reading its weights"}));
}

TEST(Limits, AFigureBeyondThemIsAFinding) {
  const auto message = [](const Row& row) { return beyond_limits(row).value_or(Finding()).message; };
  EXPECT_EQ(message(gpu_row(0.9)), "");
  EXPECT_THAT(message(gpu_row(0.5)), HasSubstr("2.0 times as fast as the device copies"));
  EXPECT_EQ(message(gpu_row(0.5, "warm")), "");
  EXPECT_THAT(message(gpu_row(0.05, "warm")), HasSubstr("would multiply"));
  EXPECT_THAT(message({.contract = "c",
                       .mode = "counts",
                       .size = {1, 1, 1},
                       .figures = {{"library_calls", 0}, {"bytes_over_minimum", 0.1}}}),
              HasSubstr("reads 0.10 of its weights"));
}

TEST(Page, HasBothChartsAndKeepsNamesAsText) {
  EXPECT_THAT(results_page({gpu_row(2)}, {{nullptr, "<k>", false, {{FindingKind::kWrongResult, "<script>"}}}}),
              AllOf(HasSubstr("Speed-up"), HasSubstr("Roofline"), HasSubstr("&#60;k&#62;"), Not(HasSubstr("<k>")),
                    Not(HasSubstr("<script")), Not(HasSubstr("nan")), Not(HasSubstr("http"))));
}

}  // namespace
}  // namespace quantcheck::bench
