// A check has three parts, and ends at the first wrong result:
// 1. Cases of ordinary size.
// 2. Large cases. On the simulator each is first run as a sample, and the ones that can be afforded then run whole.
// 3. What a pass needs besides: every probe was judged, every function that can be launched was, and the judge could
//    have refused a wrong kernel.
#include "properties/checker.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "properties/case_plan.hpp"
#include "properties/explanation.hpp"
#include "properties/judge_power.hpp"
#include "properties/large/large_plan.hpp"
#include "properties/layer_recipes.hpp"
#include "properties/ordered_work.hpp"
#include "properties/regressions.hpp"
#include "properties/source_places.hpp"
#include "reference/files.hpp"

namespace quantcheck {
namespace {

// One case that has run, on any thread.
struct Checked {
  KernelReport report;
  CaseResult result;
  std::optional<Case> large;  // Kept for its whole run.
  bool was_late = false;
};

struct Step {
  std::function<Checked()> run;
  const Recipe* recipe = nullptr;   // Unless it is from the corpus or a model.
  const JudgedCase* old = nullptr;  // The same case in the baseline.
  const PlannedCase* planned = nullptr;
};

struct LargeStep {
  LargeRecipe plan;
  const JudgedCase* old = nullptr;
  std::optional<Checked> sample;
};

// Puts the baseline's cases first, and takes those that it has out of `fresh`.
template <class Item, class RecipeOf>
std::vector<std::pair<const JudgedCase*, Item>> after_baseline(const std::vector<const JudgedCase*>& old_cases,
                                                               std::vector<Item> fresh, RecipeOf recipe_of) {
  std::vector<std::pair<const JudgedCase*, Item>> all;
  for (const JudgedCase* old : old_cases) {
    const auto same = std::ranges::find_if(fresh, [&](const Item& item) {
      return recipe_of(item).seed == old->seed && recipe_of(item).choices == old->choices;
    });
    all.emplace_back(old, same == fresh.end() ? Item{{old->choices, old->seed}} : *same);
    if (same != fresh.end()) fresh.erase(same);
  }
  for (Item& item : fresh) all.emplace_back(nullptr, std::move(item));
  return all;
}

class KernelCheck {
 public:
  KernelCheck(Subject& subject, const CheckOptions& options)
      : subject_(&subject),
        options_(&options),
        jobs_(subject.abilities().is_thread_safe ? options.jobs : 1),
        how_{.suppressions = options.suppressions},
        report_{subject.info()},
        contract_(reading(kernel_place(report_.kernel), [&] { return &find_contract(report_.kernel.contract); })),
        rules_(rules_of(report_.kernel, *contract_)),
        drawn_(draw(options.level, options.seed, options.fixed)) {}

  KernelReport run() {
    if (report_.kernel.unavailable.empty()) run_ordinary_cases();
    if (!ended_ && options_->large_cases && report_.cases > 0) run_large_cases();
    const bool has_all_cases = !ended_ && report_.cases_out_of_time == 0 && options_->shards == 1;
    if (options_->baseline != nullptr) add_regressions(*options_->baseline, newly_refused_, report_);
    require_some_case(report_);
    if (report_.findings.empty()) require_earned_pass();
    report_.has_all_cases = has_all_cases && report_.findings.empty();

    // A race that did harm in one case is no warning, though it did none in another.
    std::erase_if(report_.warnings, [&](const Finding& warning) {
      return std::ranges::any_of(report_.findings,
                                 [&](const Finding& finding) { return is_same_finding(warning, finding); });
    });
    report_.findings = merge_by_cause(report_.findings);
    report_.warnings = merge_by_cause(report_.warnings);
    return std::move(report_);
  }

 private:
  [[nodiscard]] std::vector<Recipe> draw(Level level, std::uint64_t seed, Scalars fixed) const {
    fixed["arithmetic"] = report_.kernel.arithmetic;
    return reading(kernel_place(report_.kernel), [&] { return draw_recipes(*contract_, rules_, level, seed, fixed); });
  }

