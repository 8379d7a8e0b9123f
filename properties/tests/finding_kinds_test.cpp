// The simulator shares no code with the oracle, so only these tests keep the two lists of kinds together.
#include <regex>
#include <set>

#include "device/runner/testing.hpp"
#include "io/files.hpp"

namespace quantcheck {
namespace {

std::filesystem::path source_folder() { return QUANTCHECK_SOURCE_DIR; }

std::set<std::string> first_groups(const std::string& text, const std::regex& pattern) {
  std::set<std::string> found;
  for (std::sregex_iterator match(text.begin(), text.end(), pattern); match != std::sregex_iterator(); ++match)
    found.insert(match->str(1));
  return found;
}

// A kind is the first string in a call that makes a finding, or is assigned to a finding's member.
std::set<std::string> kinds_in_simulator_sources() {
  const std::regex use(
      R"re(\b(?:(?:abort_with|raise|raise_access|finding_here|make|log_?(?:\(\))?(?:\.|->)add)\(|kind = )[^";]{0,80}"([a-z_]+)")re");
  std::set<std::string> kinds;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(source_folder() / "simulator")) {
    const std::filesystem::path& file = entry.path();
    const bool is_source = file.extension() == ".cpp" || file.extension() == ".hpp";
    if (is_source && file.parent_path().filename() != "tests") kinds.merge(first_groups(read_file(file), use));
  }
  return kinds;
}

// The table of findings is the one with a row for `shared_race`. Its first column has the kinds.
std::set<std::string> kinds_in_simulator_manual() {
  const std::string page = read_file(source_folder() / "docs/simulator.md");
  const std::size_t known_row = page.find("\n| `shared_race`");
  const std::size_t begin = page.rfind("\n\n", known_row);
  const std::string table = page.substr(begin, page.find("\n\n", known_row) - begin);
  std::set<std::string> kinds;
  for (const std::string& cell : first_groups(table, std::regex(R"(\n\|([^|]*))")))
    kinds.merge(first_groups(cell, std::regex("`([a-z_]+)`")));
  return kinds;
}

TEST(FindingKinds, AllOfTheSimulatorsAreKnown) {
  if (!std::filesystem::exists(source_folder() / "simulator")) GTEST_SKIP() << "the sources are not here";
  for (const std::set<std::string>& kinds : {kinds_in_simulator_sources(), kinds_in_simulator_manual()}) {
    EXPECT_THAT(kinds, testing::IsSupersetOf({"out_of_bounds", "deadlock", "unsupported"})) << "the search is broken";
    for (const std::string& kind : kinds) EXPECT_TRUE(find_finding_kind(kind).has_value()) << kind;
  }
}

TEST(FindingKinds, AnUnknownOneKeepsItsNameAndIsNoPass) {
  for (const Status severity : {Status::kPassed, Status::kFault}) {
    Json message = to_wire(Finding{.message = "it happened", .severity = severity});
    message["kind"] = "novel_fault";
    const Finding finding = finding_from_wire(message);
    EXPECT_EQ(describe({finding}), "unknown: novel_fault: it happened\n");
    EXPECT_EQ(finding.severity, worse(severity, Status::kUnchecked));
    EXPECT_FALSE(is_hazard(finding)) << "so it can be neither suppressed nor set aside";
    EXPECT_EQ(finding_from_wire(to_wire(finding)).message, finding.message);
  }
}

}  // namespace
}  // namespace quantcheck
