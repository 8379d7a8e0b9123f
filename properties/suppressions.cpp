#include "properties/suppressions.hpp"

#include <fmt/ranges.h>

#include <sstream>

#include "io/files.hpp"
#include "properties/source_places.hpp"
#include "reference/errors.hpp"

namespace quantcheck {
namespace {

std::string trimmed(std::string text) {
  constexpr const char* kBlanks = " \t\r";
  text.erase(0, text.find_first_not_of(kBlanks));
  text.erase(text.find_last_not_of(kBlanks) + 1);
  return text;
}

FindingKind parse_hazard(const std::string& word) {
  require(std::ranges::all_of(word, [](unsigned char c) { return std::isgraph(c) != 0; }),
          "its first word has a character that is not ASCII, such as a non-breaking space; or the file is not UTF-8");
  std::vector<std::string> names;
  for (const FindingKind hazard : kHazards) {
    if (word == name_of(hazard)) return hazard;
    names.push_back(name_of(hazard));
  }
  reject("'{}' cannot be suppressed: no wrong result or memory fault can. The kinds that can are {}", word,
         fmt::join(names, ", "));
}

Suppression parse_entry(const std::string& line) {
  const std::size_t hash = std::min(line.find('#'), line.size());
  const std::string rule = trimmed(line.substr(0, hash));
  const std::size_t blank = std::min(rule.find_first_of(" \t"), rule.size());
  const std::string kind = rule.substr(0, blank);
  Suppression entry{parse_hazard(kind), trimmed(rule.substr(blank)),
                    trimmed(line.substr(std::min(hash + 1, line.size())))};
  require(!entry.place.empty(), "it names no place; an entry looks like `{} kernel.cu:12  # The reason.`", kind);
  require(!entry.reason.empty(), "it gives no reason; write one after a #");
  return entry;
}

// Where it is, from the most particular place to the least.
std::vector<std::string> suggested_places(const Finding& race) {
  std::vector<std::string> places;
  for (const bool wants_outer : {true, false}) {
    for (const std::string& source : {race.source, race.other_source}) {
      const std::vector<SourcePlace> both = places_in(source);
      if (!both.empty()) places.push_back((wants_outer ? both.back() : both.front()).brief());
    }
  }
  if (places.empty()) places.push_back(race.kernel);
  return places;
}

}  // namespace

Suppressions load_suppressions(const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const std::string text = read_file(path);
  std::istringstream lines(text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  Suppressions entries;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    require(trimmed(line).find('\r') == std::string::npos, "{}: its lines end in a bare CR; save it with LF or CRLF",
            path.string());
    if (trimmed(line).empty() || trimmed(line).starts_with('#')) continue;
    entries.push_back(reading(fmt::format("{}, line {}", path.string(), number), [&] { return parse_entry(line); }));
  }
  return entries;
}

bool matches(const Suppression& entry, const Finding& finding) {
  if (entry.kind != finding.kind || finding.ended_launch) return false;
  return entry.place == finding.kernel || std::ranges::any_of(places_of(finding), [&](const SourcePlace& place) {
           return place.full() == entry.place || place.full().ends_with("/" + entry.place);
         });
}

const Suppression* find_suppression(const Suppressions& entries, const Finding& finding) {
  const auto found = std::ranges::find_if(entries, [&](const Suppression& entry) { return matches(entry, finding); });
  return found == entries.end() ? nullptr : &*found;
}

std::vector<std::string> unmatched_entries(const Suppressions& entries,
                                           const std::vector<SuppressedFinding>& suppressed) {
  std::vector<std::string> unmatched;
  for (const Suppression& entry : entries) {
    const auto is_matched = [&](const SuppressedFinding& accepted) { return matches(entry, accepted.finding); };
    if (std::ranges::none_of(suppressed, is_matched)) unmatched.push_back(entry.describe());
  }
  return unmatched;
}

std::string describe_unmatched(const std::string& entry) {
  return fmt::format("warning: the suppression '{}' matched nothing", entry);
}

std::vector<std::string> entries_to_paste(const Finding& finding) {
  if (!is_hazard(finding) || finding.is_warning()) return {};
  std::vector<Finding> races{finding};
  races[0].more_sources.clear();
  for (const auto& [one, other] : finding.more_sources)
    races.push_back({.kind = finding.kind, .kernel = finding.kernel, .source = one, .other_source = other});

  std::vector<std::string> lines;
  while (!races.empty()) {
    const auto covered_by = [&](const std::string& place) {
      return std::ranges::count_if(races, [&](const Finding& race) { return matches({finding.kind, place}, race); });
    };
    const Suppression best{finding.kind, std::ranges::max(suggested_places(races.front()), {}, covered_by)};
    lines.push_back(best.describe() + "  # Say here why it does no harm.");
    std::erase_if(races, [&](const Finding& race) { return matches(best, race); });
  }
  return lines;
}

}  // namespace quantcheck
