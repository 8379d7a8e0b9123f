// The checker and the runner, against the host kernels of faults/misbehaving.cpp.
#include "properties/checker.hpp"

#include "device/runner/testing.hpp"

namespace quantcheck {
namespace {

class Checker : public testing::Test {
 protected:
  KernelReport check(const std::string& kernel) {
    return check_kernel(subject_named(runner, kernel), {.large_cases = false});
  }

  Runner runner{{built_installation(), DeviceKind::kCpu, {built_for_tests("misbehaving.so")}}};
};

TEST_F(Checker, CatchesEachWayToCheatAndGoesOnAfterwards) {
  const std::map<std::string, std::string> findings{
      {"idle", "wrong_result: qweight[0, 0]"},
      {"caches", "wrong_result"},
      {"overruns", "out_of_bounds: byte 512 of 'qweight'"},
      {"stale_workspace", "not_repeatable"},
      {"changes_input", "input_changed: the input qweight[0, 0]"},
      {"crashes", "crash: the process that ran the kernel was killed by signal 9"},
      {"throws", "step_failed: the run step failed: no luck"}};
  for (const auto& [kernel, finding] : findings) {
    const KernelReport report = check(kernel);
    EXPECT_EQ(report.status(), Status::kFault) << kernel;
    EXPECT_THAT(describe(report.findings), testing::StartsWith(finding));
    EXPECT_EQ(check("correct").status(), Status::kPassed) << "after " << kernel;
  }
}

TEST_F(Checker, ShrinksToTheSmallestFailingShape) {
  const KernelReport report = check("one_bit");
  const Scalars scalars = report.failure.value_or(Case()).problem.scalars;
  EXPECT_EQ(scalars.describe(), "k=96 n=64");
  EXPECT_THAT(describe(report.findings), testing::HasSubstr("qweight[11, 63]"));
}

TEST_F(Checker, CountsRefusalsAndNeverPassesWithoutACase) {
  const KernelReport some = check("refuses_some");
  EXPECT_EQ(some.status(), Status::kPassed);
  EXPECT_GT(some.refusals.at("too wide"), 0);
  const KernelReport all = check("refuses_all");
  EXPECT_EQ(all.status(), Status::kUnchecked);
  EXPECT_EQ(all.cases, 0);
  EXPECT_EQ(check("narrow").cases, check("correct").cases);
}

TEST_F(Checker, TriesOffsetsPast31BitsOnTheHostAtTheDeepLevelAndSaysIfItHasNot) {
  Subject& subject = subject_named(runner, "int_count");
  const KernelReport quick = check_kernel(subject, {});
  EXPECT_EQ(quick.status(), Status::kPassed);
  EXPECT_TRUE(quick.reach.lacks_far_offsets);
  const KernelReport deep = check_kernel(subject, {.level = Level::kDeep});
  EXPECT_THAT(describe(deep.findings), testing::StartsWith("wrong_result"));
  EXPECT_FALSE(deep.reach.lacks_far_offsets);
}

TEST(CheckerTimeout, EndsAHang) {
  const Runner runner(
      {built_installation(), DeviceKind::kCpu, {built_for_tests("misbehaving.so")}, std::chrono::seconds(3)});
  EXPECT_THAT(describe(check_kernel(subject_named(runner, "hangs"), {}).findings), testing::StartsWith("hang"));
}

}  // namespace
}  // namespace quantcheck
