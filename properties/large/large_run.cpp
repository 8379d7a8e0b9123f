#include "properties/large/large_run.hpp"

#include "properties/case_plan.hpp"
#include "properties/large/large_plan.hpp"

namespace quantcheck {
namespace {

struct LargeStep {
  LargeRecipe plan;
  const JudgedCase* old = nullptr;
  std::optional<Checked> sample;
  bool falls_short = false;  // Its sample does, and a whole run could be judged.
  bool ran_whole = false;
};

void note_reach(CheckState& state, const Scalars& choices, bool is_whole) {
  Reach& reach = state.report.reach;
  if (is_whole) {
    ++reach.whole_cases;
  } else {
    ++reach.sampled_cases;
  }
  if (has_far_offsets(*state.contract, choices)) reach.lacks_far_offsets = false;
  const auto extend = [&](Scalars& largest, const std::string& name) {
    largest[name] = std::max(largest.contains(name) ? largest.integer(name) : 0, choices.integer(name));
  };
  for (const Axis& axis : state.contract->axes) {
    if (axis.range.most == 0) continue;
    extend(reach.largest, axis.name);
    if (is_whole) extend(reach.largest_whole, axis.name);
  }
}

// A sample that has found nothing waits, since a whole run may take its place.
void run_samples(CheckState& state, std::vector<LargeStep>& steps) {
  const auto run = [&](std::size_t i) {
    Case large = expand(*state.contract, steps[i].plan.recipe);
    large.is_sample = true;
    Checked done = state.check(large, state.how);
    done.large = std::move(large);
    return done;
  };
  state.run_all(steps.size(), run, [&](std::size_t i, Checked& done) {
    if (!done.report.findings.empty()) state.take(done, &steps[i].plan.recipe, steps[i].old, state.how);
    steps[i].falls_short = done.result.falls_short && done.large && !done.large->only_addresses;
    steps[i].sample = std::move(done);
  });
}

std::vector<std::uint64_t> allot(const CheckState& state, const std::vector<LargeStep>& steps) {
  constexpr std::uint64_t kNoLimit = std::numeric_limits<std::uint64_t>::max();
  std::vector<RunCost> estimates;
  for (const LargeStep& step : steps) {
    if (!step.sample) return std::vector<std::uint64_t>(steps.size(), kNoLimit);
    const CaseResult& result = step.sample->result;
    const bool is_refused = !step.sample->report.refusals.empty();
    const bool has_no_judge = step.sample->large && step.sample->large->only_addresses;
    // Where a sample cannot be taken, the sizes are all that there is to go by.
    const bool is_small = result.is_too_large &&
                          can_afford(*state.subject, *state.contract, step.plan.recipe.choices, state.options->level);
    const bool can_run = !is_refused && !has_no_judge && (!result.is_too_large || is_small);
    const double cost = cost_of_whole_run(*state.contract, step.plan.recipe.choices, result.whole_instructions);
    const bool is_needed = step.plan.is_new_function || step.plan.is_longest;
    estimates.push_back({can_run ? cost : HUGE_VAL, is_needed, result.falls_short});
  }
  return allot_whole_runs(*state.contract, estimates, state.options->level);
}

void run_whole(CheckState& state, std::vector<LargeStep>& steps) {
  const std::vector<std::uint64_t> allowances = allot(state, steps);
  const auto how_of = [&](std::size_t i) {
    return CaseOptions{.suppressions = state.how.suppressions, .most_instructions = allowances[i]};
  };
  const auto run = [&](std::size_t i) {
    std::optional<Checked>& sample = steps[i].sample;
    if (allowances[i] == 0) return Checked{.result = {.is_too_large = true}};
    Case large = sample && sample->large ? std::move(*sample->large) : expand(*state.contract, steps[i].plan.recipe);
    large.is_sample = false;
    return large.only_addresses ? Checked{.result = {.is_too_large = true}} : state.check(large, how_of(i));
  };
  state.run_all(steps.size(), run, [&](std::size_t i, Checked& done) {
    LargeStep& step = steps[i];
    const bool is_whole = !done.result.is_too_large;
    step.ran_whole = is_whole;
    if (!is_whole && !step.sample) return;
    Checked& best = is_whole ? done : *step.sample;
    if (best.report.cases > 0) note_reach(state, step.plan.recipe.choices, is_whole);
    state.take(best, &step.plan.recipe, step.old, how_of(i));
  });
}

// Blocks may take their tiles in any order. But if no whole run shows that this kernel's do, the grid may be too small.
void require_whole_cover(CheckState& state, const std::vector<LargeStep>& steps) {
  if (std::ranges::any_of(steps, [](const LargeStep& step) { return step.falls_short && step.ran_whole; })) return;
  const auto suspect =
      std::ranges::find_if(steps, [](const LargeStep& step) { return step.falls_short && step.plan.is_branch; });
  if (suspect == steps.end()) return;
  state.report.findings.push_back(
      {FindingKind::kBranchNotJudged,
       fmt::format("for {} the grid's last blocks stop short of the end of an output, so it may be too small; that "
                   "case is too large to run whole at this level",
                   summarise_case(*state.contract, suspect->plan.recipe)),
       Status::kUnchecked});
}

void require_longest_whole(CheckState& state, const std::vector<LargeStep>& steps) {
  const auto missing = std::ranges::find_if(steps, [](const LargeStep& step) {
    return step.plan.is_longest && !step.ran_whole && step.sample && step.sample->report.refusals.empty();
  });
  if (missing == steps.end()) return;
  state.report.findings.push_back(
      {FindingKind::kBranchNotJudged,
       fmt::format("only a whole run shows that the grid covers {}, and that is too slow at this level; try --level "
                   "deep, or state the kernel's largest sizes in accepts",
                   summarise_case(*state.contract, missing->plan.recipe)),
       Status::kUnchecked});
}

// These come last, since launch code may keep what it allocates for them.
void run_unaffordable(CheckState& state, const std::vector<LargeStep>& steps, bool as_samples) {
  const auto run = [&](std::size_t i) {
    Case large = expand(*state.contract, steps[i].plan.recipe);
    large.is_sample = as_samples;
    return large.only_addresses && !as_samples ? Checked{.result = {.is_too_large = true}}
                                               : state.check(large, state.how);
  };
  state.run_all(steps.size(), run, [&](std::size_t i, Checked& done) {
    const std::vector<Finding>& findings = done.report.findings;
    if (done.result.is_too_large || has_kind(findings, FindingKind::kHang) ||
        has_kind(findings, FindingKind::kOutOfMemory))
      return;
    if (done.report.cases > 0) note_reach(state, steps[i].plan.recipe.choices, !as_samples);
    // To shrink a whole run of this size would take many minutes.
    state.take(done, as_samples || findings.empty() ? &steps[i].plan.recipe : nullptr, steps[i].old, state.how);
  });
}

}  // namespace

std::set<std::string> run_large_cases(CheckState& state, const std::vector<Recipe>& accepted) {
  const CheckOptions& options = *state.options;
  if (options.is_late()) {
    ++state.report.cases_out_of_time;
    return {};
  }
  Subject& subject = *state.subject;
  const Contract& contract = *state.contract;
  LargePlan plan =
      plan_large_cases(subject, contract, state.rules, accepted, {options.level, options.seed, state.jobs});
  state.report.reach.surveyed_shapes = plan.surveyed_shapes;

  const Subject::Abilities abilities = subject.abilities();
  const auto recipe_of = [](const LargeRecipe& large) -> const Recipe& { return large.recipe; };
  std::vector<LargeStep> steps;
  std::vector<LargeStep> unaffordable;
  for (auto& [old, large] : after_baseline(state.baseline_cases(true), std::move(plan.recipes), recipe_of)) {
    const Scalars& choices = large.recipe.choices;
    if (options.shards == 1 && has_far_offsets(contract, choices)) state.report.reach.lacks_far_offsets = true;
    if (abilities.rehearses || can_afford(subject, contract, choices, options.level)) {
      steps.push_back({std::move(large), old});
    } else if (abilities.samples_addresses || ventures(subject, contract, choices, options.level)) {
      unaffordable.push_back({std::move(large), old});
    }
  }
  steps = state.own_shard(std::move(steps));
  if (abilities.rehearses) run_samples(state, steps);
  if (state.can_go_on()) run_whole(state, steps);
  if (state.can_go_on() && options.shards == 1) require_whole_cover(state, steps);
  if (state.can_go_on()) require_longest_whole(state, steps);
  if (state.can_go_on()) run_unaffordable(state, state.own_shard(std::move(unaffordable)), abilities.samples_addresses);
  return std::move(plan.reachable_functions);
}

}  // namespace quantcheck