  [[nodiscard]] std::vector<const JudgedCase*> baseline_cases(bool large) const {
    std::vector<const JudgedCase*> cases;
    if (options_->baseline == nullptr || options_->baseline->kernel.contract != contract_->name) return cases;
    for (const JudgedCase& old : options_->baseline->judged) {
      if (is_large(old.choices) == large) cases.push_back(&old);
    }
    return cases;
  }

  template <class Item>
  [[nodiscard]] std::vector<Item> own_shard(std::vector<Item> all) const {
    std::vector<Item> own;
    for (std::size_t i = options_->shard; i < all.size(); i += options_->shards) own.push_back(std::move(all[i]));
    return own;
  }

  [[nodiscard]] Checked check(const Case& checked, const CaseOptions& how) const {
    Checked done{{report_.kernel}};
    done.result = check_case(*subject_, checked, done.report, how);
    return done;
  }

  // Runs them side by side, and takes their results in order until one ends the check or the time is up.
  void run_all(std::size_t count, const std::function<Checked(std::size_t)>& run,
               const std::function<void(std::size_t, Checked&)>& take) {
    const bool must_start = report_.cases == 0;
    const auto run_in_time = [&](std::size_t i) {
      return options_->is_late() && !(must_start && i == 0) ? Checked{.was_late = true} : run(i);
    };
    run_in_order(count, jobs_, run_in_time, [&](std::size_t i, Checked done) {
      if (done.was_late) {
        report_.cases_out_of_time += static_cast<int>(count - i);
        return false;
      }
      if (options_->on_progress) options_->on_progress(i, count);
      take(i, done);
      return !ended_;
    });
  }

  void run_ordinary_cases() {
    planned_ = plan_cases(*contract_, rules_, subject_->abilities(), drawn_, options_->level, options_->seed);
    const auto recipes = after_baseline(baseline_cases(false), planned_,
                                        [](const PlannedCase& planned) -> const Recipe& { return planned.recipe; });
    std::vector<Step> steps;
    for (const Case& stored : options_->corpus) {
      if (stored.contract == contract_) steps.push_back({[this, &stored] { return check(stored, how_); }});
    }
    for (const auto& [old, planned] : recipes) {
      const Recipe* recipe = &planned.recipe;
      steps.push_back({[this, recipe] { return check(expand(*contract_, *recipe), how_); }, recipe, old, &planned});
    }
    for (std::size_t i = 0; i < options_->model_layers.size(); ++i)
      steps.push_back(
          {[this, i] { return check_model_layer(options_->model_layers[i], options_->seed + drawn_.size() + i); }});
    steps = own_shard(std::move(steps));

    run_all(
        steps.size(), [&](std::size_t i) { return steps[i].run(); },
        [&](std::size_t i, Checked& done) {
          const Step& step = steps[i];
          if (step.planned != nullptr && done.report.cases > 0) note_accepted(*step.planned);
          take(done, step.recipe, step.old, how_);
        });
  }

  void note_accepted(const PlannedCase& planned) {
    const Scalars& choices = planned.recipe.choices;
    if (!choices.contains("m") || choices.integer("m") > 0) judged_probes_.insert(planned.probe);
    if (!planned.is_drawn) return;
    accepted_.push_back(planned.recipe);
    if (contract_->narrowing)
      std::ranges::move(contract_->narrowing(choices), std::inserter(report_.narrowed, report_.narrowed.end()));
  }

