#include "properties/case_plan.hpp"

#include <fmt/ranges.h>

#include <set>

#include "properties/large/repeated_case.hpp"
#include "properties/large/shapes.hpp"
#include "properties/spoiled_rows.hpp"

namespace quantcheck {
namespace {

constexpr int kCasesPerFullCard = 4;
constexpr int kDeepFactor = 4;

using Change = std::function<std::optional<Recipe>(Recipe)>;

// It shrinks as the recipe does, and keeps the change.
Recipe changed(const Recipe& recipe, const Change& change) {
  Recipe result = change(recipe).value_or(Recipe());
  result.shrink = [recipe, change](const auto& fails, int most_runs) {
    const auto fails_changed = [&](const Recipe& simpler) {
      const std::optional<Recipe> same_change = change(simpler);
      return same_change && fails(*same_change);
    };
    if (recipe.shrink) recipe.shrink(fails_changed, most_runs);
  };
  return result;
}

class CasePlanner {
 public:
  CasePlanner(const Contract& contract, Acceptance rules, const std::vector<Recipe>& drawn, Level level,
              std::uint64_t seed)
      : contract_(&contract),
        rules_(std::move(rules)),
        factor_(level == Level::kDeep ? kDeepFactor : 1),
        random_(seed) {
    // Further cases are made from all but the costliest.
    std::vector<const Recipe*> plain;
    for (const Recipe& recipe : drawn) {
      const Scalars& choices = recipe.choices;
      planned_.push_back({recipe, contract.product ? "the probe " + choices.text("probe") : "", true});
      if (contract.has_rows_for(choices, 1) && is_plain(contract, choices)) plain.push_back(&recipe);
    }
    std::ranges::stable_sort(plain, {}, [&](const Recipe* recipe) { return work_of(contract, recipe->choices); });
    bases_.assign(plain.begin(), plain.end() - std::ssize(plain) / kShareOfCostliest);
  }

  void add_variations(const std::vector<Variation>& variations) {
    for (const Variation& variation : variations) {
      const bool needs_neighbours = variation.choices.contains(kSpoiledRows);
      add(variation.name, variation.cases, variation.choices, {}, needs_neighbours ? 2 : 1);
    }
  }

  void add_sequences(const Subject::Abilities& abilities) {
    constexpr int kOtherCases = 2;
    constexpr int kProductCases = 8;
    if (takes_two_streams(*contract_, rules_, abilities)) {
      const bool has_sizes = work_of(*contract_, planned_.front().recipe.choices) > 1;
      const int cases = contract_->has_layer ? kProductCases : kOtherCases;
      add("two streams at once", has_sizes ? cases : 1, {}, {.sequence = Sequence::kTwoStreams});
    }
    if (!contract_->has_layer) return;
    add("a layer that is prepared again", kOtherCases, {}, {.sequence = Sequence::kPreparedAgain});

    // From a decoding step up to a prompt and back, and the other way round. The sizes straddle the usual tiles.
    for (const std::vector<Index>& rows :
         std::initializer_list<std::vector<Index>>{{1, 8, 70, 2}, {130, 1, 17}, {16, 33, 16}, {5, 260, 40}}) {
      std::vector<Index> accepted;
      accepted.reserve(rows.size());
      for (const Index m : rows) accepted.push_back(rules_.nearest("m", m));
      Scalars changes{{"m", accepted.front()}};
      if (contract_->product) changes["rows"] = "given";
      add("one layer with several m", 1, changes,
          {.sequence = Sequence::kOtherRows, .other_rows = {accepted.begin() + 1, accepted.end()}});
    }
  }

  std::vector<PlannedCase> take(const Subject::Abilities& abilities) {
    for (std::size_t i = kCasesPerFullCard - 1; abilities.has_two_cards && i < planned_.size(); i += kCasesPerFullCard)
      planned_[i].recipe = changed(planned_[i].recipe, [](Recipe recipe) {
        recipe.plan.on_full_card = true;
        return std::optional(recipe);
      });
    std::set<std::string> seen;
    std::vector<PlannedCase> firsts;
    std::vector<PlannedCase> others;
    for (PlannedCase& planned : planned_) {
      if (seen.insert(planned.probe).second) {
        firsts.push_back(std::move(planned));
      } else {
        others.push_back(std::move(planned));
      }
    }
    std::ranges::move(others, std::back_inserter(firsts));
    return firsts;
  }

 private:
  static constexpr int kShareOfCostliest = 5;

  void add(const std::string& probe, int cases, const Scalars& changes, const RunPlan& plan, Index least_rows = 1) {
    constexpr int kTriesPerCase = 16;
    const Change change = [contract = contract_, rules = rules_, changes, plan,
                           least_rows](const Recipe& base) -> std::optional<Recipe> {
      const std::optional<Scalars> choices = rederive(*contract, rules, base.choices, changes);
      if (!choices || !contract->has_rows_for(*choices, least_rows)) return std::nullopt;
      return Recipe{*choices, base.seed, plan};
    };
    int wanted = cases * factor_;
    for (int tries = wanted * kTriesPerCase; tries > 0 && wanted > 0 && !bases_.empty(); --tries) {
      const Recipe& base = *bases_[random_.below(std::ssize(bases_))];
      if (!change(base)) continue;
      planned_.push_back({changed(base, change), probe});
      --wanted;
    }
  }

