// check, replay and list.
#include "cli/tests/fixture.hpp"
#include "device/backend.hpp"
#include "io/safetensors.hpp"
#include "properties/problem.hpp"
#include "reference/random.hpp"

namespace quantcheck {
namespace {

using Check = Program;

TEST_F(Check, ReportsEachKernelAsJson) {
  EXPECT_THAT(quantcheck({"check", "exllama.s*", "gptq.pack", "--seed", "5", "--json", report}),
              Ends(0, "4 passed, 0 failed, 0 unchecked"));
  const nlohmann::ordered_json json = read_json(report);
  EXPECT_EQ(json["device"], "sim");
  EXPECT_EQ(json["seed"], 5);
  const auto& first = json["kernels"][0];
  EXPECT_EQ(first["name"], "exllama.shuffle.cuda");
  EXPECT_EQ(first["contract"], "exllama.shuffle");
  EXPECT_EQ(first["device"], "sim");
  EXPECT_EQ(first["verdict"], "pass");
  EXPECT_GT(first["cases"], 0);
  EXPECT_EQ(first["findings"], nlohmann::ordered_json::array());
}

TEST_F(Check, SavesAFailureThatReplays) {
  const std::string folder = scratch / "it's here";
  EXPECT_THAT(
      quantcheck({"check", built_for_tests("faults/three-bit-straddle.so"), "--failures", folder, "--json", report}),
      Ends(1, R"(it'\''s here)"));
  const nlohmann::ordered_json kernels = read_json(report)["kernels"];
  EXPECT_EQ(kernels[1]["verdict"], "pass");
  EXPECT_EQ(kernels[0]["verdict"], "fail");
  const auto& failure = kernels[0]["failing_case"];
  EXPECT_EQ(failure["scalars"]["bits"], 3);
  EXPECT_EQ(failure["scalars"]["k"], 32);
  EXPECT_THAT(shell(replay_line()), Ends(1, kernels[0]["findings"][0]["message"].get<std::string>()));
  EXPECT_THAT(quantcheck({"replay", failure["file"], "gptq.*"}), Ends(0, "1 passed"));
}

TEST_F(Check, FindingsAndVerdictsDoNotDependOnHostThreadsOrJobs) {
  const auto report_with = [&](const char* threads) {
    const Transcript run =
        quantcheck({"check", "gptq.quantize.cuda", built_for_tests("faults/order-refill-no-barrier.so"), "--failures",
                    scratch / "failures", "--json", report},
                   {{"QUANTCHECK_SIM_THREADS", threads}, {"QUANTCHECK_JOBS", threads}});
    EXPECT_THAT(run, Ends(1, "shared_race"));
    return read_json(report);
  };
  EXPECT_EQ(report_with("1"), report_with("4"));
}

TEST_F(Check, BadInputOutranksAFaultWhichOutranksUnchecked) {
  const auto only = [&](const std::string& glob) {
    return quantcheck({"check", built_for_tests("misbehaving.so"), "--only", glob, "--failures", scratch / "failures"});
  };
  EXPECT_THAT(only("refuses_*"), Ends(3, "too wide"));
  EXPECT_THAT(only("[ri][de]*"), Ends(1, "1 passed, 1 failed, 1 unchecked"));
  EXPECT_THAT(only("[bi][ad]*"), Ends(2, "the rule 'rows%8'"));
  EXPECT_THAT(only("unknown*"), Ends(2, "no contract 'exllama.juggle'"));
  EXPECT_THAT(quantcheck({"check", "gptq.pack", "--device", "cpu"}), Ends(3, "it is a CUDA kernel"));
}

TEST_F(Check, AGpuIsNeverReplacedByTheSimulator) {
  const bool has_gpu = !find_gpu().name.empty();
  EXPECT_THAT(quantcheck({"check", "gptq.pack"}, {{"QUANTCHECK_DEVICE", "gpu"}}),
              has_gpu ? Ends(0, "Device: gpu") : Ends(2, "no GPU was found"));
  EXPECT_THAT(quantcheck({"check", "gptq.pack", "--device", "auto"}), Ends(0, has_gpu ? "Device: gpu" : "Device: sim"));
}

TEST_F(Check, BadUsageIsStatusTwo) {
  write_file_atomically(scratch / "text.so", "not a library");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{}, "a command is missing"},
      {{"chekc"}, "chekc"},
      {{"check", "nothing*"}, "no built-in kernel matches 'nothing*'"},
      {{"check", "--level", "thorough"}, "thorough"},
      {{"check", "--seed", "-1"}, "--seed"},
      {{"check", "--device", "tpu"}, "'tpu'"},
      {{"check", "missing.so"}, "missing.so: there is no such file"},
      {{"check", scratch / "text.so"}, "text.so"},
      {{"check", built_installation().stand_ins()[0].string()}, "does not export qc_get_plugin"},
      {{"check", "--json", scratch / "text.so" / "report.json"}, "cannot write"},
      {{"check", "--model", scratch / "text.so"}, "text.so"},
      {{"replay", QUANTCHECK_SOURCE_DIR "/golden/upstream/exl2/rtn_ties.safetensors"}, "not a QuantCheck case"},
      {{"list", "gptq"}, "known are"}};
  for (const auto& [arguments, cause] : cases) EXPECT_THAT(quantcheck(arguments), Ends(2, cause));
  EXPECT_THAT(quantcheck({"check"}, {{"QUANTCHECK_SIM_THREADS", "many"}}), Ends(2, "QUANTCHECK_SIM_THREADS is 'many'"));
}

TEST_F(Check, DrawsLayersFromAModelFolder) {
  Random random(1);
  const Tensor matrix =
      to_tensor(DType::kBF16, tabulate<float>(96, 160, [&](Index, Index) { return random.normal() / 32; }));
  const std::string bytes = serialize_safetensors(
      {{"embed_tokens.weight", matrix}, {"mlp.up_proj.weight", matrix}, {"attn.c_attn.weight", matrix}}, {});
  write_file_atomically(scratch / "model" / "model.safetensors", bytes);
  const Transcript run = quantcheck({"check", "gptq.[dpr]*", "--model", scratch / "model", "--json", report});
  EXPECT_THAT(run, Ends(0, "mlp.up_proj.weight, K = 160, N = 96"));
  EXPECT_THAT(run, Ends(0, "attn.c_attn.weight, K = 96, N = 160"));
  EXPECT_EQ(read_json(report)["kernels"][0]["model_layers"].size(), 2);

  write_file_atomically(scratch / "model" / "model.safetensors", bytes.substr(0, bytes.size() - 1));
  EXPECT_THAT(quantcheck({"check", "--model", scratch / "model"}), Ends(2, "truncated"));
}

TEST_F(Check, ListShowsKernelsAndTensors) {
  EXPECT_THAT(quantcheck({"list"}), Ends(0, "marlin.repack.cuda"));
  EXPECT_THAT(quantcheck({"list", "model.rope"}).text, testing::ContainsRegex("rope.cpu +runs on the CPU"));
  EXPECT_THAT(quantcheck({"list", "gptq.dequantize", "--json", report}), Ends(0, "I32 [k*bits/32, n]"));
  EXPECT_EQ(read_json(report)["contracts"][0]["tensors"][0]["name"], "qweight");
  EXPECT_THAT(quantcheck({"list", "mxfp4.quantize"}), Ends(0, "floor, even, rceil"));
}

}  // namespace
}  // namespace quantcheck
