#include "properties/judge_power.hpp"

#include <fmt/ranges.h>

#include <set>
#include <sstream>

#include "properties/case_plan.hpp"
#include "properties/large/shapes.hpp"

namespace quantcheck {
namespace {

using CaseGroup = std::vector<const Recipe*>;

std::vector<Decoy> decoys_of(const Contract& contract, const Problem& problem, std::uint64_t seed) {
  Random random(seed);
  if (contract.is_own) return contract.decoys(problem, random);
  std::vector<Decoy> decoys{{"outputs of zeros"}};
  for (const Argument& argument : contract.make_empty_job(problem.scalars).arguments) {
    if (argument.role != Role::kInput) decoys[0].outputs[argument.name] = Tensor(argument.spec);
  }
  if (contract.decoys) std::ranges::move(contract.decoys(problem, random), std::back_inserter(decoys));
  return decoys;
}

bool is_refused(const Contract& contract, const Problem& problem, const TensorMap& outputs) {
  try {
    contract.judge_outputs(problem, outputs);
    return false;
  } catch (const Mismatch&) {
    return true;
  } catch (const DataError&) {
    return true;
  } catch (const Unsupported&) {
    return false;
  }
}

// The faults that no case of the group shows, perhaps under another arithmetic.
std::vector<std::string> find_unseen_faults(const Contract& contract, const CaseGroup& group,
                                            const std::optional<std::string>& arithmetic) {
  // A decoy needs a case with a neighbour, so the first case may not have them all.
  constexpr std::size_t kLeastCases = 4;
  std::size_t least_cases = contract.decoys ? kLeastCases : 1;
  // In a user's contract, any value of an axis may bring an output of its own.
  for (const Axis& axis : contract.axes) {
    if (contract.is_own) least_cases = std::max(least_cases, axis.values.size());
  }
  std::vector<std::string> unseen;
  std::set<std::string> seen;
  for (std::size_t i = 0; i < group.size(); ++i) {
    Scalars choices = group[i]->choices;
    if (arithmetic) choices["arithmetic"] = *arithmetic;
    const Problem problem = contract.make_problem(choices, group[i]->seed);
    for (const Decoy& decoy : decoys_of(contract, problem, group[i]->seed)) {
      if (seen.contains(decoy.fault)) continue;
      if (is_refused(contract, problem, decoy.outputs)) {
        seen.insert(decoy.fault);
        std::erase(unseen, decoy.fault);
      } else if (std::ranges::count(unseen, decoy.fault) == 0) {
        unseen.push_back(decoy.fault);
      }
    }
    if (unseen.empty() && i + 1 >= least_cases) break;
  }
  return unseen;
}

std::string joined_words(const std::vector<std::string>& words) { return fmt::format("{}", fmt::join(words, " ")); }

// The pairs that still blind the judge once all others are left at their defaults. Empty if the defaults do too.
std::vector<std::string> find_loose_pairs(const Contract& contract, const CaseGroup& group,
                                          const std::string& declared) {
  std::istringstream words(declared);
  std::vector<std::string> kept{std::istream_iterator<std::string>(words), {}};
  std::vector<std::string> loose;
  for (const std::string& pair : std::vector(kept)) {
    std::vector<std::string> without = kept;
    std::erase(without, pair);
    try {
      if (find_unseen_faults(contract, group, joined_words(without)).empty()) {
        loose.push_back(pair);
      } else {
        kept = without;
      }
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): another pair needs this one, which is no looseness
                                   // of its own.
    }
  }
  return loose;
}

// The choices on which a declaration's bounds depend.
Scalars kind_of(const Contract& contract, const Scalars& choices) {
  Scalars kind;
  if (!contract.product && !contract.chain) return kind;
  for (const char* name : {"dtype", "bits"}) {
    if (!std::holds_alternative<std::vector<Index>>(choices.at(name))) kind[name] = choices.at(name);
  }
  return kind;
}

std::map<std::string, CaseGroup> group_cases(const Contract& contract, const std::vector<Recipe>& cases) {
  std::map<std::string, CaseGroup> groups;
  for (const Recipe& recipe : cases) {
    const Scalars& choices = recipe.choices;
    if (!is_plain(contract, choices) || !contract.has_rows_for(choices, 1)) continue;
    groups[kind_of(contract, choices).describe()].push_back(&recipe);
  }
  for (auto& [key, group] : groups)
    std::ranges::stable_sort(group, {}, [&](const Recipe* recipe) { return work_of(contract, recipe->choices); });
  return groups;
}

}  // namespace

std::vector<Recipe> draw_for_blind_groups(const Contract& contract, const std::vector<Recipe>& cases,
                                          const std::function<std::vector<Recipe>(const Scalars&)>& draw) {
  constexpr std::size_t kFurtherCases = 16;
  std::vector<Recipe> further;
  for (const auto& [key, group] : group_cases(contract, cases)) {
    if (find_unseen_faults(contract, group, {}).empty()) continue;
    const std::vector<Recipe> drawn = draw(kind_of(contract, group.front()->choices));
    const CaseGroup alike = group_cases(contract, drawn)[key];
    for (const Recipe* recipe : std::span(alike).first(std::min(alike.size(), kFurtherCases)))
      further.push_back(*recipe);
  }
  return further;
}

bool has_blind_group(const Contract& contract, const std::vector<Recipe>& cases) {
  return std::ranges::any_of(group_cases(contract, cases), [&](const auto& entry) {
    return !find_unseen_faults(contract, entry.second, {}).empty();
  });
}

std::optional<Finding> find_blind_judge(const Contract& contract, const std::vector<Recipe>& cases) {
  const std::map<std::string, CaseGroup> groups = group_cases(contract, cases);
  if (groups.empty())
    return Finding{FindingKind::kBlindJudge, "no case that the kernel accepted has an output to judge",
                   Status::kUnchecked};
  for (const auto& [key, group] : groups) {
    const std::vector<std::string> unseen = find_unseen_faults(contract, group, {});
    if (unseen.empty()) continue;
    const Scalars& choices = group.front()->choices;
    const std::vector<std::string> loose = contract.product || contract.chain
                                               ? find_loose_pairs(contract, group, choices.text("arithmetic"))
                                               : std::vector<std::string>();
    std::string cause = "The kernel accepts too few such cases";
    if (!loose.empty())
      cause = fmt::format("The declared arithmetic is too loose: {}. `quantcheck declare` finds the tightest",
                          joined_words(loose));
    if (contract.is_own) cause = "The contract needs narrower bounds there, or inputs for which it is not 0";
    return Finding{FindingKind::kBlindJudge,
                   fmt::format("a kernel with {} would pass all {} cases{}. {}", fmt::join(unseen, ", or "),
                               group.size(), key.empty() ? "" : " of " + key, cause),
                   Status::kUnchecked};
  }
  return std::nullopt;
}

}  // namespace quantcheck
