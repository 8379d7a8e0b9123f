// bench and compare.
#include "cli/tests/fixture.hpp"
#include "io/safetensors.hpp"

namespace quantcheck {
namespace {

class Bench : public Program {
 protected:
  static std::vector<nlohmann::ordered_json> rows_in(const std::string& path) {
    std::vector<nlohmann::ordered_json> rows;
    const nlohmann::ordered_json document = read_json(path);
    std::ranges::copy_if(document["benchmarks"], std::back_inserter(rows),
                         [](const auto& entry) { return entry.contains("row"); });
    return rows;
  }
};

TEST_F(Bench, CompareFlagsAKernelThatReadsItsWeightsTwice) {
  const std::string twice = scratch / "twice.json";
  EXPECT_THAT(quantcheck({"bench", "int8.matmul.mma", "--shape", "1x512x128", "--json", report}),
              Ends(0, "bytes over minimum 1.000"));
  EXPECT_THAT(quantcheck({"bench", built_for_tests("faults/weights-read-twice.so"), "--only", "*.mma", "--shape",
                          "1x512x128", "--json", twice}),
              Ends(0, "bytes over minimum 1.970"));
  EXPECT_THAT(quantcheck({"compare", report, twice}),
              Ends(1, "| bytes_over_minimum | 1 | 1.9697 | +97.0% | **worse** |"));
  EXPECT_THAT(quantcheck({"compare", twice, report}), Ends(0, "better"));

  // As an editor on Windows saves it.
  std::string text = "\xef\xbb\xbf";
  for (const char c : read_file(report)) text += c == '\n' ? "\r\n" : std::string(1, c);
  write_file_atomically(twice, text);
  EXPECT_THAT(quantcheck({"compare", report, twice}), Ends(0, "1 same"));
}

TEST_F(Bench, TwoPlugInsAreComparedInOneRun) {
  const std::string copy = scratch / "new.so";
  std::filesystem::copy_file(built_for_tests("cheats.so"), copy);
  EXPECT_THAT(quantcheck({"bench", built_for_tests("cheats.so"), copy, "--only", "honest", "--shape", "1x64x64"}),
              Ends(0, "| int8.matmul/1x64x64/counts | instructions_per_weight |"));
}

TEST_F(Bench, TwoPlugInsShareNoVariable) {
  const std::string copy = scratch / "new.so";
  std::filesystem::copy_file(built_for_tests("cheats.so"), copy);
  EXPECT_THAT(quantcheck({"bench", built_for_tests("cheats.so"), copy, "--only", "alone", "--shape", "1x64x64"}),
              Ends(0, "1 same"));
}

TEST_F(Bench, ANewVersionThatIsWorseFails) {
  const std::string old_version = built_for_tests("cheats.so");
  const std::string new_version = built_for_tests("faults/computed-twice.so");
  EXPECT_THAT(quantcheck({"bench", old_version, new_version, "--only", "honest", "--shape", "1x64x64"}),
              Ends(1, "**worse**"));
}

TEST_F(Bench, ARunWithAWrongKernelNeverComparesWell) {
  ASSERT_THAT(quantcheck({"bench", built_for_tests("misbehaving.so"), "--only", "one_bit", "--json", report}),
              Ends(1, ""));
  // A run with that kernel and sound ones.
  const std::string right = QUANTCHECK_SOURCE_DIR "/bench/counts.json";
  const std::string wrong = scratch / "wrong.json";
  nlohmann::ordered_json both = read_json(right);
  both["context"]["kernels"].push_back(read_json(report)["context"]["kernels"][0]);
  write_json(wrong, both);
  EXPECT_THAT(quantcheck({"compare", right, right}), Ends(0, "same"));
  EXPECT_THAT(quantcheck({"compare", right, wrong}), Ends(1, "**wrong**"));
  EXPECT_THAT(quantcheck({"compare", wrong, wrong}), Ends(1, "**wrong**"));
  EXPECT_THAT(quantcheck({"compare", wrong, right}), Ends(3, "wrong before"));
}

TEST_F(Bench, HostKernelsAreTimedAgainstOpenBlas) {
  const std::string page = scratch / "page.html";
  EXPECT_THAT(quantcheck({"bench", "awq.matmul.cpu", "--shape", "2x256x256", "--modes", "warm", "--samples", "3",
                          "--json", report, "--html", page}),
              Ends(0, "x OpenBLAS fp32"));
  const auto rows = rows_in(report);
  const auto row =
      std::ranges::find(rows, "awq.matmul.cpu/2x256x256/warm", [](const auto& entry) { return entry["row"]; });
  ASSERT_NE(row, rows.end());
  EXPECT_EQ((*row)["device"], "cpu");
  EXPECT_EQ((*row)["samples"], 3);
  EXPECT_DOUBLE_EQ((*row)["speedup"].get<double>(),
                   (*row)["baseline_seconds"].get<double>() / (*row)["seconds"].get<double>());
  const auto floor = std::ranges::find(rows, "baseline.read.cpu", [](const auto& entry) { return entry["kernel"]; });
  ASSERT_NE(floor, rows.end());
  EXPECT_EQ((*floor)["rotated_bytes"], (*row)["rotated_bytes"]);
  EXPECT_DOUBLE_EQ((*row)["share_of_floor"].get<double>(),
                   (*floor)["seconds"].get<double>() / (*row)["seconds"].get<double>());
  EXPECT_THAT(read_file(page), testing::AllOf(testing::HasSubstr("Roofline"), testing::HasSubstr("only reading")));
}

TEST_F(Bench, CoversQuantizersReferencesAndTheSimulator) {
  const Tensor matrix({DType::kF16, {32, 64}});
  write_file_atomically(scratch / "model.safetensors", serialize_safetensors({{"up_proj.weight", matrix}}, {}));
  const auto bench = [&](const char* kernel, const char* suite) {
    return quantcheck({"bench", kernel, "--model", scratch / "model.safetensors", "--suite", suite, "--samples", "3"});
  };
  EXPECT_THAT(bench("exl2.gptq.cuda", "kernels"), Ends(0, "baseline.exl2.gptq/64x32/counts"));
  EXPECT_THAT(bench("exllama.shuffle", "kernels"), Ends(0, "exllama.shuffle.cuda/64x32/counts"));
  EXPECT_THAT(bench("gptq.rtn", "references"), Ends(0, "reference:gptq.rtn/64x32/warm"));
  EXPECT_THAT(bench("gptq.rtn", "simulator"), Ends(0, "simulator:gptq.rtn.cuda/64x32/warm"));
}

TEST_F(Bench, AKernelThatFailsOrRefusesGetsNoFigure) {
  const std::string plugin = built_for_tests("misbehaving.so");
  EXPECT_THAT(quantcheck({"bench", plugin, "--only", "one_bit", "--json", report}), Ends(1, "one_bit: wrong_result"));
  EXPECT_THAT(rows_in(report), testing::IsEmpty());
  EXPECT_THAT(quantcheck({"bench", plugin, "--only", "narrow", "--shape", "1x64x64"}),
              Ends(3, "refused 64x64: it accepts only k%4096"));
  EXPECT_THAT(quantcheck({"bench", "gptq.pack", "--shape", "1x33x64"}), Ends(3, "the format has no such case"));
}

TEST_F(Bench, AGridTooTallForCudaNamesTheLimit) {
  EXPECT_THAT(quantcheck({"bench", "model.rope.cuda", "--shape", "524281x2x2", "--set", "head_size=2"}),
              Ends(1, "at most 524280 rows"));
}

TEST_F(Bench, ExpertsHaveTheirModelsShapesOrAreRefusedAtOnce) {
  EXPECT_THAT(quantcheck({"bench", "moe.align.cuda", "--family", "qwen3-30b", "--rows", "4", "--skew", "1.5"}),
              Ends(0, "/experts=128/top_k=8/skew=1.5/counts"));
  EXPECT_THAT(quantcheck({"bench", "gptq.pack", "--family", "mixtral"}), Ends(2, "none of these kernels has any"));
  EXPECT_THAT(quantcheck({"bench", "moe.align.cuda", "--skew", "-1"}), Ends(2, "skew must be a number"));
}

TEST_F(Bench, BadUsageIsStatusTwo) {
  const std::string other = scratch / "other.json";
  write_file_atomically(other,
                        R"({"context": {"format": "quantcheck-bench", "version": 1}, "benchmarks": [{"row": "r"}]})");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"bench", "--shape", "16x4096"}, "MxKxN"},
      {{"bench", "--shape", "1x999999x999999"}, "2^30"},
      {{"bench", "--modes", "tepid"}, "tepid"},
      {{"bench", "gptq.pack", "--set", "bits=7"}, "the values are 4 | 2 | 3 | 8"},
      {{"bench", "gptq.pack", "--set", "colour=red"}, "--set colour"},
      {{"bench", "gptq.pack", "--ptxas", other + ".missing"}, "--ptxas"},
      {{"bench", "--html", other + "/page.html"}, "--html: cannot write"},
      {{"compare", other, other}, "other.json: row \"r\""},
      {{"compare", QUANTCHECK_SOURCE_DIR "/golden/set/manifest.json", other}, "'context'"},
      {{"compare", other, other, "--threshold", "nan"}, "--threshold"}};
  for (const auto& [arguments, cause] : cases) EXPECT_THAT(quantcheck(arguments), Ends(2, cause));
}

}  // namespace
}  // namespace quantcheck