  // On its own codes if the kernel can take them, and otherwise on its values.
  [[nodiscard]] Checked check_model_layer(const ModelLayer& layer, std::uint64_t seed) const {
    const auto draw_quick = [&](const Scalars& fixed) { return draw(Level::kQuick, seed, fixed); };
    Checked done{{report_.kernel}};
    for (const Recipe& recipe : recipes_for_layer(*contract_, layer, report_.kernel.device == "sim", draw_quick)) {
      if (rules_.broken_rule(recipe.choices)) continue;
      check_case(*subject_, expand(*contract_, recipe, &layer), done.report, how_);
      const bool is_own = recipe.choices.contains("own_codes");
      if (done.report.cases > 0) done.report.model_layers.push_back(layer.name + (is_own ? kOwnCodesMark : ""));
      if (done.report.cases > 0 || !done.report.findings.empty()) break;
    }
    return done;
  }

  // All shards must plan the same large cases, so each goes by all drawn ones, and not by those that it has judged.
  [[nodiscard]] const std::vector<Recipe>& accepted_cases() const { return options_->shards == 1 ? accepted_ : drawn_; }

  void run_large_cases() {
    if (options_->is_late()) {
      ++report_.cases_out_of_time;
      return;
    }
    LargePlan plan =
        plan_large_cases(*subject_, *contract_, rules_, accepted_cases(), {options_->level, options_->seed, jobs_});
    report_.reach.surveyed_shapes = plan.surveyed_shapes;
    reachable_functions_ = std::move(plan.reachable_functions);
    const bool rehearses = subject_->abilities().rehearses;
    std::vector<LargeStep> steps;
    for (auto& [old, large] : after_baseline(baseline_cases(true), std::move(plan.recipes),
                                             [](const LargeRecipe& large) -> const Recipe& { return large.recipe; })) {
      if (rehearses || can_afford(*subject_, *contract_, large.recipe.choices, options_->level))
        steps.push_back({std::move(large), old});
    }
    steps = own_shard(std::move(steps));
    if (rehearses) run_samples(steps);
    if (!ended_ && report_.cases_out_of_time == 0) run_whole(steps);
  }

  // A sample that has found nothing waits, since a whole run may take its place.
  void run_samples(std::vector<LargeStep>& steps) {
    const auto run = [&](std::size_t i) {
      Case large = expand(*contract_, steps[i].plan.recipe);
      large.is_sample = true;
      Checked done = check(large, how_);
      done.large = std::move(large);
      return done;
    };
    run_all(steps.size(), run, [&](std::size_t i, Checked& done) {
      if (!done.report.findings.empty()) take(done, &steps[i].plan.recipe, steps[i].old, how_);
      steps[i].sample = std::move(done);
    });
  }

  [[nodiscard]] std::vector<std::uint64_t> allot(const std::vector<LargeStep>& steps) const {
    std::vector<RunCost> estimates;
    for (const LargeStep& step : steps) {
      if (!step.sample) return std::vector<std::uint64_t>(steps.size(), kNoLimit);
      const CaseResult& result = step.sample->result;
      const bool is_refused = !step.sample->report.refusals.empty();
      const bool has_no_judge = step.sample->large && step.sample->large->only_addresses;
      // Where a sample cannot be taken, the sizes are all that there is to go by.
      const bool is_small =
          result.is_too_large && can_afford(*subject_, *contract_, step.plan.recipe.choices, options_->level);
      const bool can_run = !is_refused && !has_no_judge && (!result.is_too_large || is_small);
      const double cost = cost_of_whole_run(*contract_, step.plan.recipe.choices, result.whole_instructions);
      estimates.push_back({can_run ? cost : HUGE_VAL, step.plan.is_new_function, result.falls_short});
    }
    return allot_whole_runs(*contract_, estimates, options_->level);
  }

