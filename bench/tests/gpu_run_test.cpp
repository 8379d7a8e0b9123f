// The tuner's table and the summary of a GPU run. `ci/full tilings` judges every tiling.
#include "bench/results.hpp"
#include "bench/workload.hpp"
#include "device/process.hpp"
#include "device/runner/testing.hpp"
#include "io/files.hpp"
#include "properties/checker.hpp"

namespace quantcheck::bench {
namespace {

using testing::HasSubstr;

KernelReport check_with_tilings(const std::string& kernel, const std::string& table) {
  const Runner runner({.installation = built_installation(),
                       .device = DeviceKind::kSim,
                       .plugins = built_installation().installed({"hopper_kernels.so"}),
                       .environment = {{"QUANTCHECK_WGMMA_TILINGS", table}}});
  return check_kernel(subject_named(runner, kernel), {.shrink = false, .large_cases = false, .shards = 8});
}

// The rule would give most of these cases low blocks, one slice and many stages.
TEST(Tilings, SharedActivationsFewStagesAndEmptySlicesRaiseNoAlarm) {
  for (const char* kernel : {"gptq.matmul.wgmma", "fp8.matmul.wgmma", "moe.matmul.fp8.wgmma"})
    EXPECT_EQ(describe(check_with_tilings(kernel, "any 0 0 0 99999 128 256 2 4").findings), "") << kernel;
}

TEST(Tilings, ALineHoldsForItsOwnShapesAlone) {
  const auto grid_under = [](const std::string& table) {
    Runner runner({.installation = built_installation(),
                   .device = DeviceKind::kSim,
                   .plugins = built_installation().installed({"hopper_kernels.so"}),
                   .environment = {{"QUANTCHECK_WGMMA_TILINGS", table}}});
    Subject& kernel = subject_named(runner, "gptq.matmul.wgmma");
    const std::vector<DryRun> runs = kernel.run_dry({WorkloadMaker({}, 1).make(kernel.info(), {16, 2048, 256}).job});
    const std::vector<LaunchRecord>& launches = runs.at(0).launches;
    return std::ranges::find_if(
               launches,
               [](const LaunchRecord& launch) { return launch.function.find("multiply_blocks") != std::string::npos; })
        ->grid;
  };
  using Grid = std::array<Index, 3>;
  EXPECT_EQ(grid_under("# By the rule."), (Grid{2, 1, 8}));
  EXPECT_EQ(grid_under("\r\n  int4\t2048 256 9 16  8 128 4 2\r\n\r\n"), (Grid{2, 2, 2}));
  EXPECT_EQ(grid_under("int8 2048 256 9 16 8 128 4 2\nint4 2048 512 9 16 8 128 4 2\nint4 2048 256 1 8 8 128 4 2"),
            (Grid{2, 1, 8}));
}

TEST(Tilings, AMalformedLineIsNamed) {
  for (const auto& [line, cause] : std::map<std::string, std::string>{{"any 0 0 0 9 16 128 4", "eight integers"},
                                                                      {"any 0 0 0 9 24 128 4 1", "the rows"},
                                                                      {"any 0 0 0 9 16 64 4 1", "the columns"},
                                                                      {"any 0 0 0 9 16 128 1 1", "the stages"},
                                                                      {"any 0 0 0 9 16 128 4 3", "the slices"}}) {
    EXPECT_THAT(describe(check_with_tilings("awq.matmul.wgmma", line).findings),
                testing::AllOf(HasSubstr(cause), HasSubstr(line)));
  }
}

TEST(Tuner, WritesNoLineForAWrongKernel) {
  const ScratchFolder scratch;
  const Installation copy{scratch / "bin" / "tune_wgmma"};
  std::filesystem::create_directories(copy.program.parent_path());
  std::filesystem::create_directories(copy.libraries());
  std::filesystem::copy_file(built_program("tune_wgmma"), copy.program);
  std::filesystem::create_symlink(built_installation().simulator().parent_path(), copy.simulator().parent_path());
  std::filesystem::create_symlink(built_for_tests("idle_wgmma.so"), copy.libraries() / "hopper_kernels.so");

  const Transcribed run = run_and_transcribe({.arguments = {copy.program, scratch / "table.txt", "600", "int4"},
                                              .environment = {{"QUANTCHECK_DEVICE", "sim"}}});
  EXPECT_EQ(run.ending.code, 1) << run.text;
  EXPECT_THAT(run.text, HasSubstr("with the tiling 8 128 3 1"));
  EXPECT_FALSE(std::filesystem::exists(scratch / "table.txt"));
}

Measurement timed_row(const std::string& kernel, DeviceKind device, Index m, std::map<std::string, double> figures) {
  figures.insert({{"seconds", 1}, {"spread", 0}, {"samples", 3}});
  return {{fmt::format("{}/{}", kernel, m),
           kernel,
           "gptq.matmul",
           device,
           "A made-up card",
           "cold",
           {m, 8192, 8192},
           figures},
          {Document::object()}};
}

TEST(Summary, HasOnlyWhatAGpuMeasured) {
  const ScratchFolder scratch;
  write_json(scratch / "run.json",
             results_document(Document::object(),
                              {timed_row("gptq.matmul.wgmma", DeviceKind::kGpu, 1, {{"speedup", 7}, {"held", 1}}),
                               timed_row("gptq.matmul.wgmma", DeviceKind::kGpu, 64, {{"speedup", 8}}),
                               timed_row("gptq.matmul.wgmma", DeviceKind::kCpu, 16, {{"speedup", 9}}),
                               timed_row("their|kernel", DeviceKind::kGpu, 1, {{"seconds", 2}})}));
  const std::string table = run_and_transcribe({{built_program("summarise_run"), scratch / "run.json"}}).text;
  EXPECT_THAT(table, HasSubstr("| 3.3x | 7.00x; Not measured on a GPU |"));
  EXPECT_THAT(table, HasSubstr("8.00x (stream not held)"));
  EXPECT_THAT(table, HasSubstr("| `their kernel` | Ahead | 2.00x |"));
}

TEST(Summary, HasTheRowsOfTheManual) {
  std::istringstream lines(run_and_transcribe({{built_program("summarise_run")}}).text);
  const std::string manual = read_file(QUANTCHECK_SOURCE_DIR "/docs/performance.md");
  int rows = 0;
  for (std::string line; std::getline(lines, line); ++rows) {
    // Without its figure. A run with a peer has other rows for it.
    if (line.find("Ahead") == std::string::npos) {
      EXPECT_THAT(manual, HasSubstr(line.substr(0, line.rfind(" | "))));
    }
  }
  EXPECT_GT(rows, 2);
}

}  // namespace
}  // namespace quantcheck::bench
