// More cases for a function that the launcher seldom picks, such as one instance of a template. Its few cases leave
// branches inside it untried, so it gets siblings of the cheapest: cases with other choices that launch it too.
#pragma once

#include "properties/check_state.hpp"

namespace quantcheck {

// For a subject that rehearses. `accepted` are the ordinary cases that the kernel has accepted.
void run_sibling_cases(CheckState& state, const std::vector<Recipe>& accepted);

}  // namespace quantcheck
