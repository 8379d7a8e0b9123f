// Judges the outputs that someone else computed for a golden set: a folder with a file for each case.
#pragma once

#include "golden/golden_set.hpp"

namespace quantcheck {

// One report for each contract. Throws an InputError for a file that is unreadable, or a tensor of the wrong type or
// size.
std::vector<KernelReport> judge_returned_outputs(const std::vector<GoldenCase>& cases,
                                                 const std::filesystem::path& folder);

}  // namespace quantcheck
