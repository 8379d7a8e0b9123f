// No output replaces what the user cannot get back, and none is left half written.
#include <fcntl.h>

#include <csignal>
#include <regex>
#include <thread>

#include "cli/tests/tiny_model.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

struct Invocation {
  Arguments arguments;
  Arguments output_flags;
  Arguments inputs;
};

class Outputs : public TinyModel {
 protected:
  std::string file(const std::string& name, const std::string& content) const {
    write_file_atomically(scratch / name, content);
    return scratch / name;
  }

  static Arguments files_in(const fs::path& folder) {
    Arguments files;
    for (const fs::path& path : fs::directory_iterator(folder)) files.push_back(path);
    return files;
  }

  // One for each command that writes, with every kind of input that it takes.
  std::vector<Invocation> make_invocations() const {
    make();
    succeed(convert({"-om", scratch / "measurement.json", "-mr", "1", "-ml", "8"}, "measured"));
    succeed(convert({"--format", "gptq"}));
    const std::string set = scratch / "set";
    const std::string stored = set + "/gptq.pack.0.safetensors";
    const std::string baseline = scratch / "baseline.json";
    const std::string measurement = scratch / "measurement.json";
    const std::string source = file("adapter.cu", "// Mine.\n");
    const std::string suppress = file("empty.txt", "");
    const std::string declaration = file("hardware.json", "{}");
    const std::string counts = file("counts.json", read_file(QUANTCHECK_SOURCE_DIR "/bench/counts.json"));
    const std::string logits = scratch / "logits.safetensors";
    EXPECT_THAT(quantcheck({"golden", "make", "gptq.pack", "--cases", "1", "-o", set}), Ends(0, ""));
    EXPECT_THAT(quantcheck({"check", "gptq.pack.cpu", "--device", "cpu", "--shard", "1/50", "--json", baseline}),
                Ends(0, ""));
    succeed(score(model, {"--logits", logits}));

    const Arguments reports{"--json", "--junit", "--html"};
    const Arguments kernels{source, "--suppress", suppress};
    const Arguments kernel_files{source, suppress};
    const Arguments both_models = files_in(model) + files_in(converted);
    return {
        {Arguments{"check", "--model", model, "--corpus", set} + kernels, reports + Arguments{"--failures"},
         kernel_files + files_in(model) + files_in(set)},
        {{"check", "--baseline", baseline}, {"--junit", "--html"}, {baseline}},
        {Arguments{"replay", stored} + kernels, reports, kernel_files + Arguments{stored}},
        {Arguments{"declare"} + kernels, {"--json", "--failures"}, kernel_files},
        {{"list"}, {"--json"}, {}},
        {{"doctor"}, {"--json"}, {}},
        {{"new", "gptq.pack"}, {"-o"}, {}},
        {{"sim", "--suppress", suppress, "--", source}, {"--json"}, kernel_files},
        {{"golden", "make", "gptq.pack", "--declare", declaration, "-o", scratch / "new"}, {"--json"}, {declaration}},
        {{"golden", "make", "gptq.pack", "--declare", declaration, "--force"}, {"-o"}, {declaration}},
        {Arguments{"golden", "verify", set} + kernels, {"--json"}, kernel_files + files_in(set)},
        {{"golden", "judge", set, set}, reports, files_in(set)},
        {{"inspect", converted, "--against", model}, {"--json"}, both_models},
        {{"dequantize", converted}, {"-o"}, files_in(converted)},
        {{"dequantize", converted, "-o", scratch / "new"},
         {"--json"},
         files_in(converted) + Arguments{scratch / "new"}},
        {{"repack", converted, "--to", "awq"}, {"-o"}, files_in(converted) + Arguments{converted}},
        {{"repack", converted, "--to", "awq", "-o", scratch / "new"},
         {"--json"},
         files_in(converted) + Arguments{scratch / "new/config.json"}},
        {Arguments{"bench", "--model", model} + kernels, {"--json", "--html"}, kernel_files + files_in(model)},
        {{"compare", counts, counts}, {"--json"}, {counts}},
        {{"convert", "-i", model, "-c", tokens}, {"-o"}, files_in(model) + Arguments{model, tokens}},
        {convert({"-m", measurement, "-nr"}),
         {"--json", "--compile_full"},
         files_in(model) + Arguments{model, tokens, measurement}},
        {convert({"-nr"}), {"--output_measurement"}, files_in(model) + Arguments{tokens}},
        {{"convert", "-o", out},
         {"--json"},
         both_models + Arguments{out + "/job.json", out + "/job-files/written.json", tokens}},
        {{"infer", model, "--prompt-ids", "1", "--kernel", source}, {"--json"}, files_in(model) + Arguments{source}},
        {{"perplexity", converted, "--text", logits, "--against", model},
         {"--json", "--logits"},
         both_models + Arguments{logits}}};
  }
};

