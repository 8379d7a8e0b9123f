#include "properties/recipes.hpp"

#include <gmock/gmock.h>

#include <set>

#include "properties/case_plan.hpp"
#include "properties/large/repeated_case.hpp"
#include "properties/large/shapes.hpp"

namespace quantcheck {
namespace {

std::set<Scalar> values_drawn(const std::string& name, const std::string& rules, const std::string& axis) {
  const Contract& contract = find_contract(name);
  std::set<Scalar> values;
  for (const Recipe& recipe : draw_recipes(contract, Acceptance(rules, contract.scalar_names()), Level::kQuick, 1))
    values.insert(recipe.choices.at(axis));
  return values;
}

TEST(Recipes, CoverEveryChoiceOfEveryContract) {
  for (const Contract& contract : all_contracts()) {
    const std::vector<Recipe> recipes = draw_recipes(contract, {}, Level::kQuick, 1);
    for (const Axis& axis : contract.axes) {
      if (axis.kind == Axis::kSize || axis.name == "group_sizes") continue;
      for (const Scalar& value : axis.values) {
        const bool exists = value != Scalar("legacy_3bit") || contract.name == "gptq.pack";
        EXPECT_EQ(
            std::ranges::any_of(recipes, [&](const Recipe& recipe) { return recipe.choices.at(axis.name) == value; }),
            exists)
            << contract.name << " " << axis.name << "=" << describe(value);
      }
    }
  }
}

// Siblings mix the choices of two cases, after each has been derived for its own sizes.
TEST(Recipes, EverySiblingIsAProblemOfItsContract) {
  const Acceptance no_rules;
  for (const Contract& contract : all_contracts()) {
    const std::vector<Recipe> recipes = draw_recipes(contract, no_rules, Level::kQuick, 1);
    ShapeDrawer drawer(contract, no_rules, recipes, 1);
    for (const Recipe& recipe : recipes) {
      if (!is_plain(contract, recipe.choices)) continue;
      for (const Recipe& sibling : drawer.siblings(recipe, 1)) {
        SCOPED_TRACE(contract.name + " " + sibling.choices.describe());
        if (!can_make_large_case(contract, sibling.choices)) continue;
        EXPECT_NO_THROW(make_large_job(expand(contract, sibling)));
      }
    }
  }
}

TEST(Recipes, DependOnTheSeedAlone) {
  const auto first_choices = [](std::uint64_t seed) {
    return draw_recipes(find_contract("gptq.pack"), {}, Level::kQuick, seed).at(0).choices;
  };
  EXPECT_EQ(first_choices(1), first_choices(1));
  EXPECT_NE(first_choices(1), first_choices(2));
}

TEST(Recipes, FollowAKernelsRules) {
  using testing::ElementsAre;
  EXPECT_THAT(values_drawn("gptq.dequantize", "bits=4,8 k%128", "bits"), ElementsAre(Scalar(4), Scalar(8)));
  EXPECT_THAT(values_drawn("gptq.dequantize", "bits=4,8 k%128", "k"),
              ElementsAre(Scalar(128), Scalar(256), Scalar(384)));
  EXPECT_THAT(values_drawn("gptq.dequantize", "group_size=-1,96", "group_size"), ElementsAre(Scalar(-1), Scalar(96)));
  EXPECT_THAT(values_drawn("gptq.dequantize", "n>=1024 n<=1060", "n"), ElementsAre(Scalar(1024), Scalar(1056)));
  EXPECT_THAT(values_drawn("gptq.dequantize", "zero_reader=wrap", "zero_reader"), ElementsAre(Scalar("wrap")));
  EXPECT_THAT(values_drawn("exl2.pack", "bits=2,3", "bits"), testing::SizeIs(3));
  EXPECT_THAT(values_drawn("gptq.dequantize", "bits=5", "bits"), testing::IsEmpty());
}

TEST(Recipes, MalformedRulesAreNamed) {
  for (const std::string rule : {"k", "k%", "k%0", "k<4", "k=", "k<=x", "rows=1", "=1"}) {
    EXPECT_THAT([&] { Acceptance(rule, {"k"}); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr("'" + rule + "'")));
  }
}

}  // namespace
}  // namespace quantcheck
