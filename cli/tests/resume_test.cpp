#include <fcntl.h>

#include <csignal>
#include <thread>

#include "cli/tests/tiny_model.hpp"
#include "quant/convert/job_folder.hpp"
#include "reference/random.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

class Resume : public TinyModel {
 protected:
  // No file can grow past so many blocks of 512 bytes, as on a full disk. Unless it is trapped, the signal kills the
  // job in the middle of that write.
  Transcript run_with_room(int blocks, const Arguments& arguments, bool trapped) const {
    const std::string script = fmt::format(R"({}ulimit -c 0; ulimit -f {}; exec "$@" --device cpu >/dev/null)",
                                           trapped ? "trap '' XFSZ; " : "", blocks);
    return execute({Arguments{"sh", "-c", script, "sh", built_installation().program} + arguments});
  }

  // Where job.json has grown too large.
  void stop_halfway() const {
    make();
    ASSERT_THAT(run_with_room(120, convert({"-mr", "1"}), true), Ends(2, "cannot write"));
  }
};

TEST_F(Resume, TwentyKillsAtRandomMomentsChangeNoByte) {
  using Clock = std::chrono::steady_clock;
  make(R"({"num_hidden_layers": 3})");
  const Clock::time_point start = Clock::now();
  const nlohmann::ordered_json layers = succeed(convert({}, "whole"), {{"OMP_NUM_THREADS", "1"}}).at("layers");
  const auto duration = Clock::now() - start;
  const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  Random random(1);
  for (int kills = 0; kills < 20;) {
    fs::remove_all(out);
    for (Ending ending{.signal = SIGKILL}; ending.signal != 0 && kills < 20; kills += ending.signal != 0 ? 1 : 0) {
      const pid_t process = start_process({Arguments{built_installation().program} + convert({"--device", "cpu"}),
                                           {{"OMP_NUM_THREADS", std::to_string(1 + kills % 3)}},
                                           {{STDOUT_FILENO, nowhere}, {STDERR_FILENO, nowhere}}});
      std::this_thread::sleep_for(duration * random.uniform() * 0.6);
      kill(process, SIGKILL);
      ending = wait_for(process);
      ASSERT_EQ(ending.code, 0);
    }
    EXPECT_EQ(succeed(convert()).at("layers"), layers);
    EXPECT_TRUE(contents_of(converted) == contents_of(scratch / "whole/model"));
    EXPECT_EQ(read_file(out + "/measurement.json"), read_file(scratch / "whole/measurement.json"));
    EXPECT_THAT(contents_of(out + "/job-files"), testing::ElementsAre(testing::Key("written.json")));
  }
  close(nowhere);
}

// The catalogue's resume-state-truncated. Each limit lets the job get further than the last.
TEST_F(Resume, SurvivesAFullDiskAndAWriteCutShort) {
  make(R"({"vocab_size": 1024})");
  const Arguments options{"-mr", "1", "-ml", "16"};
  succeed(convert(options, "whole"));
  for (const bool trapped : {true, false}) {
    fs::remove_all(out);
    for (const int blocks : {1, 8, 30, 60, 150, 300}) {
      const Transcript stopped = run_with_room(blocks, convert(options), trapped);
      EXPECT_EQ(stopped.status, trapped ? 2 : -SIGXFSZ) << blocks << stopped.text;
    }
    EXPECT_THAT(run({"convert", "-o", out}), Ends(0, "Resuming the job at: compile"));
    EXPECT_TRUE(contents_of(converted) == contents_of(scratch / "whole/model"));
  }
}

TEST_F(Resume, PrintsTheStoredOptionsAndRefusesOthers) {
  stop_halfway();
  EXPECT_THAT(run(convert({"-mr", "1", "-b", "5"})), Ends(2, "--bits is 5.0, and the job has 4.156"));
  EXPECT_THAT(run(convert()), Ends(2, "--measurement_rows is 4, and the job has 1"));
  EXPECT_THAT(run({"convert", "-o", out, "-r", "2"}), Ends(2, "--dataset_rows is 2"));
  const Transcript resumed = run({"convert", "-o", out, "-gr", "1"});
  EXPECT_THAT(resumed, Ends(0, "Resuming the job at: measure, model.layers.1.mlp\nStored options: --bits 4.156"));
  EXPECT_THAT(run({"convert", "-o", out}), Ends(0, "Perplexity on 4 calibration rows"));
  EXPECT_THAT(run({"convert", "-o", scratch / "nowhere"}), Ends(2, "has no job to resume"));
}

