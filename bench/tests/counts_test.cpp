// The built-in products' counts on the simulator. The tests of their contracts check the kernels themselves.
#include "bench/comparison.hpp"
#include "bench/suite.hpp"
#include "device/compiler/toolkit.hpp"
#include "device/runner/testing.hpp"
#include "io/files.hpp"
#include "reference/formats/gguf/blocks.hpp"

namespace quantcheck::bench {
namespace {

using Settings = std::map<std::string, std::string>;

SuiteResults count_products(const std::vector<std::string>& names, const std::vector<Size>& sizes,
                            const Settings& settings) {
  static Runner runner({built_installation(), DeviceKind::kSim, built_installation().builtin_kernels()});
  std::vector<Subject*> subjects;
  for (const auto& subject : runner.subjects()) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return subject->info().name.ends_with(name); }))
      subjects.push_back(subject.get());
  }
  SuiteResults results = run_suite(runner, subjects,
                                   {.sizes = {sizes},
                                    .settings = settings,
                                    .ptxas = find_toolkit(built_installation()).ptxas(),
                                    .checks_first = false});
  EXPECT_EQ(results.status(), Status::kPassed);
  EXPECT_EQ(results.rows().size(), subjects.size() * sizes.size());
  for (const Row& row : results.rows()) {
    SCOPED_TRACE(row.name + " " + testing::PrintToString(settings));
    EXPECT_TRUE(row.size.m > 16 || row["bytes_over_minimum"] <= 1.05) << row["bytes_over_minimum"];
    EXPECT_GE(row["sector_efficiency"], 0.95);
    EXPECT_EQ(row["bank_conflicts"], 0);
    EXPECT_EQ(row["spill_bytes"], 0);
  }
  return results;
}

// `ci/counts` replaces the baseline.
TEST(Counts, TheBuiltInProductsKeepTheCommittedOnes) {
  const std::string baseline = QUANTCHECK_SOURCE_DIR "/bench/counts.json";
  const SuiteResults results =
      count_products({".matmul.mma", "awq.matmul.exllama"}, {{1, 2048, 512}, {16, 2048, 512}, {64, 2048, 512}}, {});
  if (results.context["ptxas"] != read_json(baseline)["context"]["ptxas"])
    GTEST_SKIP() << "the baseline is another CUDA release's";
  const std::vector<Difference> differences = compare_rows(read_run(baseline).rows, results.rows(), 0);
  EXPECT_EQ(differences.size(), results.rows().size());
  EXPECT_TRUE(std::ranges::all_of(differences, [](const Difference& each) { return each.change == Change::kSame; }))
      << markdown_table(differences);
}

TEST(Counts, EveryKindOfNarrowOperandMeetsTheTargets) {
  std::vector<std::pair<std::string, Settings>> kinds{
      {"fp8", {{"weight_scaling", "block"}}},
      {"fp8", {{"weight_scaling", "channel"}, {"x_scaling", "token"}, {"weight_dtype", "e5m2"}}},
      {"fp8", {{"weight_scaling", "block"}, {"x_dtype", "bf16"}}},
      {"w8a8", {{"weight_scaling", "channel"}, {"x_scaling", "token"}, {"has_zero_point", "1"}}},
      {"mxfp4", {{"x_dtype", "e2m1"}, {"scale_layout", "128x4"}}},
      {"nvfp4", {{"x_dtype", "e2m1"}, {"scale_layout", "128x4"}}}};
  for (const gguf::BlockType& type : gguf::weight_types())
    kinds.push_back(
        {"gguf", {{"weight_type", std::string(type.name)}, {"x_dtype", kinds.size() % 2 == 0 ? "q8_1" : "f16"}}});
  for (const auto& [family, settings] : kinds)
    count_products({family + ".matmul.mma"}, {{1, 2048, 128}, {16, 2048, 128}}, settings);
}

}  // namespace
}  // namespace quantcheck::bench
