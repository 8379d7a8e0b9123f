// A declaration widens the judge's bounds. Before a pass counts, the judge must show that it can still refuse wrong
// outputs.
#pragma once

#include "properties/recipes.hpp"

namespace quantcheck {

// Gives known-wrong outputs of the cases to the judge, under the arithmetic in their choices. Each kind must be refused
// in some case of every type and bit width. Otherwise the finding names the part of the declaration that is to blame.
std::optional<Finding> find_blind_judge(const Contract& contract, const std::vector<Recipe>& cases);

// The same, without the time that the blame takes.
bool has_blind_group(const Contract& contract, const std::vector<Recipe>& cases);

// A type and bit width may have drawn only weak cases by chance. Gives more for each such pair, from `draw`, which is
// given the choices to fix.
std::vector<Recipe> draw_for_blind_groups(const Contract& contract, const std::vector<Recipe>& cases,
                                          const std::function<std::vector<Recipe>(const Scalars&)>& draw);

}  // namespace quantcheck
