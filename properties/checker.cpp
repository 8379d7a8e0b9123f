#include "properties/checker.hpp"

#include <algorithm>

#include "properties/layer_recipes.hpp"
#include "properties/regressions.hpp"
#include "reference/files.hpp"

namespace quantcheck {
namespace {

constexpr int kMostShrinkRuns = 200;

constexpr std::size_t kMostWitnessRuns = 60;
// Each known fault is tried on each witness, so the further ones must be small.
constexpr Index kMostWitnessWork = Index{1} << 21;

Case expand(const Contract& contract, const Recipe& recipe, const ModelLayer* layer = nullptr) {
  Scalars shown = recipe.choices;
  for (const char* implied : {"arithmetic", "keep_shape"}) shown.erase(implied);
  if (layer != nullptr) shown["weights"] = layer->name;
  Case made{&contract, contract.make_problem(recipe.choices, recipe.seed, layer), recipe.seed, shown.describe()};
  if (recipe.choices.contains("sampled")) made.problem.notes["sampled"] = 1;
  return made;
}

bool has_wrong_result(const KernelReport& report) {
  return std::ranges::count(report.findings, "wrong_result", &Finding::kind) != 0;
}

// What shrinking keeps.
const Finding& main_finding(const std::vector<Finding>& findings) {
  const auto fatal = std::ranges::find_if_not(findings, is_hazard);
  return fatal == findings.end() ? findings.front() : *fatal;
}

// A race is the same whichever of its accesses came first.
bool is_same_finding(const Finding& a, const Finding& b) {
  return a.kind == b.kind && std::minmax(a.source, a.other_source) == std::minmax(b.source, b.other_source);
}

void add_new_findings(std::vector<Finding>& known, const std::vector<Finding>& more) {
  for (const Finding& finding : more) {
    if (std::ranges::none_of(known, [&](const Finding& other) { return is_same_finding(finding, other); }))
      known.push_back(finding);
  }
}

Witness witness_of(const Case& failure, TensorMap outputs) {
  return {failure.contract, failure.problem, std::move(outputs), failure.origin};
}

class KernelCheck {
 public:
  KernelCheck(Subject& subject, const CheckOptions& options)
      : subject_(&subject),
        options_(&options),
        report_{subject.info()},
        contract_(reading(kernel_place(report_.kernel), [&] { return &find_contract(report_.kernel.contract); })),
        rules_(rules_of(report_.kernel, *contract_)),
        recipes_(draw(options.level, options.seed, options.fixed)) {}

  KernelReport run() {
    const std::vector<Step> steps = report_.kernel.unavailable.empty() ? plan_steps() : std::vector<Step>();
    subject_->take_coverage();
    for (std::size_t i = 0; i < steps.size() && !ended_; ++i) {
      if (report_.cases > 0 && is_late()) {
        report_.cases_out_of_time = static_cast<int>(steps.size() - i);
        break;
      }
      if (options_->on_progress) options_->on_progress(i, steps.size());
      steps[i]();
    }
    if (options_->baseline != nullptr) add_regressions(*options_->baseline, newly_refused_, report_);
    require_some_case(report_);
    if (!report_.findings.empty() || report_.cases_out_of_time != 0 || options_->shards > 1) return std::move(report_);
    report_.coverage = subject_->take_coverage();
    if (!options_->model_layers.empty() && report_.model_layers.empty())
      report_.findings.push_back({"no_case", "the kernel accepted none of the model's layers", Status::kUnchecked});
    return std::move(report_);
  }

 private:
  using Step = std::function<void()>;

  [[nodiscard]] bool is_late() const {
    return options_->deadline && std::chrono::steady_clock::now() > *options_->deadline;
  }

  [[nodiscard]] std::vector<Recipe> draw(Level level, std::uint64_t seed, Scalars fixed) const {
    fixed["arithmetic"] = report_.kernel.arithmetic;
    return reading(kernel_place(report_.kernel), [&] { return draw_recipes(*contract_, rules_, level, seed, fixed); });
  }

