#include "properties/check_state.hpp"

#include <ranges>

#include "device/ordered_work.hpp"
#include "io/files.hpp"
#include "properties/case_plan.hpp"
#include "properties/explanation.hpp"
#include "properties/format_text.hpp"
#include "properties/large/shapes.hpp"
#include "properties/source_places.hpp"

namespace quantcheck {

CheckState::CheckState(Subject& checked, const CheckOptions& given)
    : subject(&checked),
      options(&given),
      jobs(checked.abilities().is_thread_safe ? given.jobs : 1),
      how{.suppressions = given.suppressions},
      report{checked.info()},
      contract(given.own_contract != nullptr
                   ? given.own_contract
                   : reading(kernel_place(report.kernel), [&] { return &contract_of(report.kernel); })),
      rules(rules_of(report.kernel, *contract)),
      drawn(draw(given.level, given.seed, given.fixed)) {}

std::vector<Recipe> CheckState::draw(Level level, std::uint64_t seed, Scalars fixed) const {
  if (!contract->is_own) fixed["arithmetic"] = report.kernel.arithmetic;
  return reading(kernel_place(report.kernel), [&] { return draw_recipes(*contract, rules, level, seed, fixed); });
}

std::vector<const JudgedCase*> CheckState::baseline_cases(bool large) const {
  std::vector<const JudgedCase*> cases;
  if (options->baseline == nullptr || options->baseline->kernel.contract != contract->name) return cases;
  if (!is_same_format(options->baseline->kernel.format, report.kernel.format)) return cases;
  for (const JudgedCase& old : options->baseline->judged) {
    if (Recipe::read(old.choices, old.seed).plan.is_large == large) cases.push_back(&old);
  }
  return cases;
}

Checked CheckState::check(const Case& checked, const CaseOptions& case_options) const {
  Checked done{.report = {report.kernel}, .was_sample = checked.is_sample};
  done.result = check_case(*subject, checked, done.report, case_options);
  return done;
}

void CheckState::run_all(std::size_t count, const std::function<Checked(std::size_t)>& run,
                         const std::function<void(std::size_t, Checked&)>& use) {
  const bool must_start = report.cases == 0;
  const auto run_in_time = [&](std::size_t i) {
    return options->is_late() && !(must_start && i == 0) ? Checked{.was_late = true} : run(i);
  };
  run_in_order(count, jobs, run_in_time, [&](std::size_t i, Checked done) {
    if (done.was_late) {
      report.cases_out_of_time += static_cast<int>(count - i);
      return false;
    }
    if (options->on_progress) options->on_progress(i, count);
    use(i, done);
    return !ended;
  });
}

void CheckState::take(Checked& done, const Recipe* recipe, const JudgedCase* old, const CaseOptions& case_options) {
  report.add_observations(done.report);
  if (done.result.has_results || !done.report.model_layers.empty()) {
    for (const auto& [function, coverage] : done.report.coverage) judged_functions.insert(function);
  }
  if (recipe != nullptr) record(done, *recipe, old);
  if (recipe != nullptr && done.result.has_results && !done.was_sample && is_plain(*contract, recipe->choices))
    note_launches(done.report.coverage, *recipe);
  if (recipe != nullptr && done.result.has_own_memory && recipe->plan.sequence == Sequence::kNone &&
      is_plain(*contract, recipe->choices)) {
    const auto functions = std::views::keys(done.report.coverage);
    own_memory_cases.try_emplace({functions.begin(), functions.end()}, *recipe, case_options);
  }
  if (!done.report.findings.empty()) take_failure(done.report, recipe, case_options);
}

bool CheckState::was_judged(const Recipe& recipe) const {
  const Scalars choices = recipe.written();
  return std::ranges::any_of(report.judged,
                             [&](const JudgedCase& old) { return old.seed == recipe.seed && old.choices == choices; });
}

void CheckState::note_launches(const Coverage& functions, const Recipe& recipe) {
  for (const auto& [name, function] : functions) {
    Launches& known = launches.try_emplace(name, 0, recipe, function.missed).first->second;
    ++known.cases;
    if (work_of(*contract, recipe.choices) < work_of(*contract, known.cheapest.choices)) known.cheapest = recipe;
    const auto& still_missed = function.missed;
    std::erase_if(known.missed, [&](const auto& block) { return !still_missed.contains(block.first); });
  }
}

// For the baselines before and after this report.
void CheckState::record(const Checked& done, const Recipe& recipe, const JudgedCase* old) {
  const auto describe_case = [&] { return summarise_case(*contract, recipe); };
  if (done.report.cases == 0) {
    const bool is_ours = recipe.plan.sequence != Sequence::kNone && !subject->abilities().has_streams;
    if (old != nullptr && !done.report.refusals.empty() && !is_ours) newly_refused.push_back(describe_case());
    return;
  }
  JudgedCase& judged = report.judged.emplace_back(JudgedCase{recipe.written(), recipe.seed});
  if (report.kernel.deterministic) judged.digests = digest_outputs(done.result.outputs);
  for (const auto& [name, digest] : judged.digests) {
    if (old != nullptr && old->digests.contains(name) && old->digests.at(name) != digest)
      report.changed_outputs.emplace_back(describe_case(), name);
  }
}

// The saved failure is the case that ended the check, or else the first with a hazard.
void CheckState::take_failure(KernelReport& failed, const Recipe* recipe, const CaseOptions& case_options) {
  const std::vector<Finding> found = failed.findings;
  ended = !options->pass_over_hazards || !std::ranges::all_of(found, is_hazard);
  if (ended || report.findings.empty()) {
    if (options->shrink) Explainer{subject, contract, &rules, options, &drawn}.explain(failed, recipe, case_options);
    for (const auto& [name, function] : failed.coverage) report.add_coverage(function);
    const std::vector<Finding> hazards = std::exchange(report.findings, {main_finding(failed.findings)});
    add_new_findings(report.findings, failed.findings);
    add_new_findings(report.findings, hazards);
    report.failure = std::move(failed.failure);
    report.diagnosis = std::move(failed.diagnosis);
  }
  add_new_findings(report.findings, found);
  drop_cause_that_a_race_explains(report.diagnosis, report.findings);
}

}  // namespace quantcheck
