// Verdicts and contracts as JSON (docs/commands.md), and failing cases as files.
#pragma once

#include <nlohmann/json.hpp>

#include "properties/checker.hpp"

namespace quantcheck {

constexpr int kReportVersion = 1;

const char* verdict_of(Status status);  // "pass", "fail" or "unchecked".
nlohmann::ordered_json finding_to_json(const Finding& finding);
// An object with the lists "findings", and "warnings" and "suppressed" if there are any.
nlohmann::ordered_json findings_to_json(const KernelReport& report);
nlohmann::ordered_json contract_to_json(const Contract& contract);

// What became of a failing case. A verdict stands even if its case cannot be written.
struct SavedFailure {
  std::string file;
  std::string replay;  // What reruns it.
  std::string error;   // Why there is no file.
};

// Names the file by its content, so that it never replaces another failure. Leaves `replay` to the caller.
SavedFailure save_failure(const KernelReport& report, const Provenance& provenance,
                          const std::filesystem::path& folder);

// An item of a report's "kernels".
nlohmann::ordered_json verdict_to_json(const KernelReport& report, const SavedFailure& saved);

}  // namespace quantcheck
