#include "bench/comparison.hpp"

#include <gmock/gmock.h>

#include "reference/errors.hpp"

namespace quantcheck::bench {
namespace {

constexpr double kThreshold = 0.05;

Row timed(double seconds, double spread = 0.01, double baseline = 1) {
  return {
      "a|b",  "k",    "c", DeviceKind::kGpu,
      "H100", "cold", {},  {{"seconds", seconds}, {"spread", spread}, {"samples", 11}, {"baseline_seconds", baseline}}};
}

std::pair<Change, Status> verdict(const Row& before, const Row& after, double threshold = kThreshold) {
  const std::vector<Difference> differences = compare_rows({before}, {after}, threshold);
  return {differences.at(0).change, status_of(differences)};
}

TEST(Comparison, TimesAreFasterSlowerSameOrTooNoisy) {
  EXPECT_EQ(verdict(timed(1), timed(1.02)), std::pair(Change::kSame, Status::kPassed));
  EXPECT_EQ(verdict(timed(1), timed(0.8)), std::pair(Change::kFaster, Status::kPassed));
  EXPECT_EQ(verdict(timed(1), timed(1.1)), std::pair(Change::kSlower, Status::kFault));
  EXPECT_EQ(verdict(timed(1), timed(1.1), 0.2), std::pair(Change::kSame, Status::kPassed));
  EXPECT_EQ(verdict(timed(1), timed(1.1, 0.3)), std::pair(Change::kTooNoisy, Status::kUnchecked));
  EXPECT_EQ(verdict(timed(1), timed(1, 0.3)), std::pair(Change::kTooNoisy, Status::kUnchecked));
  EXPECT_EQ(verdict(timed(1), timed(2, 0.3)), std::pair(Change::kSlower, Status::kFault));
}

TEST(Comparison, AChangeThatTheBaselineSharesIsNotBlamedOnTheKernel) {
  EXPECT_EQ(verdict(timed(1), timed(1.3, 0.01, 1.3)).first, Change::kTooNoisy);
}

TEST(Comparison, AHeldTimeIsComparedOnlyWithAHeldOne) {
  const auto held = [](double seconds, double throughout) {
    Row row = timed(seconds);
    row.figures["held"] = throughout;
    return row;
  };
  const std::pair unlike(Change::kTimedDifferently, Status::kUnchecked);
  EXPECT_EQ(verdict(timed(1), held(0.5, 1)), unlike);
  EXPECT_EQ(verdict(held(1, 1), held(2, 0)), unlike);
  EXPECT_EQ(verdict(held(1, 1), held(2, 1)).first, Change::kSlower);
  EXPECT_EQ(verdict(timed(1), held(2, 0)).first, Change::kSlower);
  EXPECT_THAT(markdown_table(compare_rows({timed(1)}, {held(0.5, 1)}, kThreshold)),
              testing::AllOf(testing::HasSubstr("| held in one run only |"), testing::HasSubstr("the host's")));
}

TEST(Comparison, CountsGetBetterOrWorse) {
  const auto counted = [](const std::string& figure, double value) {
    Row row{"r", "k",      "c", DeviceKind::kSim,
            "s", "counts", {},  {{"instructions_per_weight", 1}, {"bank_conflicts", 0}, {"sector_efficiency", 0.5}}};
    row.figures[figure] = value;
    return row;
  };
  const Row usual = counted("registers", 32);
  EXPECT_EQ(verdict(usual, usual, 0).first, Change::kSame);
  EXPECT_EQ(verdict(usual, counted("bank_conflicts", 1)), std::pair(Change::kWorse, Status::kFault));
  EXPECT_EQ(verdict(usual, counted("sector_efficiency", 1)).first, Change::kBetter);
  EXPECT_EQ(verdict(usual, counted("instructions_per_weight", 1.001), 0).first, Change::kWorse);
}

TEST(Comparison, AMissingRowFailsAndNothingInCommonIsNoPass) {
  EXPECT_EQ(status_of(compare_rows({timed(1)}, {}, kThreshold)), Status::kFault);
  EXPECT_EQ(status_of(compare_rows({}, {timed(1)}, kThreshold)), Status::kUnchecked);
  EXPECT_THAT(markdown_table(compare_rows({timed(1)}, {}, kThreshold)),
              testing::HasSubstr(R"(| a\|b |  |  |  |  | **missing** |)"));
}

TEST(Comparison, OtherHardwareIsRefused) {
  for (const auto& [device, hardware] : {std::pair{DeviceKind::kGpu, "A100"}, {DeviceKind::kSim, "simulator, sm_80"}}) {
    const Row other{"another name", "k", "c", device, hardware};
    EXPECT_THAT([&] { compare_rows({timed(1)}, {other}, kThreshold); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(hardware)));
  }
}

}  // namespace
}  // namespace quantcheck::bench
