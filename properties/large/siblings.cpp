#include "properties/large/siblings.hpp"

#include "properties/case_plan.hpp"
#include "properties/large/large_plan.hpp"
#include "properties/large/repeated_case.hpp"
#include "properties/large/shapes.hpp"

namespace quantcheck {
namespace {

// A function that one in so many cases launch has met all choices. What it has not run is likely beyond any case.
constexpr int kCasesPerLaunch = 8;
constexpr int kQuickRounds = 3;
constexpr int kDeepRounds = 12;
constexpr int kSiblingsPerRound = 12;
constexpr int kMostOfOneFunction = 6;  // In a round.
// About one in five launches the same function.
constexpr int kCandidatesPerSibling = 16;
constexpr std::uint64_t kMostSiblingInstructions = 4'000'000;

// Those with the most blocks left for each case that they have had.
std::vector<std::string> neglected_functions(const CheckState& state) {
  std::vector<std::string> functions;
  for (const auto& [function, launches] : state.launches) {
    const bool is_rare = launches.cases * kCasesPerLaunch < state.report.cases;
    if (is_rare && !launches.missed.empty()) functions.push_back(function);
  }
  std::ranges::stable_sort(functions, std::greater(), [&](const std::string& function) {
    const Launches& launches = state.launches.at(function);
    return static_cast<double>(launches.missed.size()) / launches.cases;
  });
  functions.resize(std::min<std::size_t>(functions.size(), kSiblingsPerRound));
  return functions;
}

// The functions share the round. Which choices launch each is not known, so dry runs must tell.
std::vector<Recipe> find_siblings(const CheckState& state, ShapeDrawer& drawer,
                                  const std::vector<std::string>& functions) {
  const int each = std::min(kSiblingsPerRound / static_cast<int>(functions.size()), kMostOfOneFunction);
  std::vector<SurveyedShape> candidates;
  std::vector<const std::string*> meant_for;
  for (const std::string& function : functions) {
    for (Recipe& recipe : drawer.siblings(state.launches.at(function).cheapest, each * kCandidatesPerSibling)) {
      candidates.push_back({std::move(recipe)});
      meant_for.push_back(&function);
    }
  }
  candidates = survey(*state.subject, *state.contract, std::move(candidates), state.jobs);

  std::vector<Recipe> siblings;
  std::map<const std::string*, int> found;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const SurveyedShape& candidate = candidates[i];
    if (found[meant_for[i]] == each || candidate.run.result != DryRun::kLaunched) continue;
    if (std::ranges::count(candidate.run.launches, *meant_for[i], &LaunchRecord::function) == 0) continue;
    const Scalars& choices = candidate.recipe.choices;
    if (cost_of_whole_run(*state.contract, choices, 0) > kMostSiblingInstructions) continue;
    if (!can_make_large_case(*state.contract, choices)) continue;
    siblings.push_back(candidate.recipe);
    ++found[meant_for[i]];
  }
  return siblings;
}

}  // namespace

void run_sibling_cases(CheckState& state, const std::vector<Recipe>& accepted) {
  // The large cases have drawn from the check's own seed.
  ShapeDrawer drawer(*state.contract, state.rules, accepted, ~state.options->seed);
  const CaseOptions how{.suppressions = state.how.suppressions, .most_instructions = kMostSiblingInstructions};
  const int rounds = state.options->level == Level::kDeep ? kDeepRounds : kQuickRounds;
  for (int round = 0; round < rounds && state.can_go_on(); ++round) {
    const std::vector<std::string> functions = neglected_functions(state);
    if (functions.empty()) return;
    std::vector<Recipe> siblings = find_siblings(state, drawer, functions);
    std::erase_if(siblings, [&](const Recipe& recipe) { return state.was_judged(recipe); });
    const auto run = [&](std::size_t i) {
      const Case sibling = expand(*state.contract, siblings[i]);
      return sibling.only_addresses ? Checked{.result = {.is_too_large = true}} : state.check(sibling, how);
    };
    state.run_all(siblings.size(), run, [&](std::size_t i, Checked& done) {
      if (!done.result.is_too_large) state.take(done, &siblings[i], nullptr, how);
    });
  }
}

}  // namespace quantcheck
