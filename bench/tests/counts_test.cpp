// The built-in kernels' counts on the simulator. The tests of their contracts check the kernels themselves.
#include <regex>

#include "bench/comparison.hpp"
#include "bench/suite.hpp"
#include "bench/workload.hpp"
#include "device/compiler/toolkit.hpp"
#include "device/runner/testing.hpp"
#include "io/files.hpp"
#include "reference/formats/gguf/blocks.hpp"

namespace quantcheck::bench {
namespace {

using Settings = std::map<std::string, std::string>;

Runner& simulating_runner() {
  static Runner runner({built_installation(), DeviceKind::kSim, built_installation().builtin_kernels()});
  return runner;
}

std::vector<Subject*> simulated_kernels(const std::function<bool(const KernelInfo&)>& is_wanted) {
  std::vector<Subject*> subjects;
  for (const auto& subject : simulating_runner().subjects()) {
    if (subject->info().device == DeviceKind::kSim && is_wanted(subject->info())) subjects.push_back(subject.get());
  }
  return subjects;
}

SuiteResults count_kernels(const std::vector<Subject*>& subjects, const std::vector<Size>& sizes,
                           const Settings& settings, const std::string& ptxas) {
  SuiteResults results = run_suite(simulating_runner(), subjects,
                                   {.sizes = {sizes}, .settings = settings, .ptxas = ptxas, .checks_first = false});
  EXPECT_EQ(results.status(), Status::kPassed);
  EXPECT_EQ(results.rows().size(), subjects.size() * sizes.size());
  return results;
}

SuiteResults count_products(const std::vector<std::string>& names, const std::vector<Size>& sizes,
                            const Settings& settings) {
  const auto is_named = [&](const KernelInfo& kernel) {
    return std::ranges::any_of(names, [&](const std::string& name) { return kernel.name.ends_with(name); });
  };
  SuiteResults results =
      count_kernels(simulated_kernels(is_named), sizes, settings, find_toolkit(built_installation()).ptxas());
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

TEST(Counts, HoppersProductsTakeOneLaunchForFewRows) {
  const auto is_for_hopper = [](const KernelInfo& kernel) { return kernel.name.ends_with(".wgmma"); };
  const std::vector<Subject*> all = simulated_kernels(is_for_hopper);
  ASSERT_FALSE(all.empty());
  const auto expect_targets = [](const SuiteResults& results, int launches) {
    for (const Row& row : results.rows()) {
      SCOPED_TRACE(row.name);
      EXPECT_EQ(row["launches"], launches);
      EXPECT_LE(row["bytes_over_minimum"], 1.05);
      EXPECT_GE(row["sector_efficiency"], 0.95);
      EXPECT_EQ(row["bank_conflicts"], 0);
    }
  };
  const std::string ptxas = find_toolkit(built_installation()).ptxas();
  const std::vector<Size> sizes{{1, 2048, 256}, {16, 2048, 256}};
  expect_targets(count_kernels(all, sizes, {}, ptxas), 1);
  const std::vector<Subject*> gptq{&subject_named(simulating_runner(), "gptq.matmul.wgmma")};
  expect_targets(count_kernels(gptq, sizes, {{"act_order", "1"}}, ptxas), 2);
}

TEST(Counts, TheExpansionForCublasMeetsTheProductsTargets) {
  count_products({"gptq.matmul.cublas"}, {{1, 2048, 128}}, {});
  count_products({"gptq.matmul.cublas"}, {{1, 2048, 128}}, {{"bits", "3"}, {"act_order", "1"}, {"dtype", "bf16"}});
}

// A new contract is found by the verb in its name.
bool dequantizes_or_repacks(const KernelInfo& kernel) {
  static const std::regex kVerbs(R"(\.(dequantize|reconstruct|(re|un)?pack|to_|from_|sort|shuffle|(un)?swizzle))");
  return std::regex_search(kernel.contract, kVerbs);
}

bool has_choices(const KernelInfo& kernel, const Settings& settings) {
  const std::vector<Axis> axes = settable_axes(contract_of(kernel));
  return std::ranges::all_of(settings, [&](const auto& setting) {
    const auto axis = std::ranges::find(axes, setting.first, &Axis::name);
    const auto is_set = [&](const Scalar& value) { return quantcheck::describe(value) == setting.second; };
    return axis != axes.end() && std::ranges::any_of(axis->values, is_set);
  });
}

void expect_inputs_read_once(const std::vector<Subject*>& subjects, const Size& size, const Settings& settings) {
  // Assembling so many functions would take most of the time, and what they read does not depend on it.
  const ScratchFolder scratch;
  const std::filesystem::path ptxas = scratch / "ptxas";
  write_file_atomically(ptxas, "#!/bin/sh\necho 'A stand-in, V0: Used 0 registers, 0 bytes spill stores'\n");
  std::filesystem::permissions(ptxas, std::filesystem::perms::owner_all);

  ASSERT_FALSE(subjects.empty()) << testing::PrintToString(settings);
  for (const Row& row : count_kernels(subjects, {size}, settings, ptxas).rows()) {
    SCOPED_TRACE(row.name + " " + testing::PrintToString(settings));
    EXPECT_LE(row["bytes_over_minimum"], 1.25);
    EXPECT_GE(row["sector_efficiency"], 0.9);
  }
}

TEST(Counts, EveryDequantizerAndRepackerReadsItsInputsAboutOnce) {
  // After the usual choices come those that waste most easily: few bits beside the scales and the row order, codes that
  // cross words, wide codes, and small groups. Each goes to all kernels that have it.
  const std::vector<Settings> kinds{{},
                                    {{"bits", "2"}},
                                    {{"bits", "3"}},
                                    {{"bits", "8"}, {"group_size", "-1"}},
                                    {{"group_size", "32"}},
                                    {{"version", "2"}},
                                    {{"has_zeros", "1"}},
                                    {{"scale_layout", "128x4"}}};
  for (const Settings& settings : kinds) {
    const std::vector<Subject*> subjects = simulated_kernels(
        [&](const KernelInfo& kernel) { return dequantizes_or_repacks(kernel) && has_choices(kernel, settings); });
    expect_inputs_read_once(subjects, {1, 1024, 256}, settings);
  }
}

// K is that of Llama 3 70B's tallest layer, whose columns do not fit shared memory.
TEST(Counts, ARowOrderCostsLittleInATallNarrowLayer) {
  const std::vector<std::pair<std::string, Settings>> kinds{{"exllama.sort.cuda", {}},
                                                            {"marlin.repack.cuda", {{"bits", "4"}}},
                                                            {"marlin.repack.cuda", {{"bits", "8"}}},
                                                            {"gptq.dequantize.cuda", {{"bits", "4"}}},
                                                            {"gptq.dequantize.cuda", {{"bits", "8"}}}};
  for (auto [name, settings] : kinds) {
    settings.insert({{"act_order", "1"}, {"group_size", "32"}});
    expect_inputs_read_once({&subject_named(simulating_runner(), name)}, {1, 28672, 64}, settings);
  }
}

}  // namespace
}  // namespace quantcheck::bench
