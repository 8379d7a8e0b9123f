#include "properties/explanation.hpp"

#include <numeric>

#include "properties/case_plan.hpp"
#include "properties/large/shapes.hpp"

namespace quantcheck {
namespace {

constexpr int kMostShrinkRuns = 200;
constexpr int kMostBisections = 12;  // For each size of a large case.
constexpr int kMostBisectionsOfLongSample = 4;
constexpr Index kLeastLongK = 8192;  // From here a sample takes about a second.

constexpr std::size_t kMostWitnessRuns = 60;
// Each known fault is tried on each witness, so the further ones must be small.
constexpr double kMostWitnessWork = 0x1p21;

using Fails = std::function<bool(const Recipe&)>;

// Finds where each size begins to fail, as at a launcher's threshold.
void shrink_sizes(const Explainer& explainer, Recipe recipe, int bisections, const Fails& fails) {
  for (const Axis& axis : explainer.contract->axes) {
    if (axis.range.most == 0) continue;
    Index passing = 0;
    for (int step = 0; step < bisections; ++step) {
      const Index failing = recipe.choices.integer(axis.name);
      const Index wanted = step == 0 ? 1 : std::midpoint(passing, failing);
      const std::optional<Recipe> smaller = resized(*explainer.contract, *explainer.rules, recipe, axis, wanted);
      if (!smaller || smaller->choices.integer(axis.name) >= failing || smaller->choices.integer(axis.name) <= passing)
        break;
      if (fails(*smaller)) {
        recipe = *smaller;
      } else {
        passing = smaller->choices.integer(axis.name);
      }
    }
  }
}

void shrink(const Explainer& explainer, KernelReport& failed, const Recipe& recipe, const CaseOptions& how) {
  const FindingKind kind = main_finding(failed.findings).kind;
  // Each run of a hang takes its whole budget.
  if (kind == FindingKind::kHang || failed.status() != Status::kFault) return;
  const bool is_sample = failed.failure && failed.failure->is_sample;
  const Fails fails = [&](const Recipe& simpler) {
    if (explainer.options->is_late()) return false;
    Case smaller = expand(*explainer.contract, simpler);
    smaller.is_sample = is_sample;
    if (smaller.only_addresses && !is_sample) return false;
    KernelReport trial{failed.kernel};
    check_case(*explainer.subject, smaller, trial, how);
    for (const auto& [name, function] : trial.coverage) failed.add_coverage(function);
    if (trial.findings.empty() || main_finding(trial.findings).kind != kind) return false;
    failed.findings = std::move(trial.findings);
    failed.failure = std::move(trial.failure);
    failed.witness = std::move(trial.witness);
    return true;
  };
  if (recipe.plan.is_large) {
    const bool is_long = is_sample && recipe.choices.integer("k") >= kLeastLongK;
    const bool needs_results = is_long && kind == FindingKind::kWrongResult;
    return shrink_sizes(explainer, recipe, needs_results ? kMostBisectionsOfLongSample : kMostBisections, fails);
  }
  if (recipe.shrink) recipe.shrink(fails, kMostShrinkRuns);
}

void add_more_witnesses(const Explainer& explainer, std::vector<Witness>& witnesses, const Recipe* known,
                        const CaseOptions& how) {
  std::size_t runs = 0;
  for (const Recipe& recipe : *explainer.drawn) {
    if ((known != nullptr && known->seed == recipe.seed) ||
        work_of(*explainer.contract, recipe.choices) > kMostWitnessWork)
      continue;
    if (witnesses.size() == kMostWitnesses || ++runs > kMostWitnessRuns || explainer.options->is_late()) return;
    KernelReport trial{explainer.subject->info()};
    check_case(*explainer.subject, expand(*explainer.contract, recipe), trial, how);
    if (has_kind(trial.findings, FindingKind::kHang)) return;
    if (trial.witness) witnesses.push_back(std::move(*trial.witness));
  }
}

}  // namespace

const Finding& main_finding(const std::vector<Finding>& findings) {
  const auto fatal = std::ranges::find_if_not(findings, is_hazard);
  return fatal == findings.end() ? findings.front() : *fatal;
}

void Explainer::explain(KernelReport& failed, const Recipe* recipe, const CaseOptions& how) const {
  std::vector<Witness> witnesses;
  if (failed.witness) witnesses.push_back(*failed.witness);
  if (recipe != nullptr) shrink(*this, failed, *recipe, how);
  if (!failed.witness) return;
  if (witnesses.empty() || witnesses[0].origin != failed.witness->origin)
    witnesses.insert(witnesses.begin(), *failed.witness);
  // The drawn cases have all passed by the time a large one runs.
  if (recipe == nullptr || !recipe->plan.is_large) add_more_witnesses(*this, witnesses, recipe, how);
  failed.diagnosis = diagnose(witnesses);
}

}  // namespace quantcheck
