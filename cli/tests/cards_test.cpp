// Which card the cases meet, and what a pass on a GPU counts for.
#include "cli/tests/fixture.hpp"
#include "device/architectures.hpp"

namespace quantcheck {
namespace {

class Cards : public Program {
 protected:
  Transcript check(std::vector<std::string> arguments, std::map<std::string, std::string> environment = {}) {
    arguments.insert(arguments.begin(), {"check", "--failures", scratch / "failures", "--json", report});
    return quantcheck(arguments, std::move(environment));
  }

  std::string many_sms = built_for_tests("faults/many-sms.so");
};

TEST_F(Cards, AFaultOfOneCardShowsOnThatCardAndIsReplayedThere) {
  EXPECT_THAT(check({many_sms, "--card", "a100", "--shard", "1/20"}), Ends(0, "Device: sim (a100)"));
  EXPECT_THAT(check({many_sms, "--card", "h100"}), Ends(1, "out_of_bounds"));
  const std::string saved = read_json(report)["kernels"][0]["failing_case"]["file"];
  EXPECT_THAT(quantcheck({"replay", saved, many_sms}), Ends(1, "Device: sim (h100)"));
  EXPECT_THAT(quantcheck({"replay", saved, many_sms, "--card", "l4"}), Ends(0, "1 passed"));
  EXPECT_THAT(check({many_sms, "--card", "t4"}), Ends(2, "a100, l4 or h100"));
  EXPECT_THAT(check({many_sms, "--card", "a100", "--arch", "sm_90"}), Ends(2, "cannot run code for sm_90"));
  EXPECT_THAT(check({many_sms, "--card", "a100", "--device", "gpu"}), Ends(2, "a card to simulate"));
}

TEST_F(Cards, AKernelGetsACardThatSuitsItsArchitectures) {
  EXPECT_THAT(check({"awq.matmul.wgmma", "--shard", "1/40"}), Ends(0, "simulated card: h100"));
  EXPECT_THAT(check({"awq.matmul.wgmma", "--card", "a100"}), Ends(3, "it runs on sm_90a, and the card is sm_80"));
  EXPECT_THAT(check({"int8.matmul", "--card", "a100", "--shard", "1/40"}), Ends(0, "1 passed, 0 failed, 0 unchecked"));
}

// Only there do their launches overlap.
TEST_F(Cards, TheOtherProductsRaiseNoAlarmOnHopper) {
  EXPECT_THAT(check({"exl?.matmul.mma", "fp8.matmul.mma", "moe.layer.awq", "--card", "h100", "--shard", "1/12"}),
              Ends(0, "4 passed"));
}

TEST(Architectures, FollowTheRulesOfNvccsTargets) {
  const auto cards_for = [](const std::string& architectures) {
    std::vector<int> cards{80, 89, 90, 100, 103, 120};
    std::erase_if(cards, [&](int card) { return !runs_on(architectures, card); });
    return cards;
  };
  EXPECT_EQ(cards_for("").size(), 6);
  EXPECT_THAT(cards_for("sm_100"), testing::ElementsAre(100, 103, 120));
  EXPECT_THAT(cards_for("sm_100f"), testing::ElementsAre(100, 103));
  EXPECT_THAT(cards_for("sm_90a  sm_100a"), testing::ElementsAre(90, 100));
  EXPECT_THROW(runs_on("hopper", 90), InputError);
}

TEST_F(Cards, ADependentLaunchMustWait) {
  const std::string source = QUANTCHECK_SOURCE_DIR "/faults/launchers/early_launch.cu";
  const std::vector<std::string> early{source, "-I", QUANTCHECK_SOURCE_DIR, "--arch", "sm_90", "--shard", "1/10"};
  const auto with = [&](std::vector<std::string> macros) {
    macros.insert(macros.begin(), early.begin(), early.end());
    return check(macros);
  };
  EXPECT_THAT(with({"-DTRIGGER"}), Ends(0, "1 passed"));
  EXPECT_THAT(with({"-DNO_WAIT"}), Ends(1, "stream_race"));
  EXPECT_THAT(with({"-DNO_WAIT", "-DTRIGGER"}), Ends(1, "wrong_result"));
}

TEST_F(Cards, ADependentLaunchThatWaitsPassesWithMoreAccessesThanCanBeKept) {
  const std::string source = QUANTCHECK_SOURCE_DIR "/faults/launchers/early_launch.cu";
  EXPECT_THAT(check({source, "-I", QUANTCHECK_SOURCE_DIR, "--arch", "sm_90", "--shard", "4/1000",
                     R"(-DSIZES="m=4100 k=128 n=64")"}),
              Ends(0, "1 passed"));
}

TEST_F(Cards, WhatPtxasRefusesDoesNotCompile) {
  write_file_atomically(scratch / "elect.cu",
                        replaced(read_file(QUANTCHECK_SOURCE_DIR "/examples/shuffle_plugin.cu"), "if (i >= count)",
                                 R"(asm volatile("{.reg .pred p; elect.sync _|p, -1;}"); if (i >= count))"));
  EXPECT_THAT(check({scratch / "elect.cu"}), Ends(2, "does_not_compile"));
}

// The fake GPU has 4 multiprocessors, and only the simulator's full-sized card shows the fault.
TEST_F(Cards, AutoOnAGpuAlsoRunsTheSimulator) {
  const std::string libraries =
      fmt::format("{}:{}", built_for_tests("fake_gpu"), built_installation().simulator().parent_path().string());
  const auto on = [&](const char* device) {
    return check({built_for_tests("hazards.so"), "--only", "few_multiprocessors", "--device", device},
                 {{"LD_LIBRARY_PATH", libraries}});
  };
  EXPECT_THAT(on("gpu"), Ends(0, "Device: gpu (Fake GPU)"));
  EXPECT_THAT(on("auto"), Ends(1, "step_failed: on the simulator"));
  EXPECT_EQ(read_json(report)["kernels"][0]["passed_on_gpu"], false);
}

TEST_F(Cards, APassOnAGpuCountsOnlyForTheSameCode) {
  const std::filesystem::path built = built_installation().prefix();
  ASSERT_THAT(execute({{QUANTCHECK_CMAKE, "--install", built, "--prefix", scratch / "prefix"}}), Ends(0, ""));
  ASSERT_THAT(check({"exllama.shuffle.cuda"}), Ends(0, "1 passed"));
  const auto listed_after = [&](const std::string& code) {
    nlohmann::ordered_json recorded = read_json(report);
    recorded["gpu"] = "Fake GPU";
    recorded["kernels"][0].update({{"device", "gpu"}, {"code", code}});
    write_json(scratch / "prefix/lib/quantcheck/gpu_report.json", recorded);
    return execute({{scratch / "prefix/bin/quantcheck", "list", "exllama.shuffle"}});
  };
  EXPECT_THAT(listed_after(read_json(report)["kernels"][0]["code"]), Ends(0, "passed on Fake GPU"));
  EXPECT_THAT(listed_after("another"), Ends(0, "no pass on a real GPU is recorded"));
}

}  // namespace
}  // namespace quantcheck
