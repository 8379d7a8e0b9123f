// Runs one case on a subject, and judges it.
#pragma once

#include "properties/case_file.hpp"
#include "properties/diagnosis/diagnosis.hpp"

namespace quantcheck {

// A generated case, as a report keeps it for a later run to repeat.
struct JudgedCase {
  Scalars choices;
  std::uint64_t seed = 0;
  std::map<std::string, std::string> digests;  // Of a deterministic kernel's outputs.

  [[nodiscard]] std::string id() const;  // A digest of the choices and the seed.
};

// Follows the name of a quantized layer that a kernel was given as it is stored.
constexpr const char* kOwnCodesMark = " (its own codes)";

struct KernelReport {
  KernelInfo kernel;
  int cases = 0;  // That were judged.
  int cases_out_of_time = 0;
  std::map<std::string, int> refusals;  // By reason.
  std::vector<std::string> model_layers;
  Certainty certainty;
  Traits traits;
  std::vector<FunctionCoverage> coverage;
  std::vector<Finding> findings;
  std::optional<Case> failure;
  Diagnosis diagnosis;
  std::vector<JudgedCase> judged;
  std::vector<std::pair<std::string, std::string>> changed_outputs;  // Since a baseline: a case, and a tensor.

  [[nodiscard]] Status status() const;
};

// Adds the case's verdict to the report, and returns the first run's outputs if there are any. See Job::bare.
TensorMap check_case(Subject& subject, const Case& checked, KernelReport& report, bool bare = false);
// Adds a finding if no case was judged: a skip is not a pass.
void require_some_case(KernelReport& report);

// Such as "my.so, kernel 'fast'", for errors in what it declares.
std::string kernel_place(const KernelInfo& kernel);
Acceptance rules_of(const KernelInfo& kernel, const Contract& contract);
std::string checksum(std::span<const std::byte> bytes);  // CRC-32, in hexadecimal.
// Those that mean something: after a data fault, only the status does.
std::map<std::string, std::string> digest_outputs(const TensorMap& outputs);

}  // namespace quantcheck
