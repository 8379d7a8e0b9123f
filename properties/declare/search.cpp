// Candidates are tried in the order of their looseness, from the tightest. Each meets, until one refutes it:
// 1. The cases that refuted earlier candidates. These are few and small.
// 2. Its own cases, smallest first: those of a check, the telling ones, and most of another seed's.
// 3. Once all its tighter neighbours have failed, the whole check.
// A refuted candidate leads on only to the neighbours that would allow some of the outputs that it refused. So the
// search follows a correct kernel to its declaration, and soon runs out on a faulty one.
#include "properties/declare/search.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <span>

#include "device/ordered_work.hpp"
#include "io/files.hpp"
#include "properties/case_plan.hpp"
#include "properties/check_state.hpp"
#include "properties/declare/candidates.hpp"
#include "properties/declare/redeclared.hpp"
#include "properties/explanation.hpp"
#include "properties/judge_power.hpp"
#include "properties/large/shapes.hpp"
#include "properties/source_places.hpp"

namespace quantcheck {
namespace {

// One small case may need two keys changed before any of its outputs is right, so several are consulted.
constexpr std::size_t kMostRefutations = 3;

// A case that has refuted some candidate. The probes depend on the declaration, so it is made anew for each candidate,
// unless it comes from the whole check.
struct Counterexample {
  PlannedCase planned;
  std::optional<Case> stored;
};

struct CasesOfSeed {
  std::uint64_t seed = 0;
  std::vector<Recipe> drawn;
  std::deque<Counterexample> all;  // The smallest single calls come first.
};

struct Refutation {
  Counterexample example;
  KernelReport report;                // Of that case alone.
  Differences wrong;                  // Empty if no element is known to be wrong.
  bool is_beyond_arithmetic = false;  // Such as a memory fault, or an instruction that is not simulated.
};

using Refutations = std::vector<Refutation>;

bool depends_on_declaration(const Finding& finding) {
  return finding.kind == FindingKind::kWrongResult || finding.kind == FindingKind::kNotRepeatable ||
         finding.kind == FindingKind::kNoVerdict;
}

bool has_only_finite_outputs(const Witness& witness) {
  return std::ranges::all_of(witness.outputs, [](const auto& entry) {
    return !is_floating(entry.second.dtype()) || to_matrix<double>(entry.second).allFinite();
  });
}

std::optional<Differences> refused_under(const Witness& witness, const std::string& arithmetic) {
  const auto redeclare = [&](Problem& problem) { problem.notes.arithmetic = arithmetic; };
  return compare_with_altered(*witness.contract, witness.problem, {.inputs = redeclare}, witness.outputs);
}

// Any change allows a few wrong outputs by chance.
bool allows_some(const Differences& wrong_before, const Differences& wrong_now) {
  constexpr Index kLeastShare = 8;  // One in so many.
  Index allowed = 0;
  for (const auto& [name, before] : wrong_before) {
    const std::vector<bool>& now = wrong_now.at(name);
    for (std::size_t i = 0; i < before.size(); ++i) {
      if (before[i] && !now[i]) ++allowed;
    }
  }
  return allowed * kLeastShare >= count_differences(wrong_before);
}

std::vector<Scalar> accepted_dtypes(const Contract& contract, const Acceptance& rules) {
  const auto axis = std::ranges::find(contract.axes, "dtype", &Axis::name);
  return axis == contract.axes.end() ? std::vector<Scalar>() : rules.narrow(*axis);
}

class DeclarationSearch {
 public:
  DeclarationSearch(Subject& subject, const CheckOptions& options)
      : runs_(subject),
        options_(&options),
        jobs_(subject.abilities().is_thread_safe ? options.jobs : 1),
        contract_(reading(kernel_place(subject.info()), [&] { return &contract_of(subject.info()); })),
        rules_(rules_of(subject.info(), *contract_)),
        dtypes_(accepted_dtypes(*contract_, rules_)),
        candidates_(*contract_, subject.info(), dtypes_) {}

  FoundDeclaration run() {
    begin();
    while (!queue_.empty()) {
      const Candidate candidate = queue_.extract(queue_.begin()).value();
      if (options_->is_late()) return out_of_time();
      const auto is_looser = [&](const Candidate& blind) { return candidates_.is_as_loose(candidate, blind); };
      if (std::ranges::any_of(too_loose_, is_looser)) continue;
      if (std::optional<KernelReport> last = examine(candidate)) return conclude(candidate, std::move(*last));
    }
    return unexplained();
  }