  // Products in which an offset into y, or into the sums of eight slices of K, passes 2^31.
  [[nodiscard]] std::vector<Recipe> draw_huge() const {
    constexpr Index kColumns = 28672;
    constexpr Index kMostInputs = Index{1} << 25;
    std::vector<Recipe> huge;
    if (options_->level != Level::kDeep || !contract_->read_weights || report_.kernel.device != "sim" ||
        !options_->fixed.empty())
      return huge;
    for (const auto& [m, k] : {std::pair<Index, Index>(10752, 512), std::pair<Index, Index>(75008, 128)}) {
      const Scalars shape{{"m", m},
                          {"k", k},
                          {"n", kColumns},
                          {"probe", "pair"},
                          {"rows", "given"},
                          {"strides", "dense"},
                          {"parallel", "none"},
                          {"swiglu", 0},
                          {"keep_shape", 1}};
      const std::vector<Recipe> drawn = draw(Level::kQuick, options_->seed, shape);
      if (drawn.empty() || drawn[0].choices.integer("k") * std::max(m, kColumns) > kMostInputs) continue;
      huge.push_back({drawn[0].choices, drawn[0].seed});
      huge.back().choices["sampled"] = 1;
    }
    return huge;
  }

  std::vector<Step> plan_steps() {
    std::vector<Step> all;
    for (const Case& stored : options_->corpus) {
      if (stored.contract == contract_) all.emplace_back([this, &stored] { check(stored, nullptr); });
    }
    std::vector<Recipe> fresh = draw_huge();
    fresh.insert(fresh.end(), recipes_.begin(), recipes_.end());
    const bool comparable = options_->baseline != nullptr && options_->baseline->kernel.contract == contract_->name;
    for (const JudgedCase& old : comparable ? std::span(options_->baseline->judged) : std::span<const JudgedCase>()) {
      const auto same = std::ranges::find_if(
          fresh, [&](const Recipe& recipe) { return recipe.seed == old.seed && recipe.choices == old.choices; });
      all.emplace_back([this, &old, recipe = same == fresh.end() ? Recipe{old.choices, old.seed} : *same] {
        check_recipe(recipe, &old);
      });
      if (same != fresh.end()) fresh.erase(same);
    }
    for (const Recipe& recipe : fresh) all.emplace_back([this, recipe] { check_recipe(recipe, nullptr); });
    for (std::size_t i = 0; i < options_->model_layers.size(); ++i)
      all.emplace_back(
          [this, i] { check_model_layer(options_->model_layers[i], options_->seed + recipes_.size() + i); });

    std::vector<Step> own;
    for (std::size_t i = options_->shard; i < all.size(); i += options_->shards) own.push_back(std::move(all[i]));
    return own;
  }

  void check_recipe(const Recipe& recipe, const JudgedCase* old) {
    const Case checked = expand(*contract_, recipe);
    const int cases = report_.cases;
    const TensorMap outputs = check(checked, &recipe);
    if (report_.cases == cases) {
      if (old != nullptr && !ended_ && !checked.is_sampled()) newly_refused_.push_back(checked.origin);
      return;
    }
    JudgedCase& judged = report_.judged.emplace_back(JudgedCase{recipe.choices, recipe.seed});
    if (report_.kernel.deterministic) judged.digests = digest_outputs(outputs);
    for (const auto& [name, digest] : judged.digests) {
      if (old != nullptr && old->digests.contains(name) && old->digests.at(name) != digest)
        report_.changed_outputs.emplace_back(checked.origin, name);
    }
  }

  // On its own codes if the kernel can take them, and otherwise on its values.
  void check_model_layer(const ModelLayer& layer, std::uint64_t seed) {
    const auto draw_quick = [&](const Scalars& fixed) { return draw(Level::kQuick, seed, fixed); };
    const int before = report_.cases;
    for (const Recipe& recipe : recipes_for_layer(*contract_, layer, report_.kernel.device == "sim", draw_quick)) {
      if (rules_.broken_rule(recipe.choices)) continue;
      check(expand(*contract_, recipe, &layer), nullptr);
      const bool is_own = recipe.choices.contains("own_codes");
      if (report_.cases > before) report_.model_layers.push_back(layer.name + (is_own ? kOwnCodesMark : ""));
      if (report_.cases > before || ended_) return;
    }
  }

  // The saved failure is the case that ended the check, or else the first with a hazard.
  TensorMap check(const Case& checked, const Recipe* recipe) {
    std::vector<Finding> hazards = std::exchange(report_.findings, {});
    std::optional<Case> first_failure = std::exchange(report_.failure, {});
    TensorMap outputs = check_case(*subject_, checked, report_);
    const std::vector<Finding> found = report_.findings;
    ended_ = options_->pass_over_hazards ? !std::ranges::all_of(found, is_hazard) : !found.empty();
    if (!found.empty() && (ended_ || hazards.empty())) {
      if (options_->shrink) explain(recipe, outputs);
      report_.findings = with_main_first(report_.findings);
      add_new_findings(report_.findings, hazards);
    } else {
      report_.findings = std::move(hazards);
      report_.failure = std::move(first_failure);
    }
    add_new_findings(report_.findings, found);
    return outputs;
  }

