// The pipeline through the CUDA kernels.
#include <quantcheck/sim.h>

#include "cli/tests/tiny_model.hpp"

namespace quantcheck {
namespace {

class CudaPipeline : public TinyModel {
 protected:
  static Arguments on_cuda() { return {"--device", device_under_test() == DeviceKind::kGpu ? "gpu" : "sim"}; }

  // The GPU bundle has no CPU kernels, and brings the results that they gave where it was built.
  nlohmann::ordered_json on_cpu(const Arguments& arguments, const std::string& name) const {
    const std::string recorded = built_for_tests("cpu_results/" + name + ".json");
    if (!built_installation().installed({"cpu_kernels.so"}).empty()) write_json(recorded, succeed(arguments));
    return read_json(recorded);
  }

  static std::set<std::string> kernels_of(const nlohmann::ordered_json& result, const std::string& layer) {
    return std::ranges::find(result.at("layer_kernels"), layer,
                             [](const auto& entry) { return json_text(entry, "name"); })
        ->at("kernels");
  }

  static constexpr const char* kOneBlock = R"({"num_hidden_layers": 1})";
  static constexpr const char* kUp = "model.layers.0.mlp.up_proj";
};

class CudaFormat : public CudaPipeline, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Formats, CudaFormat, testing::Values("exl2", "gptq", "awq"),
                         [](const auto& test) { return test.param; });

TEST_P(CudaFormat, ConvertsAndRunsAsTheCpuDoes) {
  make(kOneBlock);
  const std::string format = GetParam();
  const Arguments options =
      Arguments{"--format", format, "-gr", "2"} + (format == "exl2" ? Arguments{"-mr", "1"} : Arguments());
  const nlohmann::ordered_json wanted = on_cpu(convert(options, "cpu"), format);
  const nlohmann::ordered_json found = succeed(convert(options + on_cuda() + Arguments{"--verify"}));
  ASSERT_EQ(found.at("layers").size(), wanted.at("layers").size());
  for (std::size_t i = 0; i < found.at("layers").size(); ++i) {
    const double ratio =
        found.at("layers")[i].at("error").get<double>() / wanted.at("layers")[i].at("error").get<double>();
    EXPECT_NEAR(ratio * ratio, 1, 0.01) << found.at("layers")[i];
  }
  for (const auto& kernel : found.at("kernels")) {
    EXPECT_FALSE(json_text(kernel, "name").ends_with(".cpu"));
    EXPECT_GT(kernel.at("verified_calls"), 0) << kernel;
  }
  const nlohmann::ordered_json generated = succeed(
      Arguments{"infer", converted, "--prompt-ids", "5,6,7", "-n", "4", "--ignore-eos", "--verify"} + on_cuda());
  EXPECT_THAT(kernels_of(generated, kUp), testing::ElementsAre(format + ".matmul.mma"));
  EXPECT_EQ(generated.at("token_ids").size(), 4);
}

TEST_F(CudaPipeline, AChosenKernelGetsTheLayersInItsOwnLayout) {
  make(R"({"num_hidden_layers": 1, "hidden_size": 128})");
  succeed(convert({"--format", "awq", "--group-size", "64"}));
  const Arguments scoring = score(converted, {"--rows", "1", "--length", "16"});
  const double wanted = succeed(scoring).at("perplexity");
  for (const Arguments& choice : std::vector<Arguments>{{"awq.matmul.exllama"},
                                                        {"exllama.matmul.mma", "--exllama-version", "1"},
                                                        {"exllama.matmul.mma", "--exllama-version", "2"},
                                                        {"marlin.matmul.mma"},
                                                        {"gptq.matmul.cublas"}}) {
    const nlohmann::ordered_json result = succeed(scoring + on_cuda() + Arguments{"--verify", "--kernel"} + choice);
    EXPECT_THAT(kernels_of(result, kUp), testing::ElementsAre(choice[0]));
    EXPECT_NEAR(result.at("perplexity").get<double>() / wanted, 1, 0.01) << choice.back();
  }
  EXPECT_THAT(run(scoring + on_cuda() + Arguments{"--kernel", "exl2.matmul.mma"}),
              Ends(3, "exl2.matmul.mma never ran"));
  EXPECT_THAT(run(scoring + Arguments{"--kernel", "awq.matmul.mma"}), Ends(2, "the device is cpu"));
}

TEST_F(CudaPipeline, AUsersSourceTakesTheCallsThatItAccepts) {
  make(R"({"num_hidden_layers": 1, "hidden_size": 128})");
  succeed(convert({"--format", "gptq", "--sym"}));
  const std::string source = QUANTCHECK_SOURCE_DIR "/examples/gemv/adapter.cu";
  const Arguments scoring =
      score(converted, {"--rows", "1", "--length", "20", "--verify", "--kernel", source}) + on_cuda();
  EXPECT_THAT(run(scoring), Ends(3, "never ran: it accepts only m<=16"));
  EXPECT_THAT(kernels_of(succeed(scoring + Arguments{"--small-m"}), kUp), testing::ElementsAre("gptq.matmul.gemv"));
}

class CudaMixtral : public CudaPipeline {
 protected:
  struct Scored {
    Floats logits;
    std::set<std::string> expert_kernels;
    std::map<std::string, int> calls;  // By kernel.
  };