 private:
  // Rounded weights may be out of range for a declared format, so the tightest candidate need not have any case.
  void begin() {
    first_ = candidates_.tightest();
    try {
      own_seed_ = plan(options_->seed);
    } catch (const InputError&) {
      const std::optional<Candidate> unrounded = candidates_.with(first_, "weights=exact");
      if (!unrounded) throw;
      first_ = *unrounded;
      own_seed_ = plan(options_->seed);
    }
    enqueue(first_);
  }

  // Gives the report that ends the search, if this candidate leads to one.
  std::optional<KernelReport> examine(const Candidate& candidate) {
    const bool has_survived = survivors_.contains(candidate.text);
    if (!has_survived) ++tried_;
    Refutations refutations = try_counterexamples(candidate);
    if (refutations.empty() && !has_survived) {
      if (candidate != first_ && made_for(candidate, own_seed_.drawn).empty()) return std::nullopt;
      // Only a refutation shows that looseness is to blame for a blind judge, and not the kernel's rules.
      if (!mismatches_.empty() && is_too_loose(candidate)) return set_aside(candidate);
      refutations = try_own_cases(candidate);
      if (refutations.empty()) {
        wait_for_tighter_neighbours(candidate);
        return std::nullopt;
      }
    }
    if (refutations.empty()) {
      Redeclared kernel(runs_, candidate.text);
      KernelReport report = check_kernel(kernel, *options_);
      if (!mismatches_.empty() && has_kind(report.findings, FindingKind::kBlindJudge)) return set_aside(candidate);
      if (!report.failure || std::ranges::none_of(report.findings, depends_on_declaration)) return report;
      std::optional<Refutation> again =
          attempt(candidate, examples_.emplace_back(Counterexample{.stored = report.failure}));
      if (!again) return report;
      refutations.push_back(std::move(*again));
    }
    if (refutations.back().is_beyond_arithmetic) return explain(candidate, refutations.back());
    follow(candidate, refutations);
    return std::nullopt;
  }

  std::nullopt_t set_aside(const Candidate& blind) {
    too_loose_.push_back(blind);
    return std::nullopt;
  }

  void enqueue(const Candidate& candidate) {
    if (seen_.insert(candidate.text).second) queue_.insert(candidate);
  }

  void wait_for_tighter_neighbours(const Candidate& candidate) {
    survivors_.insert(candidate.text);
    queue_.insert(candidate);
    for (const Candidate& neighbour : candidates_.neighbours(candidate)) {
      if (neighbour < candidate) enqueue(neighbour);
    }
  }

  // --- Running cases.

  [[nodiscard]] std::vector<Recipe> draw(Level level, std::uint64_t seed, Scalars fixed) const {
    fixed["arithmetic"] = first_.text;
    return draw_recipes(*contract_, rules_, level, seed, fixed);
  }

  // Drawing takes longer than most refutations, so all candidates share these recipes.
  [[nodiscard]] CasesOfSeed plan(std::uint64_t seed) const {
    CasesOfSeed cases{seed, draw(options_->level, seed, {})};
    std::vector<PlannedCase> planned =
        plan_cases(*contract_, rules_, runs_.subject().abilities(), cases.drawn, options_->level, seed);
    std::ranges::move(plan_telling_cases(*contract_, rules_, cases.drawn, seed), std::back_inserter(planned));
    // A sequence of calls would suggest a cause that a single call rules out.
    std::ranges::stable_sort(planned, {}, [&](const PlannedCase& one) {
      return std::pair(one.recipe.plan.sequence != Sequence::kNone, work_of(*contract_, one.recipe.choices));
    });
    for (PlannedCase& one : planned) cases.all.push_back({std::move(one)});
    return cases;
  }

  // A declaration that is a little too tight may pass one seed's cases by luck. The costliest are left out.
  const CasesOfSeed& other_seed() {
    constexpr std::size_t kShareOfCostliest = 3;
    if (other_seed_.all.empty()) {
      other_seed_ = plan(options_->seed + 1);
      other_seed_.all.resize(other_seed_.all.size() - other_seed_.all.size() / kShareOfCostliest);
    }
    return other_seed_;
  }

