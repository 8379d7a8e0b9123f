// What the parts of one kernel's check share: its report so far, and the way in which a case enters that.
#pragma once

#include <algorithm>

#include "properties/checker.hpp"

namespace quantcheck {

// One case that has run, on any thread.
struct Checked {
  KernelReport report;
  CaseResult result;
  std::optional<Case> large;  // Kept for its whole run.
  bool was_late = false;
  bool was_sample = false;
};

// Puts the baseline's cases first, and takes those that it has out of `fresh`.
template <class Item, class RecipeOf>
std::vector<std::pair<const JudgedCase*, Item>> after_baseline(const std::vector<const JudgedCase*>& old_cases,
                                                               std::vector<Item> fresh, RecipeOf recipe_of) {
  std::vector<std::pair<const JudgedCase*, Item>> all;
  for (const JudgedCase* old : old_cases) {
    const Recipe wanted = Recipe::read(old->choices, old->seed);
    const auto same = std::ranges::find_if(fresh, [&](const Item& item) {
      const Recipe& own = recipe_of(item);
      return own.seed == wanted.seed && own.plan == wanted.plan && own.choices == wanted.choices;
    });
    all.emplace_back(old, same == fresh.end() ? Item{wanted} : *same);
    if (same != fresh.end()) fresh.erase(same);
  }
  for (Item& item : fresh) all.emplace_back(nullptr, std::move(item));
  return all;
}

// A case in which the kernel wrote to memory of its own, such as a global buffer for the slices of K.
struct OwnMemoryCase {
  Recipe recipe;
  CaseOptions how;
};

// The plain cases that launched a function, and were judged whole. A sample cannot see an output that is left out.
struct Launches {
  int cases = 0;
  Recipe cheapest;
  std::map<Index, std::string> missed;  // The blocks that none of them ran.
};

class CheckState {
 public:
  CheckState(Subject& checked, const CheckOptions& given);

  [[nodiscard]] std::vector<Recipe> draw(Level level, std::uint64_t seed, Scalars fixed) const;
  [[nodiscard]] std::vector<const JudgedCase*> baseline_cases(bool large) const;

  template <class Item>
  [[nodiscard]] std::vector<Item> own_shard(std::vector<Item> all) const {
    std::vector<Item> own;
    for (std::size_t i = options->shard; i < all.size(); i += options->shards) own.push_back(std::move(all[i]));
    return own;
  }

  [[nodiscard]] Checked check(const Case& checked, const CaseOptions& case_options) const;
  // Runs them side by side, and uses their results in order until one ends the check or the time is up.
  void run_all(std::size_t count, const std::function<Checked(std::size_t)>& run,
               const std::function<void(std::size_t, Checked&)>& use);
  // Adds a case to the report. Without its recipe, it is neither shrunk nor kept for a baseline.
  void take(Checked& done, const Recipe* recipe, const JudgedCase* old, const CaseOptions& case_options);
  // A baseline may have brought it already.
  [[nodiscard]] bool was_judged(const Recipe& recipe) const;
  [[nodiscard]] bool can_go_on() const { return !ended && report.cases_out_of_time == 0; }

  Subject* subject;
  const CheckOptions* options;
  int jobs;
  CaseOptions how;
  KernelReport report;
  const Contract* contract;
  Acceptance rules;
  std::vector<Recipe> drawn;
  std::set<std::string> judged_functions;
  std::map<std::string, Launches> launches;                         // By function.
  std::map<std::set<std::string>, OwnMemoryCase> own_memory_cases;  // The first for each set of launched functions.
  std::vector<std::string> newly_refused;
  bool ended = false;

 private:
  void record(const Checked& done, const Recipe& recipe, const JudgedCase* old);
  void note_launches(const Coverage& functions, const Recipe& recipe);
  void take_failure(KernelReport& failed, const Recipe* recipe, const CaseOptions& case_options);
};

}  // namespace quantcheck
