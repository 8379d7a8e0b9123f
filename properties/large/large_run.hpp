// Runs a check's large cases. On the simulator each is first run as a sample, and the ones that can be afforded then
// run whole.
#pragma once

#include "properties/check_state.hpp"

namespace quantcheck {

// `accepted` are the ordinary cases that the kernel has accepted. Gives the functions that some accepted shape
// launches.
std::set<std::string> run_large_cases(CheckState& state, const std::vector<Recipe>& accepted);

}  // namespace quantcheck
