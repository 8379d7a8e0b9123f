#include "properties/checker.hpp"

#include <algorithm>

#include "properties/judges/exact.hpp"
#include "reference/files.hpp"

namespace quantcheck {
namespace {

constexpr int kMostShrinkRuns = 200;
// What the simulator gets through in a few seconds.
constexpr Index kSimulatedSliceRows = 1024;
constexpr Index kSimulatedSliceColumns = 256;

std::string kernel_place(const KernelInfo& kernel) {
  return fmt::format("{}, kernel '{}'", kernel.plugin, kernel.name);
}

Acceptance rules_of(const KernelInfo& kernel, const Contract& contract) {
  return reading(kernel_place(kernel), [&] { return Acceptance(kernel.accepts, contract.scalar_names()); });
}

bool reports_data_fault(const TensorMap& outputs) {
  return outputs.contains("status") && outputs.at("status").at(0) != 0;
}

void expect_repeated(const TensorMap& first, const TensorMap& second) {
  for (const auto& [name, tensor] : first) {
    if (name == "status" || !reports_data_fault(first)) expect_same_bits(name, tensor_named(second, name), tensor);
  }
}

std::optional<Finding> judge_runs(const KernelInfo& kernel, const Case& checked, const std::vector<TensorMap>& runs,
                                  Certainty& total) {
  Finding finding{"wrong_result"};
  try {
    const Certainty certainty = checked.contract->judge_outputs(checked.problem, runs.front());
    total = {total.judged + certainty.judged, total.undecided + certainty.undecided};
    if (runs.back() == runs.front()) return std::nullopt;
    finding = {"not_repeatable",
               "in a second run, with other garbage in the outputs, another schedule and only the work on the caller's "
               "stream, "};
    if (kernel.deterministic) {
      expect_repeated(runs.front(), runs.back());
    } else {
      checked.contract->judge_outputs(checked.problem, runs.back());
    }
    return std::nullopt;
  } catch (const Mismatch& mismatch) {
    finding.message += mismatch.what();
  } catch (const DataError& error) {
    finding.message += fmt::format("status is 0, but {}", error.what());
  }
  return finding;
}

Case expand(const Contract& contract, const Recipe& recipe, const ModelLayer* layer = nullptr) {
  Scalars shown = recipe.choices;
  if (layer != nullptr) shown["weights"] = layer->name;
  return {&contract, contract.make_problem(recipe.choices, recipe.seed, layer == nullptr ? nullptr : &layer->weights),
          recipe.seed, shown.describe()};
}

void shrink_failure(Subject& subject, const Contract& contract, const Recipe& recipe, KernelReport& report) {
  const std::string kind = report.findings.front().kind;
  // Each run of a hang takes its whole budget.
  if (kind == "hang" || report.status() != Status::kFault) return;
  recipe.shrink(
      [&](const Recipe& simpler) {
        KernelReport trial{report.kernel};
        check_case(subject, expand(contract, simpler), trial);
        if (trial.findings.empty() || trial.findings.front().kind != kind) return false;
        report.findings = std::move(trial.findings);
        report.failure = std::move(trial.failure);
        return true;
      },
      kMostShrinkRuns);
}

void check_model_layer(Subject& subject, const Contract& contract, const ModelLayer& layer, std::uint64_t seed,
                       KernelReport& report) {
  const bool sliced = subject.info().device == "sim";
  const Scalars shape{{"k", sliced ? std::min(layer.weights.rows(), kSimulatedSliceRows) : layer.weights.rows()},
                      {"n", sliced ? std::min(layer.weights.cols(), kSimulatedSliceColumns) : layer.weights.cols()},
                      {"weights", "normal"},
                      {"hessian", "correlated"},
                      {"defect", "none"}};
  const int before = report.cases;
  for (const Recipe& recipe : draw_recipes(contract, rules_of(subject.info(), contract), Level::kQuick, seed, shape)) {
    check_case(subject, expand(contract, recipe, &layer), report);
    if (report.cases > before) report.model_layers.push_back(layer.name);
    if (report.cases > before || !report.findings.empty()) return;
  }
}

}  // namespace

Status KernelReport::status() const {
  Status result = Status::kPassed;
  for (const Finding& finding : findings) result = worse(result, finding.severity);
  return result;
}

TensorMap check_case(Subject& subject, const Case& checked, KernelReport& report) {
  const KernelInfo& kernel = subject.info();
  if (!kernel.unavailable.empty()) return {};
  if (const auto rule = rules_of(kernel, *checked.contract).broken_rule(checked.problem.scalars)) {
    ++report.refusals["it accepts only " + *rule];
    return {};
  }
  Outcome outcome = subject.run(checked.contract->make_job(checked.problem, checked.seed));
  if (outcome.refusal) {
    ++report.refusals[*outcome.refusal];
    return {};
  }
  if (!outcome.runs.empty()) {
    if (auto finding = judge_runs(kernel, checked, outcome.runs, report.certainty))
      outcome.findings.push_back(std::move(*finding));
  }
  if (std::ranges::count(outcome.findings, Status::kUnchecked, &Finding::severity) == 0) ++report.cases;
  if (!outcome.findings.empty() && report.findings.empty()) {
    report.findings = std::move(outcome.findings);
    report.failure = checked;
  }
  return outcome.runs.empty() ? TensorMap() : std::move(outcome.runs.front());
}

void require_some_case(KernelReport& report) {
  if (report.cases > 0 || !report.findings.empty()) return;
  report.findings.push_back(
      {"no_case", report.kernel.unavailable.empty() ? "the kernel accepted no case" : report.kernel.unavailable,
       Status::kUnchecked});
}

KernelReport check_kernel(Subject& subject, const CheckOptions& options) {
  KernelReport report{subject.info()};
  const Contract& contract =
      *reading(kernel_place(report.kernel), [&] { return &find_contract(report.kernel.contract); });
  const std::vector<Recipe> recipes =
      draw_recipes(contract, rules_of(report.kernel, contract), options.level, options.seed);
  const std::size_t total = report.kernel.unavailable.empty() ? recipes.size() + options.model_layers.size() : 0;
  for (std::size_t i = 0; i < total && report.findings.empty(); ++i) {
    if (options.on_progress) options.on_progress(i, total);
    if (i >= recipes.size()) {
      check_model_layer(subject, contract, options.model_layers[i - recipes.size()], options.seed + i, report);
      continue;
    }
    check_case(subject, expand(contract, recipes[i]), report);
    if (!report.findings.empty() && options.shrink) shrink_failure(subject, contract, recipes[i], report);
  }
  require_some_case(report);
  if (report.findings.empty() && !options.model_layers.empty() && report.model_layers.empty()) {
    report.findings.push_back({"no_case", "the kernel accepted none of the model's layers", Status::kUnchecked});
  }
  return report;
}

}  // namespace quantcheck