  void make_converted(const Arguments& options, const std::string& activation = "silu") const {
    const nlohmann::ordered_json config{
        {"model_type", "mixtral"}, {"num_local_experts", 4}, {"num_hidden_layers", 1}, {"hidden_act", activation}};
    make(config.dump());
    succeed(convert(options + Arguments{"-nr"}));
  }

  [[nodiscard]] Arguments scoring(const Arguments& options) const {
    return score(converted, {"--rows", "1", "--length", "16", "--logits", scratch / "logits"}) + on_cuda() + options;
  }

  // Each kernel that ran must also have been judged.
  Scored verified(const Arguments& options = {}) const {
    const nlohmann::ordered_json result = succeed(scoring(Arguments{"--verify"} + options));
    Scored scored{to_matrix<float>(SafetensorsFile(scratch / "logits").read("logits")),
                  kernels_of(result, "model.layers.0.block_sparse_moe.experts.1.w2")};
    for (const auto& kernel : result.at("kernels")) {
      EXPECT_GT(kernel.at("verified_calls"), 0) << kernel;
      scored.calls[json_text(kernel, "name")] = kernel.at("calls");
    }
    return scored;
  }

  // The paths round to fp16 in different places.
  static void expect_same_logits(const Scored& found, const Scored& wanted) {
    EXPECT_LT((found.logits - wanted.logits).norm(), 0.002 * wanted.logits.norm());
  }
};

TEST_F(CudaMixtral, GroupedKernelsGiveTheLogitsOfAProductForEachExpert) {
  using testing::ElementsAre;
  for (const Arguments& format : std::vector<Arguments>{{"awq"}, {"gptq", "-b", "3", "--act-order", "--asym"}}) {
    SCOPED_TRACE(format[0]);
    make_converted(Arguments{"--group-size", "32", "--format"} + format);
    const std::string dense = format[0] + ".matmul.mma";
    const std::string layer = "moe.layer." + format[0];
    const std::string grouped = "moe.matmul." + format[0];

    const Scored each = verified({"--kernel", dense});
    EXPECT_THAT(each.expert_kernels, ElementsAre(dense));
    EXPECT_EQ(each.calls.at("moe.route.cuda"), 1);

    const Scored whole = verified();
    expect_same_logits(whole, each);
    EXPECT_THAT(whole.expert_kernels, ElementsAre(layer));
    EXPECT_EQ(whole.calls.at(layer), 1);
    EXPECT_EQ(whole.calls.at(dense), 4) << "only attention is left to it";

    const Scored pieces = verified({"--small-m"});
    expect_same_logits(pieces, each);
    EXPECT_EQ(pieces.calls.at(layer), 2);

    const Scored steps = verified({"--kernel", grouped});
    expect_same_logits(steps, each);
    EXPECT_EQ(steps.calls.at("moe.align.cuda"), 1);
    EXPECT_EQ(steps.calls.at(grouped), 2);
  }
  EXPECT_THAT(run(scoring({"--kernel", "moe.layer.awq"})),
              Ends(3, "never ran: its format is awq, and that of the weights gptq"));
}

TEST_F(CudaMixtral, ExpertsThatNoGroupedKernelTakesGetAProductEach) {
  make_converted({"--format", "gptq", "--rtn"}, "gelu");
  EXPECT_THAT(verified().expert_kernels, testing::ElementsAre("gptq.matmul.mma"));
  EXPECT_THAT(run(score(model, {"--rows", "1", "--length", "4", "--kernel", "moe.layer.gptq"}) + on_cuda()),
              Ends(3, "moe.layer.gptq never ran"));
}

TEST_F(CudaPipeline, WrongKernelsAreCaughtLive) {
  make(kOneBlock);
  const auto with_fault = [&](const std::string& name) {
    return on_cuda() + Arguments{"--kernel", built_for_tests("faults/" + name + ".so")};
  };
  EXPECT_THAT(run(score(model, with_fault("rope-turns-backwards"))), Ends(0, "Perplexity"));
  EXPECT_THAT(run(score(model, with_fault("rope-turns-backwards") + Arguments{"--verify"})),
              Ends(1, "model.rope.cuda: wrong_result: x[1, 0]"));
  EXPECT_THAT(run(convert(Arguments{"--format", "awq", "--rtn"} + with_fault("awq-pairs-not-interleaved"))),
              Ends(1, "read_back: weight [0, "));
  EXPECT_FALSE(read_json(out + "/job.json").at("files").contains("job-files/module-0.safetensors"));
}

TEST_F(CudaMixtral, WrongKernelsAreCaughtLive) {
  make_converted({"--format", "awq", "--rtn"});
  const auto with_fault = [&](const std::string& name) {
    return run(scoring({"--verify", "--kernel", built_for_tests("faults/" + name + ".so")}));
  };
  EXPECT_THAT(with_fault("route-never-renormalizes"), Ends(1, "moe.route.cuda: wrong_result: topk_weights[0, 0]"));
  EXPECT_THAT(with_fault("layer-router-weight-missing"), Ends(1, "moe.layer.awq: wrong_result: y["));
}

TEST_F(CudaPipeline, WorkMovesOnWhenMemoryRunsOut) {
  make(R"({"num_hidden_layers": 1, "intermediate_size": 256})");
  const Arguments options{"--format", "gptq",     "--act-order", "-r",        "2",  "-l",
                          "16",       "--device", "sim",         "--devices", "0,1"};
  const auto with_memory = [&](const char* bytes, const char* name) {
    return run(convert(options, name), {{QC_SIM_MEMORY_VARIABLE, bytes}});
  };
  ASSERT_THAT(with_memory("9000000,9000000", "roomy"), Ends(0, ""));
  EXPECT_TRUE(read_json(report).at("moves").empty());

  const Transcript second = with_memory("460000,9000000", "second");
  EXPECT_THAT(second, Ends(0, "mlp.down_proj: out of memory on sim:0; factoring moves to sim:1"));
  EXPECT_THAT(second, Ends(0, "mlp.down_proj: out of memory on sim:0; quantizing moves to sim:1"));
  EXPECT_TRUE(contents_of(scratch / "second/model") == contents_of(scratch / "roomy/model"));

  make(R"({"intermediate_size": 256})");
  const Transcript third = with_memory("460000,650000", "third");
  ASSERT_THAT(third, Ends(0, "out of memory on sim:1; factoring moves to cpu"));
  EXPECT_THAT(third.text, testing::Not(testing::ContainsRegex("layers.1.*out of memory")));
  const nlohmann::ordered_json moves{{"factoring", "cpu"}, {"quantizing", "sim:1"}};
  EXPECT_EQ(read_json(scratch / "third/job.json").at("moves"), moves);
  const nlohmann::ordered_json layers = read_json(report).at("layers");
  for (const auto& layer : layers) EXPECT_EQ(layer.at("damping_retries"), 0);

  EXPECT_THAT(with_memory("9000000", "one"), Ends(2, "there is no CUDA device 1"));
  EXPECT_THAT(with_memory("1000,1000", "none"), Ends(3, "out of memory"));
}

}  // namespace
}  // namespace quantcheck
