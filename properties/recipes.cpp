#include "properties/recipes.hpp"

#include <rapidcheck.h>

#include <memory>
#include <set>

#include "properties/case_file.hpp"

namespace quantcheck {
namespace {

constexpr int kDeepCasesPerQuickCase = 4;
constexpr int kCandidatesPerCase = 24;

using Picks = std::vector<std::size_t>;  // Into each axis's values.
using Draw = rc::Shrinkable<Picks>;

struct RecipeSpace {
  const Contract* contract;
  Acceptance rules;
  std::vector<Axis> axes;

  [[nodiscard]] rc::Gen<Picks> generator(std::size_t special) const {
    rc::Gen<Picks> picks = rc::gen::just(Picks());
    for (const Axis& axis : axes) {
      const auto append = [](Picks chosen, std::size_t pick) {
        chosen.push_back(pick);
        return chosen;
      };
      picks = rc::gen::apply(
          append, picks,
          axis.kind == Axis::kSpecial ? rc::gen::just(special) : rc::gen::inRange<std::size_t>(0, axis.values.size()));
    }
    return picks;
  }

  [[nodiscard]] double count_combinations() const {
    double count = 1;
    for (const Axis& axis : axes) count *= static_cast<double>(axis.values.size());
    return count;
  }

  // Empty if the picks make no problem that the kernel accepts.
  [[nodiscard]] std::optional<Scalars> resolve(const Picks& picks) const {
    Scalars choices;
    for (std::size_t i = 0; i < axes.size(); ++i) choices[axes[i].name] = axes[i].values[picks[i]];
    return rederive(*contract, rules, std::move(choices), {});
  }
};

void shrink_draw(const RecipeSpace& space, Draw draw, std::uint64_t seed,
                 const std::function<bool(const Recipe&)>& fails, int runs_left) {
  std::set<Scalars> tried{space.resolve(draw.value()).value_or(Scalars())};
  for (rc::Seq<Draw> simpler = draw.shrinks(); runs_left > 0;) {
    rc::Maybe<Draw> next = simpler.next();
    if (!next) return;
    const std::optional<Scalars> choices = space.resolve(next->value());
    if (!choices) continue;
    // Picks that round to the failing case itself are simpler for free.
    const bool same = choices == space.resolve(draw.value());
    if (!same && !tried.insert(*choices).second) continue;
    runs_left -= same ? 0 : 1;
    if (!same && !fails({*choices, seed})) continue;
    draw = *next;
    simpler = draw.shrinks();
  }
}

// Which values, and pairs of values, the cases so far have had.
class Coverage {
 public:
  struct Gain {
    int values = 0;
    int pairs = 0;
    bool is_new_combination = false;
    auto operator<=>(const Gain&) const = default;
  };

  Coverage(const std::vector<Axis>& axes, bool counts_combinations) : counts_combinations_(counts_combinations) {
    for (const Axis& axis : axes) {
      first_values_.push_back(values_);
      values_ += axis.values.size();
    }
    seen_.resize(values_ * values_);
  }

  [[nodiscard]] Gain gain(const Picks& picks) const {
    Gain result{.is_new_combination = counts_combinations_ && !combinations_.contains(picks)};
    for (std::size_t i = 0; i < picks.size(); ++i) {
      if (!seen_[pair_of(picks, i, i)]) ++result.values;
      for (std::size_t j = i + 1; j < picks.size(); ++j) {
        if (!seen_[pair_of(picks, i, j)]) ++result.pairs;
      }
    }
    return result;
  }

  void add(const Picks& picks) {
    combinations_.insert(picks);
    for (std::size_t i = 0; i < picks.size(); ++i) {
      for (std::size_t j = i; j < picks.size(); ++j) seen_[pair_of(picks, i, j)] = true;
    }
  }

 private:
  // Of the values that are picked for two axes. An axis that is paired with itself stands for a single value.
  [[nodiscard]] std::size_t pair_of(const Picks& picks, std::size_t first, std::size_t second) const {
    return (first_values_[first] + picks[first]) * values_ + first_values_[second] + picks[second];
  }

  std::size_t values_ = 0;                 // The values of all axes are numbered in one run.
  std::vector<std::size_t> first_values_;  // Where each axis begins in that run.
  std::vector<bool> seen_;
  bool counts_combinations_;
  std::set<Picks> combinations_;
};

class RecipeDrawer {
 public:
  RecipeDrawer(RecipeSpace space, std::uint64_t seed)
      : space_(std::make_shared<const RecipeSpace>(std::move(space))), source_(seed) {}

  std::vector<Recipe> draw(int cases) {
    cover(0, cases);
    const auto special = std::ranges::find(space_->axes, Axis::kSpecial, &Axis::kind);
    for (std::size_t value = 1; special != space_->axes.end() && value < special->values.size(); ++value)
      cover(value, special->cases_per_special);
    return std::move(recipes_);
  }

