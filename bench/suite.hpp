// A whole run: checks each kernel, arranges the benchmark groups, and puts each row beside its baselines.
#pragma once

#include "bench/benchmark_group.hpp"
#include "device/runner/runner.hpp"
#include "properties/kernel_report.hpp"

namespace quantcheck::bench {

enum class Suite : std::uint8_t {
  kKernels,
  kReferences,  // Of the kernels' contracts.
  kSimulator,   // The host's time for simulating the kernels.
};

struct SuiteOptions {
  Suite suite = Suite::kKernels;
  SizeRequest sizes;
  std::map<std::string, std::string> settings;
  GroupOptions group;
  std::uint64_t seed = 1;
  std::string ptxas;
  Suppressions suppressions;
  bool checks_first = true;  // Only a test may leave that to another test. The measured sizes are always judged.
  int jobs = 1;              // For that check.
  std::function<void(const std::string& activity)> on_progress = [](const std::string&) {};
  std::function<void(const Row& row)> on_row = [](const Row&) {};
};

// A kernel that takes part in the run, and all that was found about it apart from its rows.
struct SuiteKernel {
  Subject* subject;
  std::string label;     // Its name, after its plug-in's if two have the same.
  bool is_peer = false;  // It is from the baselines, and the others of its contract are compared with it.
  std::vector<Finding> findings;
  std::map<std::string, std::string> refusals;  // By size.
  std::vector<Finding> warnings;
  std::vector<SuppressedFinding> suppressed;
};

struct SuiteResults {
  Document context = Document::object();
  std::vector<Measurement> measurements;  // None of a kernel with a fault.
  std::vector<SuiteKernel> kernels;

  [[nodiscard]] std::vector<Row> rows() const;
  [[nodiscard]] Status status() const;
};

// The runner must also have loaded the baselines.
SuiteResults run_suite(Runner& runner, const std::vector<Subject*>& subjects, const SuiteOptions& options);

}  // namespace quantcheck::bench
