#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <regex>
#include <thread>

#include "cli/tests/tiny_model.hpp"
#include "quant/remote/connection.hpp"
#include "quant/remote/unit.hpp"

namespace quantcheck {
namespace {

class Workers : public TinyModel {
 protected:
  void SetUp() override {
    if (built_installation().installed({"grpc_transport.so"}).empty()) GTEST_SKIP() << "built without gRPC";
    make(R"({"model_type": "mixtral", "num_local_experts": 4, "num_hidden_layers": 1})");
  }
  void TearDown() override {
    for (const pid_t worker : workers) {
      kill(worker, SIGKILL);
      wait_for(worker);
    }
  }

  // Returns its address. `misbehaviour` is one of faults/bad_workers.cpp.
  std::string start(Arguments options = {}, const std::string& misbehaviour = "") {
    const std::string log = scratch / fmt::format("worker-{}.log", workers.size());
    const int output = open(log.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRWXU);
    if (!misbehaviour.empty()) options = options + Arguments{"--kernel", built_for_tests("bad_workers.so")};
    workers.push_back(start_process(
        {Arguments{built_installation().program, "worker", "--listen", "127.0.0.1:0", "--device", "cpu"} + options,
         {{"BAD_WORKER", misbehaviour}, {"TMPDIR", scratch / ""}},
         {{STDOUT_FILENO, output}, {STDERR_FILENO, output}}}));
    close(output);
    for (int tries = 0; tries < 3000; ++tries, std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      const std::string text = read_file(log);
      if (std::smatch match; std::regex_search(text, match, std::regex("Listening on (.*)\n"))) return match[1];
    }
    throw std::runtime_error(read_file(log));
  }

  // Converts with and without workers, and returns what the run with them printed.
  Transcript expect_local_bytes(const Arguments& options, const Arguments& remote,
                                const std::map<std::string, std::string>& environment = {}) {
    succeed(convert(options + Arguments{"-nr"}, "local"));
    Transcript transcript = run(convert(options + remote + Arguments{"-nr"}), environment);
    EXPECT_EQ(transcript.status, 0) << transcript.text;
    EXPECT_TRUE(contents_of(converted) == contents_of(scratch / "local/model"));
    return transcript;
  }
  Index tensors_of(const std::string& worker) const {
    return read_json(report).at("encoding").at("places").at(worker).at("tensors");
  }

  std::string file_with(const std::string& name, const std::string& content) const {
    write_file_atomically(scratch / name, content);
    return scratch / name;
  }

