// Runs one case on a subject, and judges it.
#pragma once

#include "properties/kernel_report.hpp"

namespace quantcheck {

struct CaseOptions {
  bool bare = false;  // See Job::bare.
  Suppressions suppressions;
  std::uint64_t most_instructions = 0;  // For the whole run of a large case; see Job.
};

// What is known of a case besides its verdict.
struct CaseResult {
  TensorMap outputs;  // Of its first run, if it is of ordinary size.
  // Of a large case; as in Outcome.
  double whole_instructions = 0;
  bool falls_short = false;
  bool is_too_large = false;
  bool has_results = false;     // Some of its outputs were judged.
  bool has_own_memory = false;  // As in Outcome.
};

// Adds the case's verdict to the report.
CaseResult check_case(Subject& subject, const Case& checked, KernelReport& report, const CaseOptions& options = {});

// Adds a finding if no case was judged: a skip is not a pass.
void require_some_case(KernelReport& report);

// Such as "my.so, kernel 'fast'", for errors in what it declares.
// Whether the case has the kernel's contract and format.
bool is_for(const Case& stored, const KernelInfo& kernel);
std::string kernel_place(const KernelInfo& kernel);
Acceptance rules_of(const KernelInfo& kernel, const Contract& contract);

// Those that mean something: after a data fault, only the status does.
std::map<std::string, std::string> digest_outputs(const TensorMap& outputs);

}  // namespace quantcheck
