// The floor and cuBLASLt's FP8 product, on the simulator.
#include "bench/limits.hpp"
#include "bench/lineup.hpp"
#include "device/runner/testing.hpp"

namespace quantcheck::bench {
namespace {

RunnerOptions with_baselines_on(const std::string& card) {
  RunnerOptions options{built_installation(), DeviceKind::kSim, built_installation().baselines()};
  options.card = card;
  options.environment["QUANTCHECK_SIM_MULTIPROCESSORS"] = "4";
  return options;
}

// On the H100 its launches overlap, and the simulator would report a race between them.
TEST(Floor, ReadsEachByteOnceInEveryMode) {
  constexpr Index kBytes = 40'000;  // The last block is partial.
  for (const char* card : {"a100", "h100"}) {
    Runner runner(with_baselines_on(card));
    const auto floor =
        runner.open_timed_kernel(subject_named(runner, "baseline.read.cuda"), read_workload(kBytes).job, {{}, 2});
    for (const Mode mode : {Mode::kCold, Mode::kLone, Mode::kGraph})
      EXPECT_FALSE(floor->time(mode, 3, Queuing::kHeld).work_left) << card;
    const Counts counts = floor->count();
    EXPECT_EQ(counts.bytes_read, kBytes) << card;
    EXPECT_EQ(counts.sectors_read, kBytes / 32) << card;
    ASSERT_EQ(counts.functions.size(), 1);
    EXPECT_EQ(counts.functions[0].ptx.find("griddepcontrol") != std::string::npos, card == std::string("h100"));
  }
}

class Fp8Peer : public testing::Test {
 protected:
  void start(const std::string& card) {
    RunnerOptions options = with_baselines_on(card);
    options.plugins.push_back(built_installation().builtin_kernels().at(0));
    runner_ = std::make_unique<Runner>(options);
  }

  // The peer's rows, which it has only if its results were judged right. The kernel itself must pass too.
  std::vector<std::string> measure(const Size& size, const std::map<std::string, std::string>& settings) {
    results = run_suite(*runner_, {&subject_named(*runner_, "fp8.matmul.mma")},
                        {.sizes = {{size}},
                         .settings = settings,
                         .group = {{Mode::kCold, Mode::kGraph}},
                         .ptxas = find_toolkit(built_installation()).ptxas(),
                         .checks_first = false});
    EXPECT_EQ(results.status(), Status::kPassed) << describe(results.kernels.at(1).findings);
    std::vector<std::string> names;
    for (const Row& row : results.rows()) {
      if (row.kernel == "baseline.fp8.matmul") names.push_back(row.name);
    }
    EXPECT_EQ(results.rows().size(), names.size() + 1);
    return names;
  }
  [[nodiscard]] std::string refusal() const {
    const auto& refusals = results.kernels.at(1).refusals;
    return refusals.empty() ? "" : refusals.begin()->second;
  }

  SuiteResults results;

 private:
  std::unique_ptr<Runner> runner_;
};

// Three groups of channels need padding, and two blocks of weights show its stride.
TEST_F(Fp8Peer, MultipliesRightlyWithEveryScaling) {
  start("h100");
  for (const std::map<std::string, std::string>& settings : std::vector<std::map<std::string, std::string>>{
           {},
           {{"weight_scaling", "block"}, {"dtype", "bf16"}},
           {{"weight_scaling", "channel"}, {"x_scaling", "token"}, {"x_dtype", "e5m2"}},
           {{"x_scaling", "token"}, {"dtype", "f32"}}}) {
    EXPECT_THAT(measure({4, 384, 136}, settings), testing::SizeIs(1));
    EXPECT_EQ(refusal(), "");
  }
}

TEST_F(Fp8Peer, TakesOneScaleForEachTensorWhereItHasNoBlocks) {
  start("h100");
  EXPECT_THAT(measure({1, 128, 32}, {{"weight_scaling", "block"}}),
              testing::ElementsAre("baseline.fp8.matmul/1x128x32/weight_scaling=tensor/x_scaling=tensor/counts"));
  EXPECT_THAT(refusal(), testing::HasSubstr("multiple of 4"));
}

TEST_F(Fp8Peer, IsAbsentWithAReasonWhereCublasLtHasNoKernel) {
  start("a100");
  EXPECT_THAT(measure({4, 128, 32}, {}), testing::IsEmpty());
  EXPECT_THAT(refusal(), testing::HasSubstr("cuBLASLt has no FP8 kernel"));
  EXPECT_THAT(measure({4, 128, 32}, {{"x_dtype", "f16"}}), testing::IsEmpty());
  EXPECT_THAT(refusal(), testing::HasSubstr("x_quantized=1"));
}

TEST(Peer, FollowsWhatAKernelAccepts) {
  const KernelInfo kernel{.contract = kFp8Contract, .accepts = "weight_scaling=block dtype=bf16"};
  EXPECT_EQ(WorkloadMaker({}, 1).choices_to_follow({.contract = kFp8Contract}, kernel, {4, 128, 128}).describe(),
            "dtype=bf16 weight_scaling=block x_scaling=group");
}

TEST(Peer, OfFp8IsNamedBesideTheDenseProduct) {
  Row row{.contract = kFp8Contract, .device = DeviceKind::kGpu, .size = {1, 8, 8}, .figures = {{"seconds", 2}}};
  const Row dense{.figures = {{"seconds", 6}}};
  const Row peer{.figures = {{"seconds", 3}}};
  add_ratios(row, {.dense = &dense, .peer = &peer}, {});
  EXPECT_THAT(describe_figures(row), testing::IsSupersetOf({"3.00x cuBLAS fp16", "1.50x cuBLASLt FP8"}));
  row.figures["peer_is_simpler"] = 1;
  EXPECT_THAT(describe_figures(row), testing::Contains("1.50x cuBLASLt FP8 with one scale for each tensor"));
}

TEST(Lineup, AYardstickLeavesWithTheLastKernelThatNeedsIt) {
  SuiteKernel kernel{};
  SuiteKernel peer{.is_peer = true};
  Lineup lineup;
  lineup.add({{.name = "a", .floor = "small", .peer = "peer"}}, &kernel);
  lineup.add({{.name = "b", .floor = "large"}}, &kernel);
  lineup.add({{.name = "peer", .floor = "small"}}, &peer);
  for (const char* floor : {"small", "large", "small"}) lineup.add({{floor}});
  EXPECT_EQ(lineup.contenders.size(), 5);
  lineup.remove(0);
  ASSERT_EQ(lineup.contenders.size(), 2);
  EXPECT_EQ(lineup.contenders[1].row.name, "large");
}

}  // namespace
}  // namespace quantcheck::bench