  void run_whole(std::vector<LargeStep>& steps) {
    const std::vector<std::uint64_t> allowances = allot(steps);
    const auto how_of = [&](std::size_t i) {
      return CaseOptions{.suppressions = how_.suppressions, .most_instructions = allowances[i]};
    };
    const auto run = [&](std::size_t i) {
      std::optional<Checked>& sample = steps[i].sample;
      if (allowances[i] == 0) return Checked{.result = {.is_too_large = true}};
      Case large = sample && sample->large ? std::move(*sample->large) : expand(*contract_, steps[i].plan.recipe);
      large.is_sample = false;
      return large.only_addresses ? Checked{.result = {.is_too_large = true}} : check(large, how_of(i));
    };
    run_all(steps.size(), run, [&](std::size_t i, Checked& done) {
      LargeStep& step = steps[i];
      const bool is_whole = !done.result.is_too_large;
      if (!is_whole && !step.sample) return;
      Checked& best = is_whole ? done : *step.sample;
      if (best.report.cases > 0) note_reach(step.plan.recipe.choices, is_whole);
      take(best, &step.plan.recipe, step.old, how_of(i));
    });
  }

  void note_reach(const Scalars& choices, bool is_whole) {
    Reach& reach = report_.reach;
    ++(is_whole ? reach.whole_cases : reach.sampled_cases);
    const auto extend = [&](Scalars& largest, const std::string& name) {
      largest[name] = std::max(largest.contains(name) ? largest.integer(name) : 0, choices.integer(name));
    };
    for (const Axis& axis : contract_->axes) {
      if (axis.range.most == 0) continue;
      extend(reach.largest, axis.name);
      if (is_whole) extend(reach.largest_whole, axis.name);
    }
  }

  void take(Checked& done, const Recipe* recipe, const JudgedCase* old, const CaseOptions& how) {
    report_.add_observations(done.report);
    if (done.result.has_results || !done.report.model_layers.empty()) {
      for (const auto& [function, coverage] : done.report.coverage) judged_functions_.insert(function);
    }
    if (recipe != nullptr) record(done, *recipe, old);
    if (!done.report.findings.empty()) take_failure(done.report, recipe, how);
  }

  // For the baselines before and after this report.
  void record(const Checked& done, const Recipe& recipe, const JudgedCase* old) {
    const auto describe_case = [&] { return summarise_case(*contract_, recipe.choices); };
    if (done.report.cases == 0) {
      const bool is_ours = recipe.choices.contains(kCalls) && !subject_->abilities().has_streams;
      if (old != nullptr && !done.report.refusals.empty() && !is_ours) newly_refused_.push_back(describe_case());
      return;
    }
    JudgedCase& judged = report_.judged.emplace_back(JudgedCase{recipe.choices, recipe.seed});
    if (report_.kernel.deterministic) judged.digests = digest_outputs(done.result.outputs);
    for (const auto& [name, digest] : judged.digests) {
      if (old != nullptr && old->digests.contains(name) && old->digests.at(name) != digest)
        report_.changed_outputs.emplace_back(describe_case(), name);
    }
  }

  // The saved failure is the case that ended the check, or else the first with a hazard.
  void take_failure(KernelReport& failed, const Recipe* recipe, const CaseOptions& how) {
    const std::vector<Finding> found = failed.findings;
    ended_ = !options_->pass_over_hazards || !std::ranges::all_of(found, is_hazard);
    if (ended_ || report_.findings.empty()) {
      if (options_->shrink) Explainer{subject_, contract_, &rules_, options_, &drawn_}.explain(failed, recipe, how);
      for (const auto& [name, function] : failed.coverage) report_.add_coverage(function);
      const std::vector<Finding> hazards = std::exchange(report_.findings, {main_finding(failed.findings)});
      add_new_findings(report_.findings, failed.findings);
      add_new_findings(report_.findings, hazards);
      report_.failure = std::move(failed.failure);
      report_.diagnosis = std::move(failed.diagnosis);
    }
    add_new_findings(report_.findings, found);
  }

