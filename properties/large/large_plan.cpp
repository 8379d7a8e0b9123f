#include "properties/large/large_plan.hpp"

#include <numeric>

#include "device/ordered_work.hpp"
#include "properties/case_plan.hpp"
#include "properties/large/repeated_case.hpp"
#include "properties/large/shapes.hpp"

namespace quantcheck {
namespace {

// At the quick level. They keep a product within 30 s on two cores, and any other kernel within a few.
struct Effort {
  int surveyed_shapes;
  int branches;
  int scattered_cases;
  double instructions;  // For all whole runs together.
};
constexpr Effort kProductEffort{2400, 32, 4, 24e6};
constexpr Effort kOtherEffort{300, 6, 1, 4e6};
constexpr int kDeepEffort = 8;
constexpr int kShapesPerHugeOne = 8;

// Besides: for the cases that a pass needs whole, and for those whose samples look wrong.
constexpr double kNeededInstructions = 400e6;
constexpr double kSuspectInstructions = 300e6;

int factor_of(Level level) { return level == Level::kDeep ? kDeepEffort : 1; }

Effort effort_of(const Contract& contract, Level level) {
  const Effort quick = contract.has_layer ? kProductEffort : kOtherEffort;
  const int factor = factor_of(level);
  return {quick.surveyed_shapes * factor / (level == Level::kDeep ? 2 : 1), quick.branches * factor,
          quick.scattered_cases * factor, quick.instructions * factor};
}

void append(std::vector<Recipe>& recipes, const std::vector<Recipe>& more) {
  recipes.insert(recipes.end(), more.begin(), more.end());
}

void add_branches(Subject& subject, const Contract& contract, const std::vector<Recipe>& judged,
                  std::vector<Recipe> others, const LargeOptions& options, LargePlan& plan) {
  std::vector<SurveyedShape> shapes;
  shapes.reserve(judged.size() + others.size());
  for (const Recipe& recipe : judged) shapes.push_back({.recipe = recipe, .is_judged = true});
  for (Recipe& recipe : others) {
    if (subject.abilities().has_two_cards && shapes.size() % 2 == 1) recipe.plan.on_full_card = true;
    shapes.push_back({std::move(recipe)});
  }
  shapes = survey(subject, contract, std::move(shapes), options.jobs);
  for (const SurveyedShape& shape : shapes) {
    if (shape.run.result != DryRun::kLaunched) continue;
    ++plan.surveyed_shapes;
    for (const LaunchRecord& launch : shape.run.launches) {
      if (launch.block[0] != 0) plan.reachable_functions.insert(launch.function);
    }
  }
  for (const Branch& branch : pick_branches(contract, shapes, effort_of(contract, options.level).branches))
    plan.recipes.push_back({branch.shape->recipe, true, branch.is_new_function});
}

}  // namespace

// The small shapes go first, since a survey may end early.
std::vector<SurveyedShape> survey(Subject& subject, const Contract& contract, std::vector<SurveyedShape> shapes,
                                  int jobs) {
  std::array<std::vector<std::pair<double, SurveyedShape*>>, 2> by_card;
  for (SurveyedShape& shape : shapes) {
    shape.run.result = DryRun::kTooLarge;
    by_card[shape.recipe.plan.on_full_card ? 1 : 0].emplace_back(bytes_of(contract, shape.recipe.choices), &shape);
  }
  const auto run_card = [&](std::size_t card) {
    std::ranges::stable_sort(by_card[card], {}, [](const auto& entry) { return entry.first; });
    std::vector<Job> dry_jobs;
    for (const auto& [bytes, shape] : by_card[card])
      dry_jobs.emplace_back(contract.make_empty_job(contract.scalars_of(shape->recipe.choices))).on_full_card =
          card == 1;
    return subject.run_dry(dry_jobs);
  };
  run_in_order(by_card.size(), jobs, run_card, [&](std::size_t card, std::vector<DryRun> runs) {
    for (std::size_t i = 0; i < runs.size(); ++i) by_card[card][i].second->run = std::move(runs[i]);
    return true;
  });
  return shapes;
}

bool has_far_offsets(const Contract& contract, const Scalars& choices) {
  return largest_area(contract, choices) > 0x1p31;
}

bool can_afford(const Subject& subject, const Contract& contract, const Scalars& choices, Level level) {
  const Subject::Abilities abilities = subject.abilities();
  const int factor = factor_of(level);
  return work_of(contract, choices) <= abilities.most_work * factor &&
         bytes_of(contract, choices) <= abilities.most_bytes * factor;
}

bool ventures(const Subject& subject, const Contract& contract, const Scalars& choices, Level level) {
  constexpr double kMostFarWork = 0x1p35;  // A few rows times such a layer.
  return level == Level::kDeep && has_far_offsets(contract, choices) && work_of(contract, choices) <= kMostFarWork &&
         bytes_of(contract, choices) <= subject.abilities().most_far_bytes;
}

double cost_of_whole_run(const Contract& contract, const Scalars& choices, double sampled_instructions) {
  // A sample that was cut short says too little, but no product does more than this with an instruction.
  constexpr double kMostWorkPerInstruction = 512;
  // Placing and reading the tensors takes as long as so many instructions.
  constexpr double kBytesPerInstruction = 32;
  const double least = contract.has_layer ? work_of(contract, choices) / kMostWorkPerInstruction : 0;
  return std::max(sampled_instructions, least) + bytes_of(contract, choices) / kBytesPerInstruction;
}

LargePlan plan_large_cases(Subject& subject, const Contract& contract, const Acceptance& rules,
                           const std::vector<Recipe>& judged, const LargeOptions& options) {
  const Effort effort = effort_of(contract, options.level);
  const Subject::Abilities abilities = subject.abilities();
  ShapeDrawer drawer(contract, rules, judged, options.seed);
  LargePlan plan;
  if (abilities.rehearses) {
    std::vector<Recipe> shapes = drawer.scattered(effort.surveyed_shapes / 2, true);
    append(shapes, drawer.scattered(effort.surveyed_shapes / 2, false));
    append(shapes, drawer.huge(effort.surveyed_shapes / kShapesPerHugeOne));
    append(shapes, drawer.model_layers());
    add_branches(subject, contract, judged, std::move(shapes), options, plan);
  }

  std::vector<Recipe> drawn = drawer.ladder(options.level == Level::kDeep ? 3 : 1);
  append(drawn, drawer.scattered(effort.scattered_cases, false));
  // Past 2^32, unsigned offsets wrap too. But they stay in bounds, so only results show it, and the host has no room.
  const bool goes_far = !abilities.samples_addresses && !subject.info().on_host;
  append(drawn, drawer.corners(goes_far ? 32 : 31));
  append(drawn, drawer.listed(contract.large_cases));
  if (!abilities.rehearses && !abilities.samples_addresses) append(drawn, drawer.model_layers());
  for (Recipe& recipe : drawn) {
    if (!can_make_large_case(contract, recipe.choices)) continue;
    if (abilities.has_two_cards && plan.recipes.size() % 2 == 1) recipe.plan.on_full_card = true;
    plan.recipes.push_back({std::move(recipe)});
  }
  for (Recipe& recipe : drawer.listed(contract.longest_cases)) {
    if (can_make_large_case(contract, recipe.choices))
      plan.recipes.push_back({.recipe = std::move(recipe), .is_longest = true});
  }
  return plan;
}

std::vector<std::uint64_t> allot_whole_runs(const Contract& contract, const std::vector<RunCost>& estimates,
                                            Level level) {
  // An estimate is too low where a sample's blocks were cut short.
  constexpr double kMargin = 4;
  constexpr double kLeastAllowance = 4e6;
  std::vector<std::size_t> by_cost(estimates.size());
  std::iota(by_cost.begin(), by_cost.end(), 0);
  std::ranges::stable_sort(by_cost, {}, [&](std::size_t i) { return estimates[i].instructions; });

  double ordinary = effort_of(contract, level).instructions;
  double for_needed = kNeededInstructions * factor_of(level);
  double for_suspects = kSuspectInstructions * factor_of(level);
  std::vector<std::uint64_t> allowances(estimates.size());
  for (const std::size_t i : by_cost) {
    const RunCost& estimate = estimates[i];
    double* budget = estimate.is_needed ? &for_needed : &ordinary;
    // One whole run of a sample that fell short shows whether that means anything for this kernel.
    const bool is_suspect = *budget < estimate.instructions && estimate.falls_short;
    if (is_suspect) budget = &for_suspects;
    if (*budget < estimate.instructions) continue;
    *budget -= estimate.instructions;
    if (estimate.falls_short) for_suspects = 0;
    const double allowance = estimate.is_needed ? kNeededInstructions : kMargin * estimate.instructions;
    allowances[i] = static_cast<std::uint64_t>(std::max({allowance, estimate.instructions, kLeastAllowance}));
  }
  return allowances;
}

}  // namespace quantcheck
