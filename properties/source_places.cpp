#include "properties/source_places.hpp"

#include <fmt/format.h>

#include <charconv>
#include <filesystem>
#include <fstream>

namespace quantcheck {
namespace {

using SourcePair = std::pair<std::string, std::string>;

std::vector<SourcePair> pairs_of(const Finding& finding) {
  std::vector<SourcePair> pairs{{finding.source, finding.other_source}};
  pairs.insert(pairs.end(), finding.more_sources.begin(), finding.more_sources.end());
  return pairs;
}

// Through whichever calls they were reached.
bool are_neighbours(const std::string& one, const std::string& other) {
  constexpr int kMostLinesApart = 2;
  const std::vector<SourcePlace> a = places_in(one);
  const std::vector<SourcePlace> b = places_in(other);
  return !a.empty() && !b.empty() && a[0].file == b[0].file && std::abs(a[0].line - b[0].line) <= kMostLinesApart;
}

// They have an access in common; or both of their accesses are next to each other, so that one barrier would mend both.
bool share_a_cause(const SourcePair& a, const SourcePair& b) {
  if (a.second.empty() || b.second.empty()) return false;
  if (a.first == b.first || a.first == b.second || a.second == b.first || a.second == b.second) return true;
  return (are_neighbours(a.first, b.first) && are_neighbours(a.second, b.second)) ||
         (are_neighbours(a.first, b.second) && are_neighbours(a.second, b.first));
}

bool share_a_cause(const Finding& a, const Finding& b) {
  if (a.kind != b.kind || a.severity != b.severity) return false;
  for (const SourcePair& one : pairs_of(a)) {
    if (std::ranges::any_of(pairs_of(b), [&](const SourcePair& other) { return share_a_cause(one, other); }))
      return true;
  }
  return false;
}

}  // namespace

std::string SourcePlace::full() const { return fmt::format("{}:{}", file, line); }

std::string SourcePlace::brief() const {
  return fmt::format("{}:{}", std::filesystem::path(file).filename().string(), line);
}

std::string SourcePlace::read_line() const {
  constexpr std::size_t kMostShown = 160;
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(file, unreadable)) return {};
  std::ifstream stream(file);
  std::string text;
  for (int number = 0; number < line; ++number) {
    if (!std::getline(stream, text)) return {};
  }
  std::ranges::replace_if(text, [](unsigned char c) { return std::iscntrl(c) != 0; }, ' ');
  text.erase(0, text.find_first_not_of(' '));
  text.erase(text.find_last_not_of(' ') + 1);
  return text.size() > kMostShown ? text.substr(0, kMostShown) + "..." : text;
}

std::vector<SourcePlace> places_in(const std::string& source) {
  constexpr std::string_view kInlined = " (inlined at ";
  std::vector<std::string> parts{source};
  if (const std::size_t split = source.find(kInlined); split != std::string::npos) {
    const std::size_t outer = split + kInlined.size();
    parts = {source.substr(0, split), source.substr(outer, source.size() - outer - 1)};
  }
  std::vector<SourcePlace> places;
  for (const std::string& part : parts) {
    const std::size_t colon = part.rfind(':');
    if (colon == std::string::npos) continue;
    SourcePlace& place = places.emplace_back(SourcePlace{part.substr(0, colon)});
    std::from_chars(part.data() + colon + 1, part.data() + part.size(), place.line);
  }
  return places;
}

std::vector<SourcePlace> places_of(const Finding& finding) {
  std::vector<SourcePlace> all;
  for (const auto& [one, other] : pairs_of(finding)) {
    for (const std::string& source : {one, other}) {
      for (const SourcePlace& place : places_in(source)) {
        if (std::ranges::count(all, place) == 0) all.push_back(place);
      }
    }
  }
  return all;
}

std::string with_short_paths(std::string text, const std::vector<SourcePlace>& places) {
  for (const SourcePlace& place : places) {
    const std::size_t folder_size = place.full().size() - place.brief().size();
    if (folder_size == 0) continue;
    for (std::size_t at = text.find(place.full()); at != std::string::npos; at = text.find(place.full(), at))
      text.erase(at, folder_size);
  }
  return text;
}

bool is_same_finding(const Finding& a, const Finding& b) {
  const bool has_place = !a.source.empty() || a.kernel == b.kernel;
  return a.kind == b.kind && has_place &&
         std::minmax(a.source, a.other_source) == std::minmax(b.source, b.other_source);
}

void add_new_findings(std::vector<Finding>& known, const std::vector<Finding>& more) {
  for (const Finding& finding : more) {
    if (std::ranges::none_of(known, [&](const Finding& other) { return is_same_finding(finding, other); }))
      known.push_back(finding);
  }
}

std::vector<Finding> merge_by_cause(const std::vector<Finding>& findings) {
  std::vector<Finding> merged = findings;
  for (std::size_t i = 0; i < merged.size(); ++i) {
    // Each merge brings new places, so the search starts again.
    for (std::size_t j = i + 1; j < merged.size(); ++j) {
      if (!share_a_cause(merged[i], merged[j])) continue;
      std::ranges::copy(pairs_of(merged[j]), std::back_inserter(merged[i].more_sources));
      merged.erase(merged.begin() + static_cast<std::ptrdiff_t>(j));
      j = i;
    }
  }
  return merged;
}

}  // namespace quantcheck
