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
                                  KernelReport& report) {
  Certainty& total = report.certainty;
  bool& repeatable = report.traits.try_emplace("repeatable", true).first->second;
  Finding finding{"wrong_result"};
  try {
    const Certainty certainty = checked.contract->judge_outputs(checked.problem, runs.front());
    total = {total.judged + certainty.judged, total.undecided + certainty.undecided};
    if (runs.back() == runs.front()) return std::nullopt;
    repeatable = repeatable && reports_data_fault(runs.front());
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
  } catch (const Unsupported& error) {
    finding = {"no_verdict", error.what(), Status::kUnchecked};
  }
  return finding;
}

std::optional<Finding> relate_to_others(Subject& subject, const Case& checked, KernelReport& report) {
  Contract alone = *checked.contract;
  alone.relate = nullptr;
  const auto run = [&](const Problem& other) {
    if (!report.findings.empty() || rules_of(subject.info(), alone).broken_rule(other.scalars)) return TensorMap();
    TensorMap result = check_case(subject, {&alone, other, checked.seed}, report);
    if (report.findings.empty()) return result;
    report.failure = checked;
    return TensorMap();
  };
  try {
    checked.contract->relate(checked.problem, run, report.traits);
  } catch (const Mismatch& mismatch) {
    return Finding{"wrong_result", mismatch.what()};
  }
  return std::nullopt;
}

// The choices that the kernel makes for the generator.
Scalars with_arithmetic(Scalars fixed, const KernelInfo& kernel) {
  fixed["arithmetic"] = kernel.arithmetic;
  return fixed;
}

Case expand(const Contract& contract, const Recipe& recipe, const ModelLayer* layer = nullptr) {
  Scalars shown = recipe.choices;
  for (const char* implied : {"arithmetic", "keep_shape"}) shown.erase(implied);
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
                      {"defect", "none"},
                      {"probe", "one_hot"},
                      {"rows", "needed"},
                      {"parallel", "none"},
                      {"keep_shape", 1}};
  const int before = report.cases;
  for (const Recipe& recipe : draw_recipes(contract, rules_of(subject.info(), contract), Level::kQuick, seed,
                                           with_arithmetic(shape, subject.info()))) {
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
  // A stored case was made for some arithmetic, and is judged by this kernel's.
  if (checked.problem.notes.contains("arithmetic") && checked.problem.notes.text("arithmetic") != kernel.arithmetic) {
    Case own = checked;
    own.problem.notes["arithmetic"] = kernel.arithmetic;
    return check_case(subject, own, report);
  }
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
    if (auto finding = judge_runs(kernel, checked, outcome.runs, report))
      outcome.findings.push_back(std::move(*finding));
  }
  if (outcome.findings.empty() && checked.contract->relate != nullptr) {
    if (auto finding = relate_to_others(subject, checked, report)) outcome.findings.push_back(std::move(*finding));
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

double covered_share(const std::vector<FunctionCoverage>& coverage) {
  double blocks = 0;
  double missed = 0;
  for (const FunctionCoverage& function : coverage) {
    blocks += static_cast<double>(function.blocks);
    missed += static_cast<double>(function.missed.size());
  }
  return 1 - missed / blocks;
}

KernelReport check_kernel(Subject& subject, const CheckOptions& options) {
  KernelReport report{subject.info()};
  const Contract& contract =
      *reading(kernel_place(report.kernel), [&] { return &find_contract(report.kernel.contract); });
  const Acceptance rules = rules_of(report.kernel, contract);
  const std::vector<Recipe> recipes = reading(kernel_place(report.kernel), [&] {
    return draw_recipes(contract, rules, options.level, options.seed, with_arithmetic(options.fixed, report.kernel));
  });
  subject.take_coverage();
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
  if (report.findings.empty()) report.coverage = subject.take_coverage();
  if (report.findings.empty() && !options.model_layers.empty() && report.model_layers.empty()) {
    report.findings.push_back({"no_case", "the kernel accepted none of the model's layers", Status::kUnchecked});
  }
  return report;
}

}  // namespace quantcheck
