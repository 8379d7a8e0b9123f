// A kernel's cases of ordinary size: the drawn ones, variations of their data, and sequences of calls.
#pragma once

#include "properties/case_file.hpp"
#include "properties/recipes.hpp"

namespace quantcheck {

struct PlannedCase {
  Recipe recipe;
  std::string probe;  // What it tries, such as "the probe cover" or "two streams at once". A pass needs one of each.
  bool is_drawn = false;  // Otherwise it is made from a drawn one.
};

// One of each probe comes first, so that a time budget reaches them all.
std::vector<PlannedCase> plan_cases(const Contract& contract, const Acceptance& rules,
                                    const Subject::Abilities& abilities, const std::vector<Recipe>& drawn, Level level,
                                    std::uint64_t seed);

// Those of the contract's telling variations.
std::vector<PlannedCase> plan_telling_cases(const Contract& contract, const Acceptance& rules,
                                            const std::vector<Recipe>& drawn, std::uint64_t seed);
// The same case, made for another declaration. Empty if that keeps such data out.
std::optional<Recipe> for_arithmetic(const Contract& contract, const Acceptance& rules, const Recipe& recipe,
                                     const std::string& arithmetic);

bool takes_two_streams(const Contract& contract, const Acceptance& rules, const Subject::Abilities& abilities);
Recipe on_two_streams(const Recipe& recipe);

Case expand(const Contract& contract, const Recipe& recipe, const ModelLayer* layer = nullptr);

// Its sizes, and the choices that are not their axis's simplest.
std::string summarise_case(const Contract& contract, const Recipe& recipe);

// Without a defect, a split among ranks, or strides of gigabytes.
bool is_plain(const Contract& contract, const Scalars& choices);

}  // namespace quantcheck