  const Contract* contract_;
  Acceptance rules_;
  int factor_;
  Random random_;
  std::vector<const Recipe*> bases_;
  std::vector<PlannedCase> planned_;
};

void add_other_calls(const Recipe& recipe, Case& made) {
  const Contract& contract = *made.contract;
  made.sequence = recipe.plan.sequence;
  if (made.is_large()) return;
  std::vector<Scalars> calls{recipe.choices};
  if (made.sequence == Sequence::kOtherRows) {
    calls.clear();
    for (const Index m : recipe.plan.other_rows) {
      // The layer must stay as it is, however many rows there are.
      if (const auto choices = rederive(contract, {}, recipe.choices, {{"m", m}, {"keep_shape", 1}}))
        calls.push_back(*choices);
    }
  }
  for (const Scalars& choices : calls) {
    Problem& other = made.others.emplace_back(contract.make_problem(choices, recipe.seed + made.others.size() + 1));
    if (!contract.has_layer || made.sequence == Sequence::kPreparedAgain) continue;
    for (const auto& [name, tensor] : made.problem.inputs) {
      if (!contract.is_of_activations(name)) other.inputs[name] = tensor;
    }
  }
}

}  // namespace

std::string summarise_case(const Contract& contract, const Recipe& recipe) {
  const Scalars choices = recipe.written();
  // Which of a user's choices matter is not known.
  if (contract.is_own) return choices.empty() ? "the contract has no axes" : choices.describe();
  std::vector<std::string> words;
  const auto add = [&](const std::string& name) {
    words.push_back(fmt::format("{}={}", name, describe(choices.at(name))));
  };
  for (const Axis& axis : contract.axes) {
    if (axis.range.most != 0) add(axis.name);
  }
  for (const Axis& axis : contract.axes) {
    const bool is_implied = axis.name == "arithmetic" || axis.name == "keep_shape" || axis.name == "rows";
    if (axis.range.most == 0 && !is_implied &&
        (axis.kind == Axis::kSize || choices.at(axis.name) != axis.values.front()))
      add(axis.name);
  }
  // That a case is large goes without saying.
  RunPlan plan = recipe.plan;
  plan.is_large = false;
  std::set<std::string> further;
  for (const auto& [name, value] : plan.written()) further.insert(name);
  for (const Variation& variation : contract.variations) {
    for (const auto& [name, value] : variation.choices) further.insert(name);
  }
  for (const std::string& name : further) {
    if (choices.contains(name) && std::ranges::count(contract.axes, name, &Axis::name) == 0) add(name);
  }
  return fmt::format("{}", fmt::join(words, " "));
}

bool is_plain(const Contract& contract, const Scalars& choices) {
  return std::ranges::none_of(contract.axes, [&](const Axis& axis) {
    const Scalar& value = choices.at(axis.name);
    if (axis.kind == Axis::kSpecial) return value != axis.values.front();
    return axis.kind == Axis::kChoice && std::ranges::count(axis.deep_values, value) != 0;
  });
}

bool takes_two_streams(const Contract& contract, const Acceptance& rules, const Subject::Abilities& abilities) {
  return abilities.has_streams && !contract.may_synchronise && !rules.broken_rule({{Acceptance::kStreams, 2}});
}

Recipe on_two_streams(const Recipe& recipe) {
  return changed(recipe, [](Recipe alone) {
    alone.plan.sequence = Sequence::kTwoStreams;
    return std::optional(alone);
  });
}

std::vector<PlannedCase> plan_cases(const Contract& contract, const Acceptance& rules,
                                    const Subject::Abilities& abilities, const std::vector<Recipe>& drawn, Level level,
                                    std::uint64_t seed) {
  if (drawn.empty()) return {};
  CasePlanner planner(contract, rules, drawn, level, seed);
  planner.add_variations(contract.variations);
  planner.add_sequences(abilities);
  return planner.take(abilities);
}

std::vector<PlannedCase> plan_telling_cases(const Contract& contract, const Acceptance& rules,
                                            const std::vector<Recipe>& drawn, std::uint64_t seed) {
  CasePlanner planner(contract, rules, drawn, Level::kQuick, seed);
  planner.add_variations(contract.telling_variations);
  std::vector<PlannedCase> planned = planner.take({});
  std::erase_if(planned, [](const PlannedCase& one) { return one.is_drawn; });
  return planned;
}

std::optional<Recipe> for_arithmetic(const Contract& contract, const Acceptance& rules, const Recipe& recipe,
                                     const std::string& arithmetic) {
  const Change change = [&contract, rules, arithmetic](const Recipe& base) -> std::optional<Recipe> {
    const std::optional<Scalars> choices = rederive(contract, rules, base.choices, {{"arithmetic", arithmetic}});
    if (!choices) return std::nullopt;
    return Recipe{*choices, base.seed, base.plan};
  };
  if (!change(recipe)) return std::nullopt;
  return changed(recipe, change);
}

Case expand(const Contract& contract, const Recipe& recipe, const ModelLayer* layer) {
  Case made = recipe.plan.is_large
                  ? make_large_case(contract, recipe.choices, recipe.seed)
                  : Case{&contract, contract.make_problem(recipe.choices, recipe.seed, layer), recipe.seed};
  made.on_full_card = recipe.plan.on_full_card;
  if (recipe.plan.sequence != Sequence::kNone) add_other_calls(recipe, made);

  Scalars shown = recipe.written();
  for (const char* implied : {"arithmetic", "keep_shape"}) shown.erase(implied);
  made.summary = summarise_case(contract, recipe);
  if (layer != nullptr) {
    made.model_layer = layer->name;
    shown["weights"] = layer->name;
    made.summary += ", cut from " + layer->name;
  }
  made.origin = shown.describe();
  return made;
}

}  // namespace quantcheck
