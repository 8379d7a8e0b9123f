// A check has three parts, and ends at the first wrong result:
// 1. Cases of ordinary size.
// 2. Large cases (large/large_run.hpp), and more for functions that have had few (large/siblings.hpp).
//    Then two streams, for each branch that wrote to memory of the kernel's own.
// 3. What a pass needs besides: every probe was judged, every function that can be launched was, and the judge could
//    have refused a wrong kernel.
#include "properties/checker.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "properties/case_plan.hpp"
#include "properties/check_state.hpp"
#include "properties/judge_power.hpp"
#include "properties/large/large_run.hpp"
#include "properties/large/siblings.hpp"
#include "properties/layer_recipes.hpp"
#include "properties/regressions.hpp"
#include "properties/source_places.hpp"

namespace quantcheck {
namespace {

struct Step {
  std::function<Checked()> run;
  const Recipe* recipe = nullptr;   // Unless it is from the corpus or a model.
  const JudgedCase* old = nullptr;  // The same case in the baseline.
  const PlannedCase* planned = nullptr;
};

class KernelCheck : private CheckState {
 public:
  using CheckState::CheckState;

  KernelReport run() {
    if (report.kernel.unavailable.empty()) run_ordinary_cases();
    if (!ended && options->large_cases && report.cases > 0)
      reachable_functions_ = run_large_cases(*this, accepted_cases());
    // One shard does not know what the others have run.
    if (can_go_on() && options->large_cases && options->shards == 1 && subject->abilities().rehearses)
      run_sibling_cases(*this, accepted_);
    if (can_go_on() && takes_two_streams(*contract, rules, subject->abilities())) run_own_memory_cases();
    const bool has_all_cases = can_go_on() && options->shards == 1;
    if (options->baseline != nullptr) add_regressions(*options->baseline, newly_refused, report);
    require_some_case(report);
    if (report.findings.empty()) require_earned_pass();
    report.has_all_cases = has_all_cases && report.findings.empty();

    // A race that did harm in one case is no warning, though it did none in another.
    std::erase_if(report.warnings, [&](const Finding& warning) {
      return std::ranges::any_of(report.findings,
                                 [&](const Finding& finding) { return is_same_finding(warning, finding); });
    });
    report.findings = merge_by_cause(report.findings);
    report.warnings = merge_by_cause(report.warnings);
    return std::move(report);
  }

 private:
  void run_ordinary_cases() {
    planned_ = plan_cases(*contract, rules, subject->abilities(), drawn, options->level, options->seed);
    const auto recipes = after_baseline(baseline_cases(false), planned_,
                                        [](const PlannedCase& planned) -> const Recipe& { return planned.recipe; });
    std::vector<Step> steps;
    for (const Case& stored : options->corpus) {
      // One in another format is refused, and so shows in the report.
      if (stored.contract->name == contract->name) steps.push_back({[this, &stored] { return check(stored, how); }});
    }
    for (const auto& [old, planned] : recipes) {
      const Recipe* recipe = &planned.recipe;
      steps.push_back({[this, recipe] { return check(expand(*contract, *recipe), how); }, recipe, old, &planned});
    }
    for (std::size_t i = 0; i < options->model_layers.size(); ++i)
      steps.push_back(
          {[this, i] { return check_model_layer(options->model_layers[i], options->seed + drawn.size() + i); }});
    steps = own_shard(std::move(steps));

    run_all(
        steps.size(), [&](std::size_t i) { return steps[i].run(); },
        [&](std::size_t i, Checked& done) {
          const Step& step = steps[i];
          if (step.planned != nullptr && done.report.cases > 0) note_accepted(*step.planned);
          take(done, step.recipe, step.old, how);
        });
  }

  // Only through such memory can two calls disturb each other, and the drawn sequences may miss the branch.
  void run_own_memory_cases() {
    std::vector<OwnMemoryCase> cases;
    for (const auto& [functions, alone] : own_memory_cases) {
      const Recipe recipe = on_two_streams(alone.recipe);
      if (!was_judged(recipe)) cases.push_back({recipe, alone.how});
    }
    run_all(
        cases.size(), [&](std::size_t i) { return check(expand(*contract, cases[i].recipe), cases[i].how); },
        [&](std::size_t i, Checked& done) { take(done, &cases[i].recipe, nullptr, cases[i].how); });
  }

  void note_accepted(const PlannedCase& planned) {
    const Scalars& choices = planned.recipe.choices;
    if (contract->has_rows_for(choices, 1)) judged_probes_.insert(planned.probe);
    if (!planned.is_drawn) return;
    accepted_.push_back(planned.recipe);
    if (contract->product && contract->product->narrowing)
      std::ranges::move(contract->product->narrowing(choices), std::inserter(report.narrowed, report.narrowed.end()));
  }

