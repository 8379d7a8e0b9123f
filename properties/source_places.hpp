// The places in a user's source that findings name.
#pragma once

#include <string>
#include <vector>

#include "device/finding.hpp"

namespace quantcheck {

struct SourcePlace {
  std::string file;
  int line = 0;

  [[nodiscard]] std::string full() const;
  [[nodiscard]] std::string brief() const;  // With the file's name alone.
  // That line of the file without its indentation, if the file is there.
  [[nodiscard]] std::string read_line() const;
  auto operator<=>(const SourcePlace&) const = default;
};

// "a.cuh:3 (inlined at b.cu:40)" gives both, the inner one first. A line of PTX gives none.
std::vector<SourcePlace> places_in(const std::string& source);
// Of all its races, each once.
std::vector<SourcePlace> places_of(const Finding& finding);

// The text with each of those files named without its folder.
std::string with_short_paths(std::string text, const std::vector<SourcePlace>& places);

// The same kind at the same places, whichever of a race's accesses came first.
bool is_same_finding(const Finding& a, const Finding& b);
void add_new_findings(std::vector<Finding>& known, const std::vector<Finding>& more);
// Races of one kind at the same or neighbouring places have one cause, and become one finding.
std::vector<Finding> merge_by_cause(const std::vector<Finding>& findings);

}  // namespace quantcheck
