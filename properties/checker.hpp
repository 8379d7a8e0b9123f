// Holds a subject to its contract.
#pragma once

#include "properties/case_file.hpp"
#include "properties/model_layers.hpp"
#include "properties/recipes.hpp"

namespace quantcheck {

struct CheckOptions {
  Level level = Level::kQuick;
  std::uint64_t seed = 1;
  std::vector<ModelLayer> model_layers;  // Each adds a case to the generated ones.
  bool shrink = true;
  Scalars fixed;  // Values for axes that would otherwise vary.
  std::function<void(std::size_t done, std::size_t total)> on_progress;
};

struct KernelReport {
  KernelInfo kernel;
  int cases = 0;                        // That were judged.
  std::map<std::string, int> refusals;  // By reason.
  std::vector<std::string> model_layers;
  Certainty certainty;
  Traits traits;
  std::vector<FunctionCoverage> coverage;
  std::vector<Finding> findings;  // Of the one case that ended the check.
  std::optional<Case> failure;

  [[nodiscard]] Status status() const;
};

// Adds the case's verdict to the report, and returns the first run's outputs if there are any.
TensorMap check_case(Subject& subject, const Case& checked, KernelReport& report);
// Adds a finding if no case was judged: a skip is not a pass.
void require_some_case(KernelReport& report);

// Of the PTX blocks in the functions that it launched. NaN if there were none.
double covered_share(const std::vector<FunctionCoverage>& coverage);

// Stops at the first failure, and shrinks it. Throws an InputError if the kernel's declarations make no sense.
KernelReport check_kernel(Subject& subject, const CheckOptions& options);

}  // namespace quantcheck