  Arguments gptq{"--format", "gptq", "--asym", "--act-order"};
  std::vector<pid_t> workers;
};

TEST_F(Workers, GiveTheLocalBytesInEveryFormat) {
  const std::string first = start();
  const std::string second = start();
  for (const Arguments& format :
       {gptq, Arguments{"--format", "gptq", "--rtn", "--sym"}, {"--format", "awq"}, {"-b", "5"}}) {
    const Transcript transcript =
        expect_local_bytes(format, {}, {{"EXL3_REMOTE_WORKERS", fmt::format(" {},, {} ,", first, second)}});
    EXPECT_THAT(transcript.text, testing::Not(testing::HasSubstr("failed")));
    EXPECT_GT(std::min(tensors_of(first), tensors_of(second)), 0);
    EXPECT_THAT(transcript, Ends(0, " 0  " + first));
    EXPECT_THAT(run({"inspect", converted}), Ends(0, "Faults: 0."));
    EXPECT_LT(divergence(converted), 0.3);
  }
  make(R"({"model_type": "mixtral", "num_local_experts": 2, "num_hidden_layers": 1})");
  expect_local_bytes({"--format", "exl3", "-hb", "16"}, {"--workers", first});
  EXPECT_GT(tensors_of(first), 0);
  EXPECT_LT(divergence(converted), 0.3);
}

TEST_F(Workers, AFailingOneOnlyCostsTime) {
  const std::string sound = start();
  for (const auto& [misbehaviour, cause] : std::map<std::string, std::string>{{"dies", "unreachable"},
                                                                              {"hangs", "no reply within"},
                                                                              {"lies", "and the worker states"},
                                                                              {"bungles", "too much for its width"}}) {
    const std::string bad = start({}, misbehaviour);
    const Transcript transcript = expect_local_bytes(gptq, {"--workers", fmt::format("{},{}", bad, sound),
                                                            "--worker-timeout", misbehaviour == "hangs" ? "1" : "60"});
    EXPECT_THAT(
        transcript.text,
        testing::ContainsRegex(fmt::format(
            "The worker {} failed on model.layers.0.self_attn.o_proj, which goes elsewhere: [^\n]*{}", bad, cause)));
    EXPECT_EQ(tensors_of(bad), 0);
  }
}

// Without keepalive this would wait for --worker-timeout, and say so.
TEST_F(Workers, AFrozenOneIsNoticedWithinHalfAMinute) {
  const std::string frozen = start({}, "freezes");
  const Transcript transcript = expect_local_bytes(gptq, {"--workers", frozen, "--worker-timeout", "30"});
  EXPECT_THAT(transcript, Ends(0, "which goes elsewhere: unreachable"));
  EXPECT_THAT(transcript.text, testing::Not(testing::HasSubstr("no reply within")));
}

TEST_F(Workers, AFrozenClientLosesItsPlaceWithinHalfAMinute) {
  const quant::Destination worker{.address = start(), .timeout = std::chrono::hours(1)};
  // The client waits for a unit that never comes.
  ASSERT_EQ(mkfifo((scratch / "pipe").c_str(), S_IRWXU), 0);
  const pid_t client = fork();
  if (client == 0) {
    quant::load_transport(built_installation()).call(worker, scratch / "pipe", scratch / "reply", 1, {});
    std::_Exit(0);
  }
  workers.push_back(client);

  const auto comes_to_hold = [&](bool wanted) {
    for (int tries = 0; tries < 300; ++tries, std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
      // Each unit has a folder within the worker's.
      const bool holds = shell(fmt::format("ls -d {}/quantcheck-*/quantcheck-*", (scratch / ".").string())).status == 0;
      if (holds == wanted) return true;
    }
    return false;
  };
  ASSERT_TRUE(comes_to_hold(true));
  kill(client, SIGSTOP);
  EXPECT_TRUE(comes_to_hold(false));
}

TEST_F(Workers, OneThatCannotBeReachedIsSetAside) {
  make(R"({"model_type": "mixtral", "num_local_experts": 4, "num_hidden_layers": 3})");
  const std::string gone = start();
  kill(workers[0], SIGKILL);
  EXPECT_THAT(expect_local_bytes(gptq, {"--workers", gone}), Ends(0, "It is set aside"));
  // Fewer than there are modules.
  EXPECT_LT(read_json(report).at("encoding").at("places").at(gone).at("failures"), 6);
  EXPECT_THAT(run(convert({"--workers", "nowhere"})), Ends(2, "'nowhere' is not HOST:PORT"));
}

TEST_F(Workers, AskForTheirTokenAndProveWhoTheyAre) {
  const auto certificate = [&](const std::string& name) {
    EXPECT_THAT(execute({{"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                          "-subj", "/CN=worker", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout",
                          scratch / (name + ".key"), "-out", scratch / name}}),
                Ends(0, ""));
    return (scratch / name).string();
  };
  const std::string own = certificate("own");
  const std::string token = file_with("token", "secret\r\n");
  const std::string worker = start({"--tls-cert", own, "--tls-key", own + ".key", "--token-file", token});
  const auto with = [&](const Arguments& options) {
    return expect_local_bytes(gptq, Arguments{"--workers", worker} + options);
  };
  with({"--worker-ca", own, "--worker-token-file", token});
  EXPECT_GT(tensors_of(worker), 0);
  EXPECT_THAT(with({"--worker-ca", own, "--worker-token-file", file_with("wrong", "secres")}),
              Ends(0, "the token is wrong or missing"));
  EXPECT_THAT(with({"--worker-ca", own}), Ends(0, "the token is wrong or missing"));
  EXPECT_THAT(with({"--worker-ca", certificate("other"), "--worker-token-file", token}), Ends(0, "unreachable"));
  EXPECT_EQ(tensors_of(worker), 0);
}

TEST_F(Workers, NeedTlsAndATokenBeyondLoopback) {
  for (const char* address : {"0.0.0.0:1", "[::]:1", "127.0.0.1.example:1", "127.0.0.256:1"})
    EXPECT_FALSE(quant::is_loopback(address)) << address;
  EXPECT_THAT(quantcheck({"worker", "--listen", "0.0.0.0:0", "--token-file", file_with("token", "secret")}),
              Ends(2, "needs --tls-cert"));
  EXPECT_THAT(quantcheck({"worker", "--device", "cpu", "--listen", start()}), Ends(2, "cannot listen on"));
}

TEST_F(Workers, RefuseWhatIsMalformedTooLargeOrOfAnotherVersion) {
  quant::Destination worker{.address = start({"--max-unit-size", "0.05"}), .timeout = std::chrono::minutes(1)};
  const Tensor matrix({DType::kF16, {32, 32}});
  quant::Factor factor{to_tensor(DType::kI32, identity_order(32)), {}, Tensor({DType::kF32, {32}})};
  const auto ask = [&](const Tensor& weights_sent, const quant::Target& target) -> std::string {
    quant::write_unit(scratch / "unit", {&factor, {{"layer", &weights_sent, target}}});
    try {
      quant::load_transport(built_installation()).call(worker, scratch / "unit", scratch / "reply", 1 << 20, {});
      return "answered";
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  };
  using testing::HasSubstr;
  const quant::Target exl2{.setting = {{4}, {1}, {32}}};
  EXPECT_THAT(ask(Tensor({DType::kF16, {32, 1024}}), exl2), HasSubstr("more than 52428 bytes"));
  EXPECT_THAT(ask(Tensor({DType::kF32, {32, 32}}), exl2), HasSubstr("fp16 matrix"));
  EXPECT_THAT(ask(matrix, {.format = &gptq_format(), .bits = 40}), HasSubstr("40"));
  EXPECT_THAT(ask(matrix, {.format = &gptq_format(), .bits = 4, .group_size = 0}), HasSubstr("group size"));
  EXPECT_EQ(ask(matrix, exl2), "answered");
  factor.perm.set(3, 1000);
  EXPECT_THAT(ask(matrix, exl2), HasSubstr("perm"));
  worker.protocol = "2";
  EXPECT_THAT(ask(matrix, exl2), HasSubstr("only protocol version 1"));
}

}  // namespace
}  // namespace quantcheck
