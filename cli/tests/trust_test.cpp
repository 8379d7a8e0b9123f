// Data runs no code and steers no terminal, and status 0 means that something was checked.
#include "cli/tests/tiny_model.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

class Trust : public TinyModel {
 protected:
  // A case that claims to come from those files.
  std::string case_with(const Metadata& claims) const {
    const SafetensorsFile golden(QUANTCHECK_SOURCE_DIR "/golden/set/exllama.shuffle.0.safetensors");
    Metadata metadata = claims;
    metadata.insert(golden.metadata().begin(), golden.metadata().end());
    write_file_atomically(scratch / "case.safetensors", serialize_safetensors(golden.read_all(), metadata));
    return scratch / "case.safetensors";
  }

  // The dynamic loader lists each library that any of the processes opens.
  Transcript traced(const Arguments& arguments) const { return quantcheck(arguments, {{"LD_DEBUG", "files"}}); }

  std::string plugin = built_for_tests("misbehaving.so");
  std::string loading = "calling init: " + plugin;
};

TEST_F(Trust, ACaseLoadsNoPlugInThatItNames) {
  const std::string provenance = nlohmann::json({{"files", {plugin}}, {"nvcc_options", {"-DX"}}, {"arch", ""}}).dump();
  const std::string file = case_with({{"kernel", "correct"}, {"provenance", provenance}});
  EXPECT_THAT(traced({"replay", file}).text, testing::Not(testing::HasSubstr(loading)));
  const Transcript refused = quantcheck({"replay", file, "--only", "correct"});
  EXPECT_THAT(refused, Ends(2, fmt::format("quantcheck replay {} --only correct {}", file, plugin)));
  EXPECT_THAT(shell("LD_DEBUG=files " + advice_of(refused)), Ends(0, loading));
  EXPECT_THAT(traced({"replay", case_with({{"provenance", provenance}})}).text,
              testing::Not(testing::HasSubstr(loading)));
  EXPECT_THAT(quantcheck({"replay", case_with({{"arch", "sm_80 --run"}})}), Ends(2, "--arch must look like"));
}

TEST_F(Trust, ABuiltInKernelNeverStandsInForAUsersOfTheSameName) {
  EXPECT_THAT(quantcheck({"replay", case_with({{"kernel", "exllama.shuffle.cuda"}, {"built_in", "1"}})}),
              Ends(0, "1 passed"));
  EXPECT_THAT(quantcheck({"replay", case_with({{"kernel", "exllama.shuffle.cuda"}, {"built_in", "0"}})}),
              Ends(2, "SOURCE_OR_PLUGIN"));
}

TEST_F(Trust, ABaselineLoadsNoPlugInAmongItsGlobs) {
  ASSERT_THAT(quantcheck({"check", "gptq.pack.cpu", "--shard", "1/50", "--json", report}), Ends(0, ""));
  EXPECT_THAT(quantcheck({"check", "--baseline", report, "--shard", "1/50"}), Ends(0, "1 passed"));
  edit_json(report, [&](auto& baseline) { baseline["globs"].push_back(plugin); });
  const Transcript refused = traced({"check", "--baseline", report});
  EXPECT_THAT(refused, Ends(2, "only the command line may name code"));
  EXPECT_THAT(refused.text, testing::Not(testing::HasSubstr(loading)));
}

TEST_F(Trust, ACaseFromAModelSaysSo) {
  make();
  const auto check_case = [&](int number) {
    return quantcheck({"check", plugin, "--only", "idle", "--model", model, "--layers", "1", "--failures",
                       scratch / "failures", "--json", report, "--shard", fmt::format("{}/1000", number)});
  };
  const auto is_generated = [&] {
    return read_json(report)["kernels"][0].contains("failing_case") &&
           !read_json(report)["kernels"][0]["failing_case"].contains("model_layer");
  };
  // The kernel fails every case, and the model's comes after the generated ones.
  int number = 1;
  Transcript failed = check_case(number);
  for (; is_generated(); failed = check_case(++number))
    ASSERT_THAT(failed.text, testing::Not(testing::HasSubstr("holds weights")));
  ASSERT_THAT(failed, Ends(1, "the saved case holds weights of the model's layer"));
  const std::string saved = read_json(report)["kernels"][0]["failing_case"]["file"];
  EXPECT_TRUE(SafetensorsFile(saved).metadata().contains("model_layer"));
  EXPECT_EQ(read_file(saved).find(model), std::string::npos);
}

TEST_F(Trust, ControlCharactersInANameReachNoTerminalAndNoXml) {
  const std::string source = scratch / "named.cpp";
  write_file_atomically(source, R"(#include <quantcheck/kernel.hpp>
    static const qc::Registration kernel({.name = "a\x1b[2J\nb\xc2\x9b\xef\xbf\xbf", .contract = "gptq.pack", .target = QC_HOST,
                                          .run = [](const qc::Call&) {}});)");
  const Transcript run =
      quantcheck({"check", source, "--failures", scratch / "failures", "--junit", scratch / "r.xml"});
  EXPECT_THAT(run, Ends(1, "a?[2J?b??"));
  for (const char* raw : {"\x1b", "\xc2\x9b", "\xef\xbf\xbf"}) {
    EXPECT_EQ(run.text.find(raw), std::string::npos);
    EXPECT_EQ(read_file(scratch / "r.xml").find(raw), std::string::npos);
  }
  EXPECT_THAT(quantcheck({"inspect", "a\x1b[2J"}), Ends(2, "a?[2J"));
  const std::string provenance = R"({"files": ["/a\u001b\n.so"], "nvcc_options": [], "arch": ""})";
  const Transcript refused = quantcheck({"replay", case_with({{"kernel", "k"}, {"provenance", provenance}})});
  EXPECT_THAT(shell("printf '[%s]' " + advice_of(refused)), Ends(0, "[/a\x1b\n.so]"));
}

TEST_F(Trust, NothingCheckedIsNoPass) {
  fs::create_directory(scratch / "corpus");
  const Arguments check{"check", "gptq.pack.cpu", "--shard", "1/50"};
  for (const char* flag : {"--baseline", "--corpus", "--model", "--suppress", "--only", "--json"})
    EXPECT_THAT(quantcheck(check + Arguments{flag, ""}), Ends(2, flag));
  EXPECT_THAT(quantcheck({"inspect", scratch / "", "--against", ""}), Ends(2, "--against"));
  EXPECT_THAT(quantcheck(check + Arguments{"--corpus", scratch / "corpus"}), Ends(2, "holds no saved case"));

  ASSERT_THAT(quantcheck({"golden", "make", "exllama.shuffle", "-o", scratch / "corpus"}), Ends(0, ""));
  EXPECT_THAT(quantcheck(check + Arguments{"--corpus", scratch / "corpus"}), Ends(3, "No case in the corpus"));
  EXPECT_THAT(quantcheck({"golden", "verify", scratch / "corpus", "--only", "gptq.pack"}),
              Ends(3, "No kernel was judged"));
}

}  // namespace
}  // namespace quantcheck
