// What fits `check` to CI: baselines, the corpus, shards, the time budget, and the reports for other programs.
#include <set>

#include "cli/tests/fixture.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

class Regressions : public Program {
 protected:
  Transcript check(const std::string& only, std::vector<std::string> more) {
    more.insert(more.begin(),
                {"check", built_for_tests("misbehaving.so"), "--only", only, "--failures", scratch / "failures"});
    return quantcheck(more);
  }
  // Against the report of an earlier run, as `change` leaves its first kernel.
  Transcript against_earlier(const std::string& kernel, const std::function<void(ordered_json&)>& change) {
    ordered_json earlier = read_json(report);
    change(earlier["kernels"][0]);
    write_json(scratch / "earlier.json", earlier);
    return check(kernel, {"--baseline", scratch / "earlier.json"});
  }
  // The saved case fails the planted fault as it did in the check, and passes the correct launchers.
  void expect_saved_whole(const std::string& fault) {
    ASSERT_THAT(quantcheck({"check", built_for_tests(fmt::format("faults/{}.so", fault)), "--failures",
                            scratch / "failures", "--json", report}),
                Ends(1, ""));
    const ordered_json verdict = read_json(report)["kernels"][0];
    const std::string saved = verdict["failing_case"]["file"];
    EXPECT_THAT(shell(replay_line()), Ends(1, verdict["findings"][0]["message"].get<std::string>()));
    EXPECT_THAT(quantcheck({"replay", saved, built_for_tests("launchers.so")}), Ends(0, "3 passed"));
  }
  std::multiset<std::string> judged_ids() {
    const ordered_json cases = read_json(report)["kernels"][0]["judged_cases"];
    std::multiset<std::string> ids;
    for (const auto& judged : cases) ids.insert(judged["id"].get<std::string>());
    return ids;
  }
};

TEST_F(Regressions, ABaselineGivesTheCommandThatRerunsItsCases) {
  ASSERT_THAT(check("correct", {"--seed", "9", "--json", report}), Ends(0, "1 passed"));
  const auto before = judged_ids();
  const Transcript refused = quantcheck({"check", "--baseline", report, "--json", report});
  EXPECT_THAT(refused, Ends(2, "only the command line may name code"));
  EXPECT_THAT(shell(advice_of(refused)), Ends(0, "1 passed, 0 failed"));
  EXPECT_EQ(judged_ids(), before);
}

TEST_F(Regressions, ABaselineIsRenewedOnlyByARunThatPassesAllOfIt) {
  ASSERT_THAT(check("[cr][oe][rf]*[te]", {"--json", report}), Ends(0, "2 passed"));
  const std::string before = read_file(report);
  const Arguments in_place{"--baseline", report, "--json", report};
  EXPECT_THAT(check("one_bit", in_place), Ends(1, "stays as it was, since this run did not pass"));
  EXPECT_THAT(check("correct", in_place), Ends(0, "stays as it was, since this run left out"));
  EXPECT_EQ(read_file(report), before);
  EXPECT_THAT(check("[cr][oe][rf]*[te]", in_place + Arguments{"--seed", "2"}), Ends(0, "2 passed"));
  EXPECT_EQ(read_json(report)["seed"], 2);
}

TEST_F(Regressions, ABaselineJudgesNewKernelsAndNeverNone) {
  ASSERT_THAT(check("[ci][od][rl]*", {"--json", report}), Ends(1, "1 passed, 1 failed"));
  ordered_json earlier = read_json(report);
  earlier["kernels"].erase(1);
  write_json(report, earlier);
  const Transcript refused = quantcheck({"check", "--baseline", report, "--failures", scratch / "failures"});
  EXPECT_THAT(shell(advice_of(refused)), Ends(1, "1 passed, 1 failed"));

  earlier["kernels"].clear();
  write_json(report, earlier);
  EXPECT_THAT(quantcheck({"check", "--baseline", report}), Ends(2, "no kernel to compare with"));
}

TEST_F(Regressions, SequencesAreSavedWhole) { expect_saved_whole("second-call"); }

TEST_F(Regressions, LargeCasesAreSavedWhole) {
  expect_saved_whole("output-offset-in-32-bits");
  expect_saved_whole("scratch-shared-by-streams-for-long-rows");
}

TEST_F(Regressions, WhatWasLostFailsAndChangedBitsAreListed) {
  ASSERT_THAT(check("correct", {"--json", report}), Ends(0, "1 passed"));
  const auto named = [](const char* name) { return [name](ordered_json& kernel) { kernel["name"] = name; }; };
  EXPECT_THAT(against_earlier("[cg]o[rn]*", named("gone")), Ends(1, "lost_kernel"));
  EXPECT_THAT(against_earlier("refuses_some", named("refuses_some")), Ends(1, "newly_refused"));
  EXPECT_THAT(against_earlier("narrow", named("narrow")), Ends(1, "newly_refused"));
  EXPECT_THAT(
      against_earlier("correct", [](ordered_json& kernel) { kernel["judged_cases"][0]["outputs"]["qweight"] = "0"; }),
      Ends(0, "the bits of qweight changed"));
  EXPECT_THAT(against_earlier("correct", [](ordered_json& kernel) { kernel["judged_cases"][0]["seed"] = "3"; }),
              Ends(2, "was changed after it was written"));
  EXPECT_THAT(against_earlier("correct", [](ordered_json& kernel) { kernel.erase("judged_cases"); }),
              Ends(2, "judged_cases"));
}