  // A kernel may refuse the data of a variation or a sequence. A time budget may not leave them out.
  [[nodiscard]] std::set<std::string> unjudged_probes() const {
    std::set<std::string> probes;
    for (const PlannedCase& planned : planned_) {
      const bool is_needed = planned.is_drawn || report_.cases_out_of_time != 0;
      if (is_needed && !planned.probe.empty() && !judged_probes_.contains(planned.probe)) probes.insert(planned.probe);
    }
    return probes;
  }

  void require_earned_pass() {
    const auto lacks = [&](const char* kind, const std::string& message) {
      report_.findings.push_back({kind, message, Status::kUnchecked});
    };
    const bool is_whole_check = options_->shards == 1;
    if (const std::set<std::string> probes = unjudged_probes(); is_whole_check && !probes.empty()) {
      lacks("probe_not_judged",
            fmt::format("{} left no case for {}", report_.cases_out_of_time != 0 ? "the time budget" : "its refusals",
                        fmt::join(probes, ", ")));
    }
    if (is_whole_check && report_.cases_out_of_time == 0) {
      if (!options_->model_layers.empty() && report_.model_layers.empty())
        lacks("no_case", "the kernel accepted none of the model's layers");
      for (const std::string& function : subject_->functions()) {
        if (!reachable_functions_.contains(function) || judged_functions_.contains(function)) continue;
        lacks("branch_not_judged",
              fmt::format("only problems too large to judge at this level launch {}; try --level deep, or a GPU",
                          function));
      }
    }
    if (!report_.findings.empty() || drawn_.empty()) return;
    // The time budget is no fault of the judge's.
    require_powerful_judge(report_.cases_out_of_time == 0 ? accepted_cases() : drawn_);
  }

  void require_powerful_judge(std::vector<Recipe> cases) {
    if (!find_blind_judge(*contract_, cases)) return;
    const auto draw_more = [&](Scalars fixed) {
      fixed.insert(options_->fixed.begin(), options_->fixed.end());
      return draw(Level::kQuick, options_->seed + 1, fixed);
    };
    for (const Recipe& recipe : draw_for_blind_groups(*contract_, cases, draw_more)) {
      const auto is_same = [&](const JudgedCase& old) {
        return old.seed == recipe.seed && old.choices == recipe.choices;
      };
      // A baseline may have brought it already.
      if (std::ranges::none_of(report_.judged, is_same)) {
        Checked done = check(expand(*contract_, recipe), how_);
        take(done, &recipe, nullptr, how_);
        if (!report_.findings.empty()) return;
        if (done.report.cases == 0) continue;
      }
      cases.push_back(recipe);
    }
    if (auto blind = find_blind_judge(*contract_, cases)) report_.findings.push_back(std::move(*blind));
  }

  static constexpr std::uint64_t kNoLimit = std::numeric_limits<std::uint64_t>::max();

  Subject* subject_;
  const CheckOptions* options_;
  int jobs_;
  CaseOptions how_;
  KernelReport report_;
  const Contract* contract_;
  Acceptance rules_;
  std::vector<Recipe> drawn_;
  std::vector<PlannedCase> planned_;
  std::vector<Recipe> accepted_;  // Of the drawn ones.
  std::set<std::string> judged_probes_;
  std::set<std::string> reachable_functions_;
  std::set<std::string> judged_functions_;
  std::vector<std::string> newly_refused_;
  bool ended_ = false;
};

}  // namespace

KernelReport check_kernel(Subject& subject, const CheckOptions& options) { return KernelCheck(subject, options).run(); }

KernelReport replay_case(Subject& subject, const Case& stored, const CaseOptions& options) {
  KernelReport report{subject.info()};
  if (check_case(subject, stored, report, options).is_too_large)
    report.findings.push_back({"out_of_memory", "the case is too large for this device", Status::kUnchecked});
  if (report.witness) report.diagnosis = diagnose({*report.witness});
  require_some_case(report);
  report.findings = merge_by_cause(report.findings);
  report.warnings = merge_by_cause(report.warnings);
  return report;
}

}  // namespace quantcheck