TEST_F(Resume, RefusesChangedInputsAndDamage) {
  stop_halfway();
  for (const auto& [file, cause] :
       std::map<std::string, std::string>{{weights, "an input has changed"},
                                          {tokens, "an input has changed"},
                                          {out + "/job-files/tokens.safetensors", "the job is damaged"}}) {
    const std::string content = read_file(file);
    write_file_atomically(file, content.substr(0, content.size() - 1) + static_cast<char>(content.back() ^ 1));
    const Transcript refused = run({"convert", "-o", out});
    EXPECT_THAT(refused, Ends(2, cause));
    EXPECT_THAT(refused, Ends(2, fs::path(file).filename().string()));
    write_file_atomically(file, content);
  }
  edit_json(out + "/job.json", [](auto& job) { job["module"] = 1; });
  EXPECT_THAT(run({"convert", "-o", out}), Ends(2, "checksum"));
  fs::resize_file(out + "/job.json", 100);
  EXPECT_THAT(run({"convert", "-o", out}), Ends(2, "the job is damaged"));
  EXPECT_THAT(run(convert({"-nr"})), Ends(0, "Model:"));
}

TEST_F(Resume, StartingAgainKeepsAFileThatTheUserSwappedIn) {
  make();
  for (const char* name :
       {"model/output.safetensors", "model/config.json", "model/tokenizer.json", "measurement.json", "job.json"}) {
    fs::remove_all(out);
    succeed(convert({"-mr", "1", "-ml", "8"}));
    write_file_atomically(fs::path(out) / name, "mine");
    const auto before = contents_of(out);
    EXPECT_THAT(run(convert({"-nr"})), Ends(2, name + std::string(" is in the way")));
    EXPECT_TRUE(contents_of(out) == before) << name;
  }
}

TEST_F(Resume, APlugInOfTheJobsMustBeNamedAgain) {
  make();
  const std::string plugin = scratch / "my kernels.so";
  fs::copy_file(built_installation().libraries() / "cpu_kernels.so", plugin);
  ASSERT_THAT(run_with_room(120, convert({"-mr", "1", "--kernel", plugin}), true), Ends(2, "cannot write"));
  const Transcript refused = quantcheck({"convert", "-o", out, "--device", "cpu"});
  EXPECT_THAT(refused, Ends(2, "only the command line may name code"));
  EXPECT_THAT(shell(advice_of(refused)), Ends(0, "Model:"));
}

TEST_F(Resume, VerifyingAFinishedJobChecksNothing) {
  make();
  succeed(convert({"--format", "gptq"}));
  EXPECT_THAT(run({"convert", "-o", out, "--verify"}), Ends(3, "--verify had nothing to judge"));
}

TEST_F(Resume, RefusesASecondProcess) {
  stop_halfway();
  const quant::JobFolder first(out);
  EXPECT_THAT(run(convert({"-nr"})), Ends(2, "another process is working on this job"));
}

TEST_F(Resume, StartingAgainRemovesOnlyAJobsFiles) {
  make();
  write_file_atomically(out + "/notes.txt", "mine");
  EXPECT_THAT(run(convert()), Ends(0, "warning: " + out + " is not empty"));
  const Arguments others{out + "/notes.txt", converted + "/README.md", out + "/job-files/own.safetensors"};
  for (const std::string& file : others) write_file_atomically(file, "mine");
  EXPECT_THAT(run(convert({"-nr", "-r", "9"})), Ends(2, "too little text"));
  EXPECT_TRUE(fs::exists(converted + "/output.safetensors"));
  succeed(convert({"-nr", "--format", "awq", "-cf", scratch / "elsewhere"}));
  EXPECT_FALSE(fs::exists(converted + "/output.safetensors") || fs::exists(out + "/measurement.json"));
  succeed(convert({"-nr", "--format", "gptq"}));
  EXPECT_TRUE(fs::exists(scratch / "elsewhere/model.safetensors"));
  for (const std::string& file : others) EXPECT_EQ(read_file(file), "mine");

  write_file_atomically(scratch / "theirs/job.json", "{}");
  EXPECT_THAT(run(convert({"-nr"}, "theirs")), Ends(2, "job.json is in the way"));
}

}  // namespace
}  // namespace quantcheck
