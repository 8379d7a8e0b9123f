// declare, on small plug-ins. `ci/full declare` has the whole study.
#include "cli/tests/fixture.hpp"

namespace quantcheck {
namespace {

class DeclareCommand : public Program {
 protected:
  Transcript declare(const std::string& plugin, const std::string& kernel) const {
    return quantcheck(
        {"declare", built_for_tests(plugin), "--only", kernel, "--json", report, "--failures", scratch / "failures"});
  }
  [[nodiscard]] nlohmann::ordered_json entry() const { return read_json(report)["kernels"][0]; }
};

TEST_F(DeclareCommand, GivesTheLineAndItsEvidence) {
  EXPECT_THAT(declare("cheats.so", "honest"), Ends(0, R"(.arithmetic = "weights=exact",)"));
  const nlohmann::ordered_json found = entry();
  EXPECT_EQ(found["check"]["verdict"], "pass");
  EXPECT_EQ(found["parts"][0]["refuted"]["pair"], "weights=rounded");
  // It rounds nothing but its result.
  const nlohmann::ordered_json& error = found["measured_errors"][0];
  EXPECT_NEAR(error["kernel"].get<double>() / error["one_rounding"].get<double>(), 1, 0.01);
}

TEST_F(DeclareCommand, FindsNoneForSwappedNibbles) {
  EXPECT_THAT(declare("product_study.so", "study.forward.f16.nibbles_swapped"), Ends(1, "no declaration explains"));
  EXPECT_TRUE(entry()["arithmetic"].is_null());
  EXPECT_THAT(shell(entry()["check"]["failing_case"]["replay"].get<std::string>()), Ends(1, "wrong_result"));
}

TEST_F(DeclareCommand, SaysWhenThereIsNothingToDeclare) {
  EXPECT_THAT(quantcheck({"declare", "gptq.pack.cpu"}), Ends(0, "gptq.pack has no arithmetic to declare"));
}

}  // namespace
}  // namespace quantcheck
