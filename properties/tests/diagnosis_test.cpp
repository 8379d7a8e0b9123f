// What diagnosis says where no known fault fits. The planted faults test the causes that it names.
#include "properties/diagnosis/diagnosis.hpp"

#include <gmock/gmock.h>

#include "properties/recipes.hpp"
#include "reference/random.hpp"

namespace quantcheck {
namespace {

constexpr Index kPatternRows = 48;
constexpr Index kPatternColumns = 64;

std::string pattern_where(const std::function<bool(Index row, Index column)>& is_wrong) {
  std::vector<bool> wrong(kPatternRows * kPatternColumns);
  for (Index i = 0; i < std::ssize(wrong); ++i) wrong[i] = is_wrong(i / kPatternColumns, i % kPatternColumns);
  return describe_pattern(as_f32(Floats(Floats::Ones(kPatternRows, kPatternColumns))), wrong);
}

TEST(Diagnosis, DoesNotTakeALostUpdateForADroppedTail) {
  const auto cause_beside = [](const std::string& cause, FindingKind kind) {
    Diagnosis diagnosis{.cause = cause};
    drop_cause_that_a_race_explains(diagnosis, {{FindingKind::kWrongResult, ""}, {kind, ""}});
    return diagnosis.cause;
  };
  EXPECT_EQ(cause_beside("tail_dropped", FindingKind::kGlobalRace), "");
  EXPECT_EQ(cause_beside("tail_dropped", FindingKind::kEscapedStream), "tail_dropped");
  EXPECT_EQ(cause_beside("nibble_order", FindingKind::kGlobalRace), "nibble_order");
}

TEST(Diagnosis, DescribesWhereTheWrongElementsLie) {
  using testing::EndsWith;
  EXPECT_THAT(pattern_where([](Index m, Index) { return m >= 32; }), EndsWith("only rows from 32; every column"));
  EXPECT_THAT(pattern_where([](Index, Index n) { return n % 8 == 7; }),
              EndsWith("every row; only every column 7 mod 8"));
  EXPECT_THAT(pattern_where([](Index m, Index n) { return m == 47 && n < 16; }),
              EndsWith("only the last row, 47; only columns below 16"));
  EXPECT_EQ(pattern_where([](Index m, Index n) { return (m == 3 && n == 5) || (m == 40 && n == 18); }),
            "2 of 3072 elements are wrong");
}

TEST(Diagnosis, NamesNoCauseForRandomDamage) {
  Random random(1);
  int diagnosed = 0;
  for (const Contract& contract : all_contracts()) {
    const Recipe recipe = draw_recipes(contract, {}, Level::kQuick, 1).at(0);
    const Problem problem = contract.make_problem(recipe.choices, recipe.seed);
    TensorMap outputs = contract.expected(problem);
    Tensor& largest =
        std::ranges::max_element(outputs, {}, [](const auto& entry) { return entry.second.size(); })->second;
    for (Index i = 0; i < largest.size(); i += 3) largest.set(i, std::floor(std::abs(random.normal()) * 20) + 2);
    const Diagnosis diagnosis = diagnose({{&contract, problem, outputs}});
    EXPECT_EQ(diagnosis.cause, "") << contract.name << ": " << diagnosis.explanation;
    diagnosed += diagnosis.pattern.empty() ? 0 : 1;
  }
  EXPECT_GT(2 * diagnosed, std::ssize(all_contracts()));
}

}  // namespace
}  // namespace quantcheck