TEST_F(Outputs, NoFlagOfAnyCommandReplacesAnInputOrAnotherFile) {
  const std::vector<Invocation> invocations = make_invocations();
  const std::string notes = file("notes.json", R"({"format": "mine"})");
  fs::create_symlink(notes, scratch / "link.json");
  const Arguments others{notes, scratch / "link.json", scratch / "absent/../notes.json"};
  const auto before = contents_of(scratch / "");

  std::set<std::string> tried;
  for (const auto& [arguments, flags, inputs] : invocations) {
    for (const std::string& flag : flags) {
      tried.insert(fmt::format("{} {}", arguments[arguments[0] == "golden" ? 1 : 0], flag));
      for (const std::string& target : inputs + others) {
        Arguments command = arguments;
        command.insert(std::ranges::find(command, "--"), {flag, target});
        const Transcript refused = quantcheck(command, {{"QUANTCHECK_DEVICE", "cpu"}});
        EXPECT_THAT(refused, Ends(2, (scratch / "").string())) << testing::PrintToString(command);
        ASSERT_TRUE(contents_of(scratch / "") == before) << testing::PrintToString(command);
      }
    }
  }

  // A new command or flag that writes must join the table.
  for (const Invocation& invocation : invocations) {
    const Arguments& words = invocation.arguments;
    const Arguments command(words.begin(), words.begin() + (words[0] == "golden" ? 2 : 1));
    const std::string help = quantcheck(command + Arguments{"--help"}).text;
    for (const char* flag : {"--json", "--junit", "--html", "--logits", "-o"}) {
      const bool has_it = std::regex_search(help, std::regex(fmt::format("\n +{}\\b", flag)));
      EXPECT_EQ(tried.contains(fmt::format("{} {}", command.back(), flag)), has_it) << command.back() << flag;
    }
  }
}

TEST_F(Outputs, EachReplacesAnEarlierOneOfItsKindAndNoOther) {
  make();
  succeed(convert({"--format", "gptq"}));
  const Arguments check{"check", "gptq.pack.cpu", "--device", "cpu", "--shard", "1/50"};
  const std::vector<Arguments> commands{check + Arguments{"--json"},     check + Arguments{"--junit"},
                                        check + Arguments{"--html"},     {"inspect", converted, "--json"},
                                        {"dequantize", converted, "-o"}, score(model, {"--logits"})};
  const auto write = [&](const Arguments& command) {
    return quantcheck(command + Arguments{scratch / "output"}, {{"QUANTCHECK_DEVICE", "cpu"}});
  };
  for (const Arguments& first : commands) {
    file("output", "");
    ASSERT_THAT(write(first), Ends(0, ""));
    for (const Arguments& second : commands)
      EXPECT_THAT(write(second), first == second ? Ends(0, "") : Ends(2, "no earlier output of this kind"));
  }
  EXPECT_THAT(quantcheck(check + Arguments{"--json", scratch / "x", "--html", scratch / "x"}), Ends(2, "both name"));
  EXPECT_THAT(quantcheck({"inspect", converted, "--json", converted + "/quant_config.json"}),
              Ends(2, "a part of the model"));
  EXPECT_THAT(quantcheck({"inspect", converted, "--json", "/dev/stdout"}), Ends(0, "quantcheck-checkpoint-report"));
}

TEST_F(Outputs, AGoldenSetReplacesOnlyASetAndAllOfIt) {
  const std::string set = scratch / "set";
  const auto make_set = [&](const Arguments& options) {
    return quantcheck(Arguments{"golden", "make", "-o", set} + options);
  };
  ASSERT_THAT(make_set({"gptq.pack", "exllama.shuffle", "--cases", "2", "--raw"}), Ends(0, ""));
  file("set/notes.txt", "mine");
  file("set/gptq.pack.1.input.codes.bin", "mine");
  ASSERT_THAT(make_set({"gptq.pack", "--cases", "1", "--force"}), Ends(0, ""));
  using testing::Key;
  EXPECT_THAT(contents_of(set), testing::ElementsAre(Key("gptq.pack.0.safetensors"), Key("gptq.pack.1.input.codes.bin"),
                                                     Key("manifest.json"), Key("notes.txt")));

  for (const char* name : {"gptq.pack.1.safetensors", "manifest.json"}) {
    file(fmt::format("set/{}", name), "{}");
    const auto before = contents_of(set);
    EXPECT_THAT(make_set({"gptq.pack", "--force"}), Ends(2, name));
    EXPECT_TRUE(contents_of(set) == before);
  }
}

// The signal comes once the command has begun to write.
TEST_F(Outputs, AnInterruptionLeavesNoPartialFile) {
  const std::string large = scratch / "large";
  ASSERT_THAT(execute({{built_program("make_checkpoint"), large, "1"}}), Ends(0, ""));
  const fs::path place = scratch / "place";
  fs::create_directory(place);
  const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  int interrupted = 0;
  std::signal(SIGINT, SIG_DFL);  // A shell has its background jobs ignore it.
  for (const Arguments& command : std::vector<Arguments>{{"dequantize", large},
                                                         {"repack", large, "--to", "awq"},
                                                         {"golden", "make", "gptq.*", "--shape", "512x512"}}) {
    for (const int signal : {SIGINT, SIGTERM}) {
      const pid_t process =
          start_process({Arguments{built_installation().program} + command + Arguments{"-o", place / "output"},
                         {},
                         {{STDOUT_FILENO, nowhere}}});
      for (int tries = 0; tries < 60'000 && fs::is_empty(place); ++tries)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      kill(process, signal);
      interrupted += wait_for(process).signal == signal ? 1 : 0;
      // On a busy machine it may have finished first.
      fs::remove_all(place / "output");
      EXPECT_THAT(contents_of(place), testing::IsEmpty()) << command[0];
    }
  }
  close(nowhere);
  EXPECT_GT(interrupted, 0);
}

TEST_F(Outputs, AFullDiskIsNoSuccess) {
  for (const char* line :
       {"quantcheck new gptq.pack >/dev/full", "quantcheck --help >/dev/full",
        "quantcheck check gptq.pack.cpu --device cpu >/dev/full", "quantcheck list --json /dev/full"})
    EXPECT_THAT(shell(line), Ends(2, "No space left on device")) << line;
}

}  // namespace
}  // namespace quantcheck
