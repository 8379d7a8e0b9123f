// One fault, one warning, or one reason why something could not be checked.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "device/finding_kind.hpp"

namespace quantcheck {

// The values are the program's exit statuses.
enum class Status : std::uint8_t { kPassed = 0, kFault = 1, kBadInput = 2, kUnchecked = 3 };

// Bad input outranks a fault, and a fault outranks something unchecked.
constexpr Status worse(Status a, Status b) {
  constexpr std::array kRank{0, 2, 3, 1};
  return kRank[static_cast<int>(a)] >= kRank[static_cast<int>(b)] ? a : b;
}

struct Finding {
  FindingKind kind = FindingKind::kUnknown;
  std::string message;
  Status severity = Status::kFault;  // kPassed for a warning.
  // From the simulator, where they apply.
  std::string kernel;
  std::string source;
  std::array<int, 3> block{-1, -1, -1};
  std::array<int, 3> thread{-1, -1, -1};
  std::uint64_t address = 0;
  std::string other_source;  // Of the earlier access in a race, or of the read that gave an undefined value.
  bool ended_launch = false;
  // The two sources of each further finding that has the same cause.
  std::vector<std::pair<std::string, std::string>> more_sources;

  [[nodiscard]] bool is_warning() const { return severity == Status::kPassed; }
};

// The simulator names its kinds in words. One that is not known here keeps its name in the message, and is no pass.
inline void set_kind_by_name(Finding& finding, std::string_view name) {
  finding.kind = find_finding_kind(name).value_or(FindingKind::kUnknown);
  if (name == name_of(finding.kind)) return;
  finding.message = std::string(name) + ": " + finding.message;
  finding.severity = worse(finding.severity, Status::kUnchecked);
}

inline bool is_hazard(const Finding& finding) {
  return !finding.ended_launch && std::ranges::count(kHazards, finding.kind) != 0;
}

inline Status status_of(const std::vector<Finding>& findings) {
  Status status = Status::kPassed;
  for (const Finding& finding : findings) status = worse(status, finding.severity);
  return status;
}

inline bool has_kind(const std::vector<Finding>& findings, FindingKind kind) {
  return std::ranges::count(findings, kind, &Finding::kind) != 0;
}

}  // namespace quantcheck