  // On its own codes if the kernel can take them, and otherwise on its values.
  [[nodiscard]] Checked check_model_layer(const ModelLayer& layer, std::uint64_t seed) const {
    const auto draw_quick = [&](const Scalars& fixed) { return draw(Level::kQuick, seed, fixed); };
    Checked done{{report.kernel}};
    for (const Recipe& recipe :
         recipes_for_layer(*contract, layer, report.kernel.device == DeviceKind::kSim, draw_quick)) {
      if (rules.broken_rule(recipe.choices)) continue;
      check_case(*subject, expand(*contract, recipe, &layer), done.report, how);
      const bool is_own = recipe.choices.contains("own_codes");
      if (done.report.cases > 0) done.report.model_layers.push_back(layer.name + (is_own ? kOwnCodesMark : ""));
      if (done.report.cases > 0 || !done.report.findings.empty()) break;
    }
    return done;
  }

  // All shards must plan the same large cases, so each goes by all drawn ones, and not by those that it has judged.
  [[nodiscard]] const std::vector<Recipe>& accepted_cases() const { return options->shards == 1 ? accepted_ : drawn; }

  // A kernel may refuse the data of a variation or a sequence. A time budget may not leave them out.
  [[nodiscard]] std::set<std::string> unjudged_probes() const {
    std::set<std::string> probes;
    for (const PlannedCase& planned : planned_) {
      const bool is_needed = planned.is_drawn || report.cases_out_of_time != 0;
      if (is_needed && !planned.probe.empty() && !judged_probes_.contains(planned.probe)) probes.insert(planned.probe);
    }
    return probes;
  }

  void require_earned_pass() {
    const auto lacks = [&](FindingKind kind, const std::string& message) {
      report.findings.push_back({kind, message, Status::kUnchecked});
    };
    const bool is_whole_check = options->shards == 1;
    if (const std::set<std::string> probes = unjudged_probes(); is_whole_check && !probes.empty()) {
      lacks(FindingKind::kProbeNotJudged,
            fmt::format("{} left no case for {}", report.cases_out_of_time != 0 ? "the time budget" : "its refusals",
                        fmt::join(probes, ", ")));
    }
    if (is_whole_check && report.cases_out_of_time == 0) {
      if (!options->model_layers.empty() && report.model_layers.empty())
        lacks(FindingKind::kNoCase, "the kernel accepted none of the model's layers");
      for (const std::string& function : subject->functions()) {
        if (!reachable_functions_.contains(function) || judged_functions.contains(function)) continue;
        lacks(FindingKind::kBranchNotJudged,
              fmt::format("only problems too large to judge at this level launch {}; try --level deep, or a GPU",
                          function));
      }
    }
    if (!report.findings.empty() || drawn.empty()) return;
    // The time budget is no fault of the judge's.
    require_powerful_judge(report.cases_out_of_time == 0 ? accepted_cases() : drawn);
  }

  void require_powerful_judge(std::vector<Recipe> cases) {
    if (!find_blind_judge(*contract, cases)) return;
    const auto draw_more = [&](Scalars fixed) {
      fixed.insert(options->fixed.begin(), options->fixed.end());
      return draw(Level::kQuick, options->seed + 1, fixed);
    };
    for (const Recipe& recipe : draw_for_blind_groups(*contract, cases, draw_more)) {
      if (!was_judged(recipe)) {
        Checked done = check(expand(*contract, recipe), how);
        take(done, &recipe, nullptr, how);
        if (!report.findings.empty()) return;
        if (done.report.cases == 0) continue;
      }
      cases.push_back(recipe);
    }
    if (auto blind = find_blind_judge(*contract, cases)) report.findings.push_back(std::move(*blind));
  }

  std::vector<PlannedCase> planned_;
  std::vector<Recipe> accepted_;  // Of the drawn ones.
  std::set<std::string> judged_probes_;
  std::set<std::string> reachable_functions_;
};

}  // namespace

KernelReport check_kernel(Subject& subject, const CheckOptions& options) { return KernelCheck(subject, options).run(); }

KernelReport replay_case(Subject& subject, const Case& stored, const CaseOptions& options) {
  KernelReport report{subject.info()};
  if (check_case(subject, stored, report, options).is_too_large)
    report.findings.push_back({FindingKind::kOutOfMemory, "the case is too large for this device", Status::kUnchecked});
  if (report.witness) report.diagnosis = diagnose({*report.witness});
  drop_cause_that_a_race_explains(report.diagnosis, report.findings);
  require_some_case(report);
  report.findings = merge_by_cause(report.findings);
  report.warnings = merge_by_cause(report.warnings);
  return report;
}

}  // namespace quantcheck