 private:
  // Greedy, among a few candidates at a time.
  void cover(std::size_t special, int cases) {
    std::vector<Draw> pool = candidates(special, cases * kCandidatesPerCase);
    std::vector<Picks> picks(pool.size());
    std::ranges::transform(pool, picks.begin(), &Draw::value);
    // A user who lists a few values expects to meet all their combinations.
    Coverage coverage(space_->axes, space_->contract->is_own && space_->count_combinations() <= cases);
    const auto take = [&](std::size_t i) {
      coverage.add(picks[i]);
      keep(pool[i]);
    };
    for (std::size_t first = 0; first < pool.size(); first += kCandidatesPerCase) {
      const auto batch =
          std::span(picks).subspan(first, std::min<std::size_t>(kCandidatesPerCase, pool.size() - first));
      take(first +
           (std::ranges::max_element(batch, {}, [&](const Picks& candidate) { return coverage.gain(candidate); }) -
            batch.begin()));
    }
    // Among the ordinary cases, a value or combination that is still missing gets one more.
    for (std::size_t i = 0; i < pool.size() && special == 0; ++i) {
      const Coverage::Gain gain = coverage.gain(picks[i]);
      if (gain.values != 0 || gain.is_new_combination) take(i);
    }
  }

  std::vector<Draw> candidates(std::size_t special, int wanted) {
    constexpr int kTriesPerCandidate = 50;
    const rc::Gen<Picks> generator = space_->generator(special);
    std::vector<Draw> found;
    for (int tries = wanted * kTriesPerCandidate; tries > 0 && std::ssize(found) < wanted; --tries) {
      Draw candidate = generator(source_.split(), rc::kNominalSize);
      if (space_->resolve(candidate.value())) found.push_back(std::move(candidate));
    }
    return found;
  }

  void keep(const Draw& chosen) {
    const std::uint64_t seed = source_.split().next();
    recipes_.push_back({space_->resolve(chosen.value()).value_or(Scalars()),
                        seed,
                        {},
                        [space = space_, chosen, seed](const auto& fails, int most_runs) {
                          shrink_draw(*space, chosen, seed, fails, most_runs);
                        }});
  }

  std::shared_ptr<const RecipeSpace> space_;
  rc::Random source_;
  std::vector<Recipe> recipes_;
};

}  // namespace

Scalars RunPlan::written() const {
  Scalars all;
  if (is_large) all["large"] = 1;
  if (on_full_card) all["full_card"] = 1;
  if (sequence != Sequence::kNone) all["calls"] = sequence_name(sequence);
  if (!other_rows.empty()) all["other_rows"] = other_rows;
  return all;
}

Scalars Recipe::written() const {
  Scalars all = plan.written();
  all.insert(choices.begin(), choices.end());
  return all;
}

Recipe Recipe::read(Scalars written, std::uint64_t seed) {
  RunPlan plan;
  if (written.contains("calls")) plan.sequence = parse_sequence(written.text("calls"));
  if (written.contains("other_rows")) plan.other_rows = written.list("other_rows");
  plan.on_full_card = written.contains("full_card");
  // Version 1 of a report marks its large cases as sampled.
  plan.is_large = written.contains("large") || written.contains("sampled");
  for (const char* key : {"calls", "other_rows", "full_card", "large", "sampled"}) written.erase(key);
  return {std::move(written), seed, plan};
}

std::optional<Scalars> rederive(const Contract& contract, const Acceptance& rules, Scalars choices,
                                const Scalars& changes) {
  for (const auto& [name, value] : changes) choices[name] = value;
  // A rule that relates two sizes can be met only once both are chosen.
  for (const Axis& axis : contract.axes) {
    if (axis.kind == Axis::kSize && choices.integer(axis.name) > 0) rules.round_up(choices, axis.name, 1);
  }
  if (!contract.derive(choices, rules) || rules.broken_rule(choices)) return std::nullopt;
  return choices;
}

std::vector<Recipe> draw_recipes(const Contract& contract, const Acceptance& rules, Level level, std::uint64_t seed,
                                 const Scalars& fixed) {
  RecipeSpace space{&contract, rules, contract.axes};
  for (Axis& axis : space.axes) {
    if (level == Level::kDeep) axis.values.insert(axis.values.end(), axis.deep_values.begin(), axis.deep_values.end());
    if (fixed.contains(axis.name)) axis.values = {fixed.at(axis.name)};
    axis.values = rules.narrow(axis);
    if (axis.values.empty()) return {};
  }
  return RecipeDrawer(std::move(space), seed)
      .draw(contract.quick_cases * (level == Level::kDeep ? kDeepCasesPerQuickCase : 1));
}

}  // namespace quantcheck