  // Empty if the candidate keeps such data out, or leaves none of a declared format's values in range.
  [[nodiscard]] std::optional<Recipe> recipe_for(const Candidate& candidate, const Recipe& recipe) const {
    try {
      return for_arithmetic(*contract_, rules_, recipe, candidate.text);
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  [[nodiscard]] std::vector<Recipe> made_for(const Candidate& candidate, std::span<const Recipe> drawn) const {
    std::vector<Recipe> recipes;
    for (const Recipe& recipe : drawn) {
      if (std::optional<Recipe> own = recipe_for(candidate, recipe)) recipes.push_back(std::move(*own));
    }
    return recipes;
  }

  // Hazards are left to the whole check.
  std::optional<Refutation> attempt(const Candidate& candidate, const Counterexample& example) {
    std::optional<Case> made = example.stored;
    if (!made) {
      const std::optional<Recipe> recipe = recipe_for(candidate, example.planned.recipe);
      if (!recipe) return std::nullopt;
      made = expand(*contract_, *recipe);
    }
    Redeclared kernel(runs_, candidate.text);
    KernelReport report{kernel.info()};
    check_case(kernel, *made, report, {.suppressions = options_->suppressions});
    if (std::ranges::all_of(report.findings, is_hazard)) return std::nullopt;

    Refutation refutation{example, std::move(report)};
    refutation.is_beyond_arithmetic = !depends_on_declaration(main_finding(refutation.report.findings));
    if (const std::optional<Witness>& witness = refutation.report.witness)
      refutation.wrong = refused_under(*witness, candidate.text).value_or(Differences());
    return refutation;
  }

  // Once one has refuted the candidate, only so many more are tried.
  Refutations attempt_all(const Candidate& candidate, const std::deque<Counterexample>& examples, int jobs) {
    constexpr std::size_t kFurtherCases = 32;
    Refutations refutations;
    std::size_t since_first = 0;
    run_in_order(
        examples.size(), jobs, [&](std::size_t i) { return attempt(candidate, examples[i]); },
        [&](std::size_t i, std::optional<Refutation> refutation) {
          if (options_->on_progress) options_->on_progress(i, examples.size());
          if (refutation) refutations.push_back(std::move(*refutation));
          if (refutations.empty()) return !options_->is_late();
          return !refutations.back().is_beyond_arithmetic && refutations.size() < kMostRefutations &&
                 ++since_first < kFurtherCases;
        });
    return refutations;
  }

  Refutations try_counterexamples(const Candidate& candidate) { return attempt_all(candidate, examples_, 1); }

  Refutations try_own_cases(const Candidate& candidate) {
    Refutations refutations = attempt_all(candidate, own_seed_.all, jobs_);
    if (refutations.empty()) refutations = attempt_all(candidate, other_seed().all, jobs_);
    for (const Refutation& refutation : refutations) examples_.push_back(refutation.example);
    return refutations;
  }

  // A judge that is nearly blind can earn one check by luck. So each half of each seed's cases must earn it alone.
  bool is_too_loose(const Candidate& candidate) {
    if (candidate.looseness < kLoose) return false;
    const auto has_blind_half = [&](const CasesOfSeed& of_seed) {
      const std::span<const Recipe> drawn = of_seed.drawn;
      return is_blind(candidate, drawn.first(drawn.size() / 2), of_seed.seed) ||
             is_blind(candidate, drawn.subspan(drawn.size() / 2), of_seed.seed);
    };
    return has_blind_half(own_seed_) || has_blind_half(other_seed());
  }

  // As in a check, a judge that seems blind gets further cases from the next seed.
  bool is_blind(const Candidate& candidate, std::span<const Recipe> drawn, std::uint64_t seed) {
    std::vector<Recipe> cases = made_for(candidate, drawn);
    const auto draw_more = [&](const Scalars& fixed) {
      std::vector<Recipe>& more = further_draws_[{seed, fixed.describe()}];
      if (more.empty()) more = draw(Level::kQuick, seed + 1, fixed);
      return made_for(candidate, more);
    };
    const std::vector<Recipe> further = draw_for_blind_groups(*contract_, cases, draw_more);
    cases.insert(cases.end(), further.begin(), further.end());
    return !further.empty() && has_blind_group(*contract_, cases);
  }

  // --- Where a refutation leads.

  // The outputs are judged again, so the kernel need not run.
  bool may_mend(const Candidate& neighbour, const Refutation& refutation) {
    const std::optional<Witness>& witness = refutation.report.witness;
    if (!witness || count_differences(refutation.wrong) == 0) return !attempt(neighbour, refutation.example);
    const std::optional<Differences> wrong = refused_under(*witness, neighbour.text);
    if (wrong && allows_some(refutation.wrong, *wrong)) return true;
    // A declaration may also keep the data out on which the kernel overflows.
    if (!refutation.example.stored && !recipe_for(neighbour, refutation.example.planned.recipe)) return true;
    return !has_only_finite_outputs(*witness) && !attempt(neighbour, refutation.example);
  }

  void follow(const Candidate& candidate, const Refutations& refutations) {
    const KernelReport& first = refutations.front().report;
    mismatches_[candidate.text] = {main_finding(first.findings).message, first.failure ? first.failure->summary : ""};
    for (const Refutation& refutation : refutations) {
      if (refutation.report.witness) candidates_.learn_floors(*refutation.report.witness);
    }
    std::vector<Candidate> neighbours = candidates_.neighbours(candidate);
    choose_blame(candidate, neighbours, refutations);
    std::erase_if(neighbours, [&](const Candidate& neighbour) { return seen_.contains(neighbour.text); });
    const auto is_promising = [&](std::size_t i) {
      return std::ranges::any_of(refutations, [&](const Refutation& one) { return may_mend(neighbours[i], one); });
    };
    run_in_order(neighbours.size(), jobs_, is_promising, [&](std::size_t i, bool promising) {
      if (promising) enqueue(neighbours[i]);
      return true;
    });
  }

  // A fault shows best in a case that no neighbour helps with, since nothing else is wrong there.
  void choose_blame(const Candidate& candidate, const std::vector<Candidate>& neighbours,
                    const Refutations& refutations) {
    if (!blamed_) blamed_ = {candidate, refutations.front()};
    if (is_blame_settled_) return;
    for (const Refutation& refutation : refutations) {
      if (std::ranges::any_of(neighbours, [&](const Candidate& other) { return may_mend(other, refutation); }))
        continue;
      blamed_ = {candidate, refutation};
      is_blame_settled_ = true;
      return;
    }
  }

  // --- The answer.

  // Shrinks and diagnoses it, as a check would. Other probes might fail for their arithmetic, and would mislead.
  KernelReport explain(const Candidate& candidate, const Refutation& refutation) {
    Redeclared kernel(runs_, candidate.text);
    CheckState state(kernel, *options_);
    state.drawn.clear();
    for (const Counterexample& other : own_seed_.all) {
      if (other.planned.probe != refutation.example.planned.probe) continue;
      if (std::optional<Recipe> alike = recipe_for(candidate, other.planned.recipe))
        state.drawn.push_back(std::move(*alike));
    }
    const std::optional<Recipe> recipe =
        refutation.example.stored ? std::nullopt : recipe_for(candidate, refutation.example.planned.recipe);
    Checked done{refutation.report};
    state.take(done, recipe ? &*recipe : nullptr, nullptr, state.how);
    state.report.findings = merge_by_cause(state.report.findings);
    state.report.diagnosis.may_be_arithmetic = false;
    return std::move(state.report);
  }

  FoundDeclaration unexplained() {
    if (!blamed_) throw std::logic_error("a search ended without a refutation");
    FoundDeclaration none{explain(blamed_->first, blamed_->second), true, tried_};
    // Beside a case that no declaration helps with, it would only distract.
    if (!too_loose_.empty() && !is_blame_settled_) none.too_loose = too_loose_.front().text;
    return none;
  }

  [[nodiscard]] FoundDeclaration out_of_time() const {
    const Finding late{FindingKind::kNoVerdict, "the time budget ran out before a declaration was found",
                       Status::kUnchecked};
    return {report_without_cases(runs_.subject().info(), late), false, tried_};
  }

  FoundDeclaration conclude(const Candidate& candidate, KernelReport report) {
    FoundDeclaration found{std::move(report), false, tried_};
    if (found.report.status() != Status::kPassed) return found;
    found.parts = parts_of(candidate);
    found.notes = notes_on(found.parts);
    Redeclared kernel(runs_, candidate.text);
    found.errors = measure_errors(kernel, made_for(candidate, own_seed_.drawn));
    return found;
  }

  // The keys that it names, and those whose default rounds something.
  [[nodiscard]] std::vector<DeclaredPart> parts_of(const Candidate& candidate) const {
    const Candidate tightest = candidates_.tightest();
    std::vector<DeclaredPart> parts;
    for (std::size_t i = 0; i < candidate.values.size(); ++i) {
      const DeclaredKey& key = candidates_.keys()[i];
      const std::string& value = candidate.values[i];
      const bool is_default = value == key.usual;
      if (is_default && (value.empty() || (key.value(value).looseness == kNoLooseness && value != "rounded"))) continue;
      DeclaredPart& part =
          parts.emplace_back(DeclaredPart{fmt::format("{}={}", key.name, value), is_default, key.value(value).effect});

      const std::string& tightest_value = tightest.values[i];
      const std::string pair = fmt::format("{}={}", key.name, tightest_value);
      const std::string step = tightest_value.empty() ? pair : key.declarations_of(key.value(tightest_value)).front();
      const std::optional<Candidate> tighter = candidates_.with(candidate, step);
      if (!tighter || !mismatches_.contains(tighter->text)) continue;
      part.refuted_pair = tightest_value.empty() ? "the default" : pair;
      std::tie(part.mismatch, part.mismatch_case) = mismatches_.at(tighter->text);
    }
    return parts;
  }

  [[nodiscard]] std::vector<std::string> notes_on(const std::vector<DeclaredPart>& parts) const {
    const auto has = [&](const std::string& start) {
      return std::ranges::any_of(parts, [&](const DeclaredPart& part) { return part.pair.starts_with(start); });
    };
    std::vector<std::string> notes;
    const bool has_both_keys = std::ranges::count(candidates_.keys(), kAccumulatorKey, &DeclaredKey::name) != 0;
    if (has_both_keys && has(kAccumulatorKey) != has(kReductionKey)) {
      notes.push_back(fmt::format(
          "Its outputs cannot tell `accumulator` from `reduction`. It says that it is {}deterministic, so this is {}.",
          has(kReductionKey) ? "not " : "", has(kReductionKey) ? "taken for atomics" : "taken for the accumulator"));
    }
    const bool has_narrow_sums = has(kAccumulatorKey) || has(kReductionKey);
    if (has_narrow_sums && dtypes_.size() == 1)
      notes.push_back(fmt::format("It takes only dtype={0}, so `io` and `{0}` mean the same.", describe(dtypes_[0])));
    if (has_narrow_sums && has_both_keys)
      notes.emplace_back("16-bit sums can hide one more rounding, as of a weight or of the sum before the bias.");
    if (runs_.subject().info().device == DeviceKind::kSim &&
        candidates_.with(candidates_.tightest(), "quotient=approximate"))
      notes.emplace_back(
          "The simulator computes approximate instructions accurately. If the kernel divides with them, as under "
          "--use_fast_math, declare `approximate` for its scale and quotient.");
    return notes;
  }

  RememberedRuns runs_;
  const CheckOptions* options_;
  int jobs_;
  const Contract* contract_;
  Acceptance rules_;
  std::vector<Scalar> dtypes_;
  Candidates candidates_;

  Candidate first_;                                                                     // The cases are drawn under it.
  std::map<std::pair<std::uint64_t, std::string>, std::vector<Recipe>> further_draws_;  // By seed and fixed choices.
  CasesOfSeed own_seed_;
  CasesOfSeed other_seed_;  // Planned when a candidate first gets that far.

  std::set<Candidate> queue_;
  std::set<std::string> seen_;
  std::set<std::string> survivors_;  // Of their own cases.
  std::vector<Candidate> too_loose_;
  std::deque<Counterexample> examples_;
  // For each refuted candidate, a finding's message and its case.
  std::map<std::string, std::pair<std::string, std::string>> mismatches_;
  std::optional<std::pair<Candidate, Refutation>> blamed_;
  bool is_blame_settled_ = false;
  int tried_ = 0;
};

}  // namespace

FoundDeclaration find_declaration(Subject& subject, const CheckOptions& options) {
  return DeclarationSearch(subject, options).run();
}

}  // namespace quantcheck
