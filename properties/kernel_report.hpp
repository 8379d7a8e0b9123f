// All that a check has found out about one kernel.
#pragma once

#include <set>

#include "properties/case_file.hpp"
#include "properties/diagnosis/diagnosis.hpp"
#include "properties/suppressions.hpp"

namespace quantcheck {

// A generated case, as a report keeps it for a later run to repeat.
struct JudgedCase {
  Scalars choices;  // Recipe::written()
  std::uint64_t seed = 0;
  std::map<std::string, std::string> digests;  // Of a deterministic kernel's outputs.

  [[nodiscard]] std::string id() const;  // A digest of the choices and the seed.
};

// Follows the name of a quantized layer that a kernel was given as it is stored.
constexpr const char* kOwnCodesMark = " (its own codes)";

// How far the large cases went.
struct Reach {
  int surveyed_shapes = 0;
  int whole_cases = 0;
  int sampled_cases = 0;
  Scalars largest_whole;  // For each size.
  Scalars largest;
  bool lacks_far_offsets = false;  // The kernel accepts a tensor of more than 2^31 elements, and got none.
};

// Of the functions that were launched, by name.
using Coverage = std::map<std::string, FunctionCoverage>;

struct KernelReport {
  KernelInfo kernel;
  int cases = 0;  // That were judged.
  int cases_out_of_time = 0;
  int simulated_cases = 0;              // Besides those, where the device is a GPU.
  std::map<std::string, int> refusals;  // By reason.
  std::vector<std::string> model_layers;
  Certainty certainty;
  Traits traits;
  Reach reach;
  std::set<std::string> narrowed;  // What its declaration keeps out of the data.
  Coverage coverage;
  bool has_all_cases = false;  // So that the coverage means something.

  std::vector<Finding> findings;  // These decide the verdict.
  std::vector<Finding> warnings;
  std::vector<SuppressedFinding> suppressed;
  std::optional<Case> failure;
  std::optional<Witness> witness;  // Of a wrong result: the call that gave it.
  Diagnosis diagnosis;

  std::vector<JudgedCase> judged;
  std::vector<std::pair<std::string, std::string>> changed_outputs;  // Since a baseline: a case, and a tensor.

  [[nodiscard]] Status status() const { return status_of(findings); }
  // Adds the other's counts, coverage, warnings and suppressed findings, but not its findings or its failure.
  void add_observations(const KernelReport& other);
  void add_coverage(const FunctionCoverage& function);
  // To a GPU's report, adds what only the simulator can tell, and its failure if it has one.
  void add_simulated(KernelReport simulated);
};

// For a kernel that no case could be given to.
KernelReport report_without_cases(KernelInfo kernel, Finding reason);

// Moves warnings and suppressed hazards to the report, and leaves the findings that decide the verdict.
void set_aside_accepted(std::vector<Finding>& findings, const Suppressions& suppressions, KernelReport& report);

// Of the PTX blocks in the functions that it launched. NaN if there were none, or if it did not get all its cases.
double covered_share(const KernelReport& report);
std::set<std::string> missed_lines(const KernelReport& report);

std::string checksum(std::span<const std::byte> bytes);  // CRC-32, in hexadecimal.

}  // namespace quantcheck
