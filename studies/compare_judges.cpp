// Shows correct and faulty CUDA kernels (faults/study) to QuantCheck and to three fixed tolerances, and prints how
// often each is wrong about them, as a Markdown table. It exits with 1 if QuantCheck ever is.
#include <fmt/format.h>

#include "device/runner/runner.hpp"
#include "properties/checker.hpp"
#include "properties/contracts/gptq.hpp"
#include "properties/products/judge.hpp"
#include "reference/algorithm/gptq_quantize.hpp"

namespace quantcheck {
namespace {

constexpr int kSeeds = 3;
constexpr std::array<Index, 3> kChannelCounts{128, 1024, 4096};

struct Tolerance {
  const char* name;
  bool (*accepts)(const Eigen::ArrayXXd& y, const Eigen::ArrayXXd& reference);
};

constexpr std::array kTolerances{Tolerance{"vLLM: mean relative error 0.04",
                                           [](const auto& y, const auto& reference) {
                                             return (y - reference).abs().mean() / reference.abs().mean() < 0.04;
                                           }},
                                 Tolerance{"llama.cpp: NMSE 5e-4",
                                           [](const auto& y, const auto& reference) {
                                             return (y - reference).square().sum() / reference.square().sum() <= 5e-4;
                                           }},
                                 Tolerance{"allclose: 1e-2", [](const auto& y, const auto& reference) {
                                             return ((y - reference).abs() <= 1e-2 + 1e-2 * reference.abs()).all();
                                           }}};

// The test that those projects run: normal activations and weights, against the product of the rounded weights.
struct DenseTest {
  Problem problem;
  Doubles reference;
};

DenseTest make_dense_test(const std::string& dtype, Index channels, int seed) {
  constexpr Index kRows = 8;
  constexpr Index kColumns = 64;
  const Index group_size = std::min<Index>(128, channels / 2);
  Random random(seed);
  const auto normal = [&](Index, Index) { return random.normal(); };
  ScaledMatrix layer = gptq::quantize_rtn(tabulate<float>(channels, kColumns, normal), {4, group_size, false}).layer;
  layer.scales = layer.scales.unaryExpr(&round_to_half);
  const Tensor x = to_tensor(float_dtype(dtype), tabulate<float>(kRows, channels, normal));

  const Contract& contract = find_contract("gptq.matmul");
  const Acceptance rules("bits=4 zero_reader=v2 act_order=0 swiglu=0 strided=0 bias_dtype=none batch=1",
                         contract.scalar_names());
  const Scalars shape{{"m", kRows},     {"k", channels},   {"n", kColumns},      {"group_size", group_size},
                      {"dtype", dtype}, {"rows", "given"}, {"parallel", "none"}, {"keep_shape", 1}};
  Problem problem{draw_recipes(contract, rules, Level::kQuick, 1, shape).at(0).choices,
                  tensors_of(gptq::pack(layer, ZeroWriter::kV2))};
  problem.inputs["x"] = x.reshaped({1, kRows, channels});
  const Product product{plain_activations(to_matrix<double>(x)),
                        {{layer, Doubles::Zero(1, kColumns)}},
                        Arithmetic("weights=rounded", x.dtype())};
  return {problem, product.result()};
}

struct Tally {
  int wrong = 0;
  int runs = 0;

  void add(bool is_wrong) { *this = {wrong + (is_wrong ? 1 : 0), runs + 1}; }
  [[nodiscard]] std::string describe() const {
    return fmt::format("{:.0f}% ({} of {})", 100.0 * wrong / runs, wrong, runs);
  }
};

class Comparison {
 public:
  Comparison() {
    for (const char* dtype : {"f16", "bf16"}) {
      for (int seed = 1; seed <= kSeeds; ++seed) {
        for (const Index channels : kChannelCounts) tests_[dtype].push_back(make_dense_test(dtype, channels, seed));
      }
    }
  }

  // The name is study.<variant>.<type>.<fault>, and a variant's correct form must come before its faulty ones.
  void judge(Subject& subject) {
    const std::filesystem::path name = subject.info().name;
    const std::string fault = name.extension().string().substr(1);
    const bool correct = fault == "correct";
    const auto count = [&](std::size_t judge, bool accepted) {
      rows_[correct ? "**False alarms**" : "Missed: " + fault][judge].add(accepted != correct);
      if (!correct) rows_["~**All misses**"][judge].add(accepted);
    };
    std::vector<Tensor>& right_outputs = right_outputs_[name.stem()];
    const std::vector<DenseTest>& tests = tests_.at(name.stem().extension().string().substr(1));
    for (std::size_t i = 0; i < tests.size(); ++i) {
      const Outcome outcome = subject.run(find_contract("gptq.matmul").make_job(tests[i].problem, 1));
      require(!outcome.runs.empty(), "{} did not run", name.string());
      const Tensor& y = outcome.runs.front().at("y");
      if (correct) right_outputs.push_back(y);
      // Where a fault changes no bit, a tolerance cannot be blamed. Undeclared atomics are the same code as declared
      // ones.
      if (!correct && fault != "undeclared_atomics" && y == right_outputs.at(i)) continue;
      for (std::size_t t = 0; t < kTolerances.size(); ++t)
        count(t, kTolerances.at(t).accepts(to_matrix<double>(y).array(), tests[i].reference.array()));
    }
    for (std::uint64_t seed = 1; seed <= kSeeds; ++seed) {
      const KernelReport report = check_kernel(subject, {.seed = seed, .shrink = false, .large_cases = false});
      const bool is_right = report.status() == (correct ? Status::kPassed : Status::kFault);
      count(kTolerances.size(), is_right == correct);
      if (!is_right)
        fmt::print(stderr, "{}, seed {}: {}\n", name.string(), seed,
                   report.findings.empty() ? "passed" : report.findings.front().message);
      ours_was_wrong = ours_was_wrong || !is_right;
    }
  }

  void print() const {
    fmt::print("| | {} | {} | {} | `quantcheck check` |\n|---|---|---|---|---|\n", kTolerances[0].name,
               kTolerances[1].name, kTolerances[2].name);
    for (const auto& [label, tallies] : rows_) {
      fmt::print("| {} |", label.substr(label.starts_with('~') ? 1 : 0));
      for (const Tally& tally : tallies) fmt::print(" {} |", tally.describe());
      fmt::print("\n");
    }
  }

  bool ours_was_wrong = false;

 private:
  std::map<std::string, std::vector<DenseTest>> tests_;
  std::map<std::string, std::vector<Tensor>> right_outputs_;
  std::map<std::string, std::array<Tally, kTolerances.size() + 1>> rows_;  // A leading ~ sorts a row last.
};

int compare_judges() {
  const std::filesystem::path programs = Installation::of_this_process().program.parent_path();
  const Runner runner({{programs / "quantcheck"}, kAutoDevice, {programs / "../tests/product_study.so"}});
  Comparison comparison;
  for (const bool correct : {true, false}) {
    for (const auto& subject : runner.subjects()) {
      const std::string& name = subject->info().name;
      if (name.starts_with("study.") && name.ends_with(".correct") == correct) comparison.judge(*subject);
    }
  }
  fmt::print("Device: {}\n\n", name_of(runner.device()));
  comparison.print();
  return comparison.ours_was_wrong ? 1 : 0;
}

}  // namespace
}  // namespace quantcheck

int main() {
  try {
    return quantcheck::compare_judges();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "compare_judges: %s\n", error.what());
    return 2;
  }
}
