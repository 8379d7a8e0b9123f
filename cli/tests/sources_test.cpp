// Kernels given as source files: compiling, the cache, `new`, and the examples.
#include "cli/tests/fixture.hpp"
#include "properties/contract.hpp"

namespace quantcheck {
namespace {

class Sources : public Program {
 protected:
  static std::string example(const std::string& name) { return QUANTCHECK_SOURCE_DIR "/examples/" + name; }
  std::string write(const std::string& name, const std::string& text) {
    write_file_atomically(scratch / name, text);
    return scratch / name;
  }
  [[nodiscard]] std::ptrdiff_t cached_files() const {
    return std::distance(std::filesystem::directory_iterator(scratch / "cache"), {});
  }

  std::string shuffle = read_file(example("shuffle_plugin.cu"));
  std::string failures = scratch / "failures";
};

// Without the fault it passes a whole check, as the README's first example in ci/tests/test_manual.py.
TEST_F(Sources, AFaultInAnExistingKernelIsNamedAndReplayed) {
  write("my kernels/gptq_gemv.cu", replaced(read_file(example("gemv/gptq_gemv.cu")), "& 15) + 1", "& 15)"));
  const std::string adapter = write("adapter.cu", read_file(example("gemv/adapter.cu")));
  const Transcript run = quantcheck({"check", adapter, "-I", scratch / "my kernels", "--failures", failures, "--json",
                                     report, "--html", scratch / "report.html"});
  EXPECT_THAT(run, Ends(1, "likely cause: zero_point_off_by_one"));
  EXPECT_THAT(read_file(scratch / "report.html"), testing::HasSubstr("<rect class="));
  const std::string saved = read_json(report)["kernels"][0]["failing_case"]["file"];
  EXPECT_THAT(run, Ends(1, "quantcheck replay " + saved));
  EXPECT_THAT(shell(replay_line()), Ends(1, "wrong_result"));
  EXPECT_THAT(shell(replay_line() + " --bare"), Ends(1, "wrong_result"));
  for (const char* private_text : {"my kernels", "adapter.cu", "nvcc_options"})
    EXPECT_EQ(read_file(saved).find(private_text), std::string::npos) << private_text;
  write("my kernels/gptq_gemv.cu", read_file(example("gemv/gptq_gemv.cu")));
  EXPECT_THAT(shell(replay_line()), Ends(0, "1 passed"));
}

TEST_F(Sources, ALauncherMayTakeTorchTensors) {
  EXPECT_THAT(quantcheck({"check", example("torch/adapter.cu"), example("torch/dequantize.cu")}), Ends(0, "1 passed"));
}

TEST_F(Sources, ALauncherMayUseTorchsStableInterface) {
  EXPECT_THAT(quantcheck({"check", QUANTCHECK_SOURCE_DIR "/cli/tests/stable_launcher.cu"}), Ends(0, "1 passed"));
}

TEST_F(Sources, OptionsReachTheCompilerAndTheCacheFollowsThem) {
  const std::string file =
      write("pack.cpp", replaced(read_file(example("host_plugin.cpp")), "<< 4 * i", "<< BITS * i"));
  EXPECT_THAT(quantcheck({"check", file, "-DBITS=4"}), Ends(0, "1 passed"));
  const std::ptrdiff_t after_one = cached_files();
  EXPECT_THAT(quantcheck({"check", file, "-DBITS=4"}), Ends(0, "1 passed"));
  EXPECT_EQ(cached_files(), after_one);
  EXPECT_THAT(quantcheck({"check", file, "--failures", failures, "--", "--define-macro", "BITS=3"}),
              Ends(1, "wrong_result"));
  EXPECT_THAT(quantcheck({"check", file, "--no-such-option"}), Ends(2, "no-such-option"));
  EXPECT_THAT(quantcheck({"check", file}, {{"CUDACXX", scratch / "nvcc"}}), Ends(2, "CUDACXX"));
}

TEST_F(Sources, TwoVersionsOfAKernelShareNoVariable) {
  const std::string right = "[[gnu::visibility(\"default\")]] inline int bits = 4;\n" +
                            replaced(read_file(example("host_plugin.cpp")), "<< 4 * i", "<< bits * i");
  const std::string wrong = replaced(right, "bits = 4", "bits = 3");
  EXPECT_THAT(quantcheck({"check", write("right.cpp", right), write("wrong.cpp", wrong), "--failures", failures}),
              Ends(1, "1 passed, 1 failed"));
}

TEST_F(Sources, BrokenKernelsDoNotKeepOthersFromBeingJudged) {
  const std::string loops = replaced(shuffle, "if (i >= count) return;", "while (atomicOr(words, 0) + count != 0) {}");
  const Transcript run = quantcheck(
      {"check", write("typo.cu", shuffle + "int x = undeclared_name;"), write("loops.cu", loops),
       write("crashes.cu", replaced(shuffle, "constexpr int kThreads", "abort(); constexpr int kThreads")),
       write("unlinked.cu", replaced(shuffle, "constexpr int kThreads", "getchar_elsewhere(); constexpr int kThreads")
                                .insert(0, "void getchar_elsewhere();\n")),
       write("$(touch oops).cu", shuffle), example("host_plugin.cpp"), "--failures", failures, "--json", report});
  EXPECT_THAT(run, Ends(2, "1 passed, 2 failed, 3 unchecked"));
  EXPECT_THAT(run, Ends(2, "undeclared_name"));
  EXPECT_THAT(run, Ends(2, "getchar_elsewhere"));
  std::map<std::string, std::string> kinds;
  const nlohmann::ordered_json kernels = read_json(report)["kernels"];
  for (const auto& kernel : kernels) {
    if (!kernel["findings"].empty())
      kinds[std::filesystem::path(kernel["file"]).stem()] = kernel["findings"][0]["kind"];
  }
  EXPECT_EQ(kinds, (decltype(kinds){{"typo", "does_not_compile"},
                                    {"unlinked", "does_not_compile"},
                                    {"$(touch oops)", "does_not_compile"},
                                    {"loops", "deadlock"},
                                    {"crashes", "crash"}}));
}

TEST_F(Sources, TheArchitectureDecidesWhatIsCompiledAndSimulated) {
  const std::string file = write("hopper.cu", replaced(shuffle, "words[i] = shuffled;", R"(
#if defined(EVENT) && defined(__CUDA_ARCH_FEAT_SM90_ALL)
    asm volatile("pmevent 1;");
#endif
#ifdef FENCED
    asm volatile("wgmma.fence.sync.aligned;");
#endif
#if __CUDA_ARCH__ == 900
    words[i] = shuffled;
#endif
  )"));
  EXPECT_THAT(quantcheck({"check", file, "--arch", "sm_90a"}), Ends(0, "1 passed"));
  EXPECT_THAT(quantcheck({"check", file, "--failures", failures}), Ends(1, "wrong_result"));
  EXPECT_THAT(quantcheck({"check", file, "--card", "h100", "-DEVENT", "--failures", failures}), Ends(3, "pmevent"));
  EXPECT_THAT(quantcheck({"check", file, "-DFENCED"}), Ends(2, "name a card, such as --card h100"));
  EXPECT_THAT(quantcheck({"check", file, "--arch", "hopper"}), Ends(2, "--arch must look like"));
}

TEST_F(Sources, EverySkeletonIsShortAndCompiles) {
  constexpr int kMostLines = 39;
  std::string together = "#include <cuda_fp16.h>\n#include <quantcheck/torch.hpp>\n";
  int count = 0;
  const auto add = [&](const std::vector<std::string>& arguments) {
    const Transcript skeleton = quantcheck(arguments);
    EXPECT_LE(std::ranges::count(skeleton.text, '\n'), kMostLines) << arguments[1];
    together += fmt::format("namespace skeleton{} {{\n{}}}\n", count,
                            replaced(skeleton.text, ".mine", fmt::format(".{}", count)));
    ++count;
  };
  for (const Contract& contract : all_contracts()) add({"new", contract.name});
  add({"new", "gptq.matmul", "--host"});
  add({"new", "awq.matmul", "--torch"});
  const Transcript run = quantcheck({"check", write("all.cu", together), "--failures", failures});
  EXPECT_THAT(run, Ends(1, fmt::format("0 passed, {} failed", count)));
  EXPECT_THAT(run, Ends(1, "call your kernel here"));
  EXPECT_THAT(quantcheck({"new", "gptq.pack", "-o", scratch / "all.cu"}), Ends(2, "exists already"));
  EXPECT_EQ(read_file(scratch / "all.cu"), together);
}

TEST_F(Sources, AnotherProjectGetsCtestCasesFromTheInstallation) {
  const std::string build = scratch / "build";
  const auto succeeds = [&](std::vector<std::string> arguments) {
    return execute({std::move(arguments), {{"QUANTCHECK_CACHE", scratch / "cache"}}});
  };
  const std::filesystem::path built = built_installation().prefix();
  ASSERT_THAT(succeeds({QUANTCHECK_CMAKE, "--install", built, "--prefix", scratch / "prefix"}), Ends(0, ""));
  std::filesystem::copy(example(""), scratch / "examples", std::filesystem::copy_options::recursive);
  write("examples/project/CMakeLists.txt",
        read_file(example("project/CMakeLists.txt")) +
            fmt::format("quantcheck_add_test(NAME unchecked SOURCES \"{}\" ARGS --only refuses_all)\n",
                        built_for_tests("misbehaving.so")));
  ASSERT_THAT(succeeds({QUANTCHECK_CMAKE, "-S", scratch / "examples/project", "-B", build, "-G", QUANTCHECK_GENERATOR,
                        std::string("-DCMAKE_CXX_COMPILER=") + QUANTCHECK_CXX,
                        "-DCMAKE_PREFIX_PATH=" + (scratch / "prefix").string()}),
              Ends(0, ""));
  ASSERT_THAT(succeeds({QUANTCHECK_CMAKE, "--build", build}), Ends(0, ""));
  EXPECT_THAT(succeeds({QUANTCHECK_CTEST, "--test-dir", build, "-R", "shuffle.sim|packer.sim"}),
              Ends(0, "0 tests failed out of 2"));
  EXPECT_THAT(succeeds({QUANTCHECK_CTEST, "--test-dir", build, "-R", "unchecked"}).text,
              testing::HasSubstr("1 tests failed out of 1"));
  EXPECT_THAT(succeeds({QUANTCHECK_CTEST, "--test-dir", build, "-N", "-L", "gpu"}), Ends(0, "shuffle.gpu"));
}

}  // namespace
}  // namespace quantcheck
