// Hazards that a user has accepted, each with a reason (docs/faults.md). A line of their file is:
//
//   shared_race kernel.cu:431  # The copy takes longer than the read.
#pragma once

#include <filesystem>

#include "device/finding.hpp"

namespace quantcheck {

struct Suppression {
  FindingKind kind;
  std::string place;  // The end of a path and a line, or a function's name.
  std::string reason;

  [[nodiscard]] std::string describe() const { return name_of(kind) + " " + place; }
};

using Suppressions = std::vector<Suppression>;

struct SuppressedFinding {
  Finding finding;
  Suppression entry;
};

// Throws an InputError that names the file, the line and the cause.
Suppressions load_suppressions(const std::filesystem::path& path);

// Null if none matches. Either access of a race may be at the entry's place.
const Suppression* find_suppression(const Suppressions& entries, const Finding& finding);
bool matches(const Suppression& entry, const Finding& finding);

// Each as its kind and its place.
std::vector<std::string> unmatched_entries(const Suppressions& entries,
                                           const std::vector<SuppressedFinding>& suppressed);
std::string describe_unmatched(const std::string& entry);

// The fewest lines that would accept all its races. None if it cannot be suppressed.
std::vector<std::string> entries_to_paste(const Finding& finding);

}  // namespace quantcheck