TEST_F(Regressions, WeakerDeclarationsFail) {
  const std::vector<std::string> run{"check", built_for_tests("split_k.so"), "--only", "*.atomics", "--shard", "1/40"};
  const auto with = [&](const char* flag) {
    std::vector<std::string> arguments = run;
    arguments.insert(arguments.end(), {flag, report});
    return quantcheck(arguments);
  };
  ASSERT_THAT(with("--json"), Ends(0, "1 passed"));
  ordered_json earlier = read_json(report);
  earlier["kernels"][0]["deterministic"] = true;
  write_json(report, earlier);
  EXPECT_THAT(with("--baseline"), Ends(1, "lost_determinism"));

  const std::string example = QUANTCHECK_SOURCE_DIR "/examples/gemv";
  const std::string adapter = read_file(example + "/adapter.cu");
  const std::vector<std::string> gemv{"check", scratch / "adapter.cu", "-I", example, "--shard", "1/40", "--json",
                                      report};
  write_file_atomically(scratch / "adapter.cu", adapter);
  ASSERT_THAT(quantcheck(gemv), Ends(0, "1 passed"));
  write_file_atomically(scratch / "adapter.cu", replaced(adapter, "accumulator=f32", "reduction=io"));
  EXPECT_THAT(shell(advice_of(quantcheck({"check", "--baseline", report, "--shard", "1/40"}))),
              Ends(1, "weaker_arithmetic"));
}

TEST_F(Regressions, TheCorpusComesFirst) {
  ASSERT_THAT(check("one_bit", {}), Ends(1, "wrong_result"));
  EXPECT_THAT(check("one_bit", {"--corpus", scratch / "failures", "--json", report}), Ends(1, " 1 case,"));
  ASSERT_THAT(check("correct", {"--json", report}), Ends(0, ""));
  const int without = read_json(report)["kernels"][0]["cases"];
  EXPECT_THAT(check("correct", {"--corpus", scratch / "failures", "--json", report}), Ends(0, ""));
  EXPECT_GT(read_json(report)["kernels"][0]["cases"], without);
  write_file_atomically(scratch / "failures/cut.safetensors", "short");
  EXPECT_THAT(check("correct", {"--corpus", scratch / "failures"}), Ends(2, "cut.safetensors"));
}

TEST_F(Regressions, ShardsShareOutEveryCaseOnce) {
  ASSERT_THAT(check("correct", {"--json", report}), Ends(0, ""));
  const auto all = judged_ids();
  std::multiset<std::string> together;
  for (const char* shard : {"1/3", "2/3", "3/3"}) {
    ASSERT_THAT(check("correct", {"--shard", shard, "--json", report}), Ends(0, ""));
    EXPECT_LT(judged_ids().size(), all.size());
    together.merge(judged_ids());
  }
  EXPECT_EQ(together, all);
  for (const char* shard : {"0/3", "4/3", "1", "1/0"})
    EXPECT_THAT(check("correct", {"--shard", shard}), Ends(2, "--shard"));
}

TEST_F(Regressions, AKernelThatTheBudgetLeavesOutIsUnchecked) {
  EXPECT_THAT(check("correct", {"--time-budget", "1e-9"}), Ends(3, "the time budget ran out"));
  EXPECT_THAT(check("correct", {"--time-budget", "1e5"}), Ends(0, " cases, on the cpu"));
  EXPECT_THAT(check("correct", {"--time-budget", "nan"}), Ends(2, "--time-budget"));
}

TEST_F(Regressions, UsersTextStaysTextInEveryReport) {
  write_file_atomically(scratch / "<b>.cpp", "#error <script>&\xff\x01");
  quantcheck({"check", scratch / "<b>.cpp", built_for_tests("misbehaving.so"), "--only", "[co][on][re]*", "--failures",
              scratch / "failures", "--junit", scratch / "r.xml", "--html", scratch / "r.html", "--json", report});
  EXPECT_EQ(read_json(report)["kernels"].size(), 3);
  for (const char* file : {"r.xml", "r.html"}) {
    const std::string text = read_file(scratch / file);
    EXPECT_THAT(text, testing::HasSubstr("&#60;script&#62;&#38;"));
    for (const char* raw : {"<script", "<b>", "\xff", "\x01", "http"})
      EXPECT_EQ(text.find(raw), std::string::npos) << raw;
  }
  EXPECT_THAT(read_file(scratch / "r.xml"), testing::HasSubstr(R"(tests="3" failures="1" errors="1")"));
}

}  // namespace
}  // namespace quantcheck
