// Alarms that can be answered: warnings, suppressions, and the source lines in a report.
#include "cli/tests/fixture.hpp"

namespace quantcheck {
namespace {

using testing::HasSubstr;
using testing::Not;

class Alarms : public Program {
 protected:
  Transcript run(const char* command, const std::string& kernel, std::vector<std::string> more = {}) {
    more.insert(more.begin(), {command, built_for_tests("hazards.so"), "--only", kernel});
    if (std::string(command) == "check")
      more.insert(more.end(), {"--failures", scratch / "failures", "--json", report});
    return quantcheck(more);
  }

  std::string suppressions(const std::string& text) {
    write_file_atomically(scratch / "accepted.txt", text);
    return scratch / "accepted.txt";
  }

  [[nodiscard]] nlohmann::ordered_json verdict() const { return read_json(report)["kernels"][0]; }
};

TEST_F(Alarms, ALauncherThatEndsTheProcessOnAnErrorStillGetsTheFinding) {
  for (const char* kernel : {"aborts", "exits"})
    EXPECT_THAT(run("check", kernel, {"--device", "sim"}), Ends(1, "out_of_bounds: "));
}

TEST_F(Alarms, ARaceWhoseValueIsNeverUsedIsAWarning) {
  EXPECT_THAT(run("check", "unused_value"), Ends(0, "warning: shared_race"));
  EXPECT_EQ(verdict()["warnings"].size(), 1);
  EXPECT_TRUE(verdict().contains("coverage"));
  EXPECT_THAT(run("bench", "unused_value", {"--shape", "1x64x64"}), Ends(0, "warning: shared_race"));
}

TEST_F(Alarms, OneCauseIsOneFindingWithItsLinesAndShortPaths) {
  const Transcript failed = run("check", "late_barrier", {"--html", scratch / "page.html"});
  EXPECT_THAT(failed, Ends(1, "every result was right"));
  ASSERT_EQ(verdict()["findings"].size(), 1);
  for (const std::string& text : {failed.text, read_file(scratch / "page.html")}) {
    EXPECT_THAT(text, testing::ContainsRegex("hazards.cu:[0-9]+ \\| first\\[threadIdx.x\\] = "));
    EXPECT_THAT(text, testing::ContainsRegex("hazards.cu:[0-9]+ \\| second\\[threadIdx.x\\] = "));
    EXPECT_THAT(text, HasSubstr("every result was right"));
    EXPECT_THAT(text, Not(HasSubstr("faults/hazards.cu")));
  }
}

TEST_F(Alarms, ThePrintedEntriesSuppressAHazardEverywhere) {
  const Transcript failed = run("check", "late_barrier");
  const std::string replay = replay_line();
  const std::vector<std::string> entries = verdict()["findings"][0]["suppress"];
  std::string pasted = "global_race gone.cu:1  # It was mended.\n";
  for (const std::string& entry : entries) {
    EXPECT_THAT(failed, Ends(1, entry));
    pasted += entry + "\n";
  }
  const std::string file = suppressions(pasted);

  const Transcript passed = run("check", "late_barrier", {"--suppress", file});
  EXPECT_THAT(passed, Ends(0, "suppressed: " + entries[0]));
  EXPECT_THAT(passed, Ends(0, "the suppression 'global_race gone.cu:1' matched nothing"));
  EXPECT_TRUE(verdict().contains("coverage"));
  EXPECT_THAT(shell(replay), Ends(1, "shared_race"));
  EXPECT_THAT(shell(replay + " --suppress " + file), Ends(0, "suppressed"));
  EXPECT_THAT(run("bench", "late_barrier", {"--shape", "1x64x64"}), Ends(1, "shared_race"));
  EXPECT_THAT(run("bench", "late_barrier", {"--shape", "1x64x64", "--suppress", file}), Ends(0, "late_barrier/64x64"));
}

TEST_F(Alarms, AWrongResultStaysWhenItsRaceIsSuppressed) {
  EXPECT_THAT(run("check", "wrong_by_race", {"--suppress", suppressions("shared_race shuffle_words  # Surely fine.")}),
              Ends(1, "wrong_result"));
}

TEST_F(Alarms, ASuppressionFileMayBeSavedAnyUsualWay) {
  for (const char* text :
       {"\xef\xbb\xbfshared_race shuffle_words # Fine.\r\n", "# A note.\n\n\tshared_race\tshuffle_words\t#Fine"})
    EXPECT_THAT(run("check", "late_barrier", {"--suppress", suppressions(text), "--shard", "1/20"}),
                Ends(0, "suppressed"));
  for (const auto& [text, cause] :
       {std::pair{"wrong_result a.cu:1 # No.", "line 1: 'wrong_result' cannot be suppressed"},
        {"\nout_of_bounds a.cu:1 # No.", "line 2: 'out_of_bounds' cannot be suppressed"},
        {"shared_race a.cu:1", "no reason"},
        {"# A note.\rshared_race a.cu:1 # Fine.\r", "bare CR"},
        {"shared_race # Anywhere.", "no place"}})
    EXPECT_THAT(run("check", "late_barrier", {"--suppress", suppressions(text)}), Ends(2, cause));
  EXPECT_THAT(run("check", "late_barrier", {"--suppress", scratch / "missing.txt"}), Ends(2, "missing.txt"));
}

TEST_F(Alarms, AFunctionThatNoCaseLaunchedIsNamedAlsoAfterAFailure) {
  const Transcript failed = run("check", "wrong_by_race");
  EXPECT_THAT(failed, Ends(1, "No case launched never_launched"));
  EXPECT_THAT(failed.text, HasSubstr("for_other_types<...> in 4 instantiations"));
  EXPECT_THAT(failed.text, Not(HasSubstr("No case launched shuffle_words")));
}

}  // namespace
}  // namespace quantcheck
