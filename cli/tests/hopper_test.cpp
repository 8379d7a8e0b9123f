// Hopper's instructions, through whole programs and through `check`.
#include "cli/tests/fixture.hpp"

namespace quantcheck {
namespace {

class HopperCases : public Program {
 protected:
  static Transcript run_all(const char* mode, const std::string& folder, const char* isa = "") {
    const std::string script = QUANTCHECK_SOURCE_DIR "/ci/hopper-cases";
    return execute(
        {{script, mode, built_for_tests("hopper"), folder, built_installation().program, "sim", "--card", "h100", "--"},
         {{"QUANTCHECK_SIM_ISA", isa}}});
  }
};

TEST_F(HopperCases, EqualTheirModelsAndAWrongRecordingIsNoticed) {
  const std::filesystem::path recording = scratch / "recording";
  ASSERT_THAT(run_all("model", recording), Ends(0, "All 113 cases pass"));
  write_file_atomically(recording / "tma/multicast.bin", "other bytes");
  const Transcript replay = run_all("replay", recording, "portable");
  EXPECT_THAT(replay, Ends(1, "tma multicast:"));
  EXPECT_EQ(replay.text.find("equal to"), replay.text.rfind("equal to")) << replay.text;
}

TEST_F(HopperCases, EqualTheRecordingOfARealCard) {
  const std::string recording = QUANTCHECK_SOURCE_DIR "/recorder/hopper/recorded";
  if (!std::filesystem::exists(recording))
    GTEST_SKIP() << "no recording from a GPU is committed; docs/gpu.md says how to make one";
  EXPECT_THAT(run_all("replay", recording), Ends(0, "cases pass"));
}

class HopperProducts : public Program {
 protected:
  [[nodiscard]] Transcript check_variant(const std::string& variant, std::vector<std::string> flags = {}) const {
    flags.insert(flags.begin(), {"check", built_for_tests("hopper_products.so"), "--only", "*." + variant, "--card",
                                 "h100", "--failures", scratch / "failures", "--json", report});
    return quantcheck(flags);
  }
};

TEST_F(HopperProducts, ACorrectPipelinePasses) { EXPECT_THAT(check_variant("correct"), Ends(0, "1 passed")); }

TEST_F(HopperProducts, AHazardFailsThoughItsResultsAreRightAndCanBeSuppressed) {
  EXPECT_THAT(check_variant("no_fence_before_store", {"--shard", "1/8"}), Ends(1, "missing_proxy_fence"));
  write_file_atomically(scratch / "accepted", "missing_proxy_fence pipelined_product  # To see its results.\n");
  EXPECT_THAT(check_variant("no_fence_before_store", {"--shard", "1/8", "--suppress", scratch / "accepted"}),
              Ends(0, "missing_proxy_fence"));
}

TEST_F(HopperProducts, AFindingThatEndsTheLaunchIsTheCauseAndCannotBeSuppressed) {
  write_file_atomically(scratch / "accepted", "wgmma_in_flight pipelined_product  # In vain.\n");
  const Transcript run = check_variant("promotes_in_flight", {"--suppress", scratch / "accepted"});
  EXPECT_THAT(run, Ends(1, "wgmma_in_flight: "));
  EXPECT_THAT(run.text, testing::Not(testing::HasSubstr("cuda_error")));
}

}  // namespace
}  // namespace quantcheck