  static std::vector<Finding> with_main_first(const std::vector<Finding>& findings) {
    std::vector<Finding> sorted{main_finding(findings)};
    add_new_findings(sorted, findings);
    return sorted;
  }

  void explain(const Recipe* recipe, const TensorMap& outputs) {
    std::vector<Witness> witnesses;
    if (has_wrong_result(report_) && report_.failure) witnesses.push_back(witness_of(*report_.failure, outputs));
    const std::optional<TensorMap> shrunk = recipe != nullptr && recipe->shrink ? shrink(*recipe) : std::nullopt;
    if (!has_wrong_result(report_) || !report_.failure) return;
    if (shrunk) witnesses.insert(witnesses.begin(), witness_of(*report_.failure, *shrunk));
    add_more_witnesses(witnesses, recipe);
    report_.diagnosis = diagnose(witnesses);
  }

  // Returns the simplest failing case's outputs, if there is a simpler one.
  std::optional<TensorMap> shrink(const Recipe& recipe) {
    const std::string kind = main_finding(report_.findings).kind;
    std::optional<TensorMap> outputs;
    // Each run of a hang takes its whole budget.
    if (kind == "hang" || report_.status() != Status::kFault) return outputs;
    const auto fails = [&](const Recipe& simpler) {
      if (is_late()) return false;
      KernelReport trial{report_.kernel};
      TensorMap its_outputs = check_case(*subject_, expand(*contract_, simpler), trial);
      if (trial.findings.empty() || main_finding(trial.findings).kind != kind) return false;
      report_.findings = std::move(trial.findings);
      report_.failure = std::move(trial.failure);
      outputs = std::move(its_outputs);
      return true;
    };
    recipe.shrink(fails, kMostShrinkRuns);
    return outputs;
  }

  void add_more_witnesses(std::vector<Witness>& witnesses, const Recipe* known) {
    std::size_t runs = 0;
    for (const Recipe& recipe : recipes_) {
      const Scalars& choices = recipe.choices;
      const auto extent = [&](const char* name) { return choices.contains(name) ? choices.integer(name) : 1; };
      if ((known != nullptr && known->seed == recipe.seed) ||
          extent("m") * extent("k") * extent("n") > kMostWitnessWork)
        continue;
      if (witnesses.size() == kMostWitnesses || ++runs > kMostWitnessRuns || is_late()) return;
      KernelReport trial{report_.kernel};
      TensorMap outputs = check_case(*subject_, expand(*contract_, recipe), trial);
      if (std::ranges::count(trial.findings, "hang", &Finding::kind) != 0) return;
      if (has_wrong_result(trial) && trial.failure) witnesses.push_back(witness_of(*trial.failure, std::move(outputs)));
    }
  }

  Subject* subject_;
  const CheckOptions* options_;
  KernelReport report_;
  const Contract* contract_;
  Acceptance rules_;
  std::vector<Recipe> recipes_;
  std::vector<std::string> newly_refused_;
  bool ended_ = false;
};

}  // namespace

bool is_hazard(const Finding& finding) {
  constexpr auto kHazards =
      std::to_array<std::string_view>({"shared_race", "global_race", "stream_race", "missing_wait", "divergent_barrier",
                                       "bad_sync_mask", "escaped_stream", "uninitialised"});
  return std::ranges::count(kHazards, finding.kind) != 0;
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

std::set<std::string> missed_lines(const std::vector<FunctionCoverage>& coverage) {
  std::set<std::string> lines;
  for (const FunctionCoverage& function : coverage) lines.insert(function.missed.begin(), function.missed.end());
  return lines;
}

KernelReport check_kernel(Subject& subject, const CheckOptions& options) { return KernelCheck(subject, options).run(); }

KernelReport replay_case(Subject& subject, const Case& stored, bool bare) {
  KernelReport report{subject.info()};
  TensorMap outputs = check_case(subject, stored, report, bare);
  if (has_wrong_result(report) && report.failure)
    report.diagnosis = diagnose({witness_of(*report.failure, std::move(outputs))});
  require_some_case(report);
  return report;
}

}  // namespace quantcheck
