// A kernel's results on the shards of a layer must give the whole layer's.
#pragma once

#include "properties/products/contract.hpp"

namespace quantcheck {

// "none", or such as "rows/4".
Axis parallel_axis(bool shardable);
// Rounds k or n up to what the split needs, or returns false.
bool derive_parallel(const ProductFormat& format, Scalars& choices, const Acceptance& rules);

void expect_shards_agree(const ProductFormat& format, const Problem& whole, const RunProblem& run);

// None if the problem is not split.
std::vector<Problem> problems_of_ranks(const ProductFormat& format, const Problem& whole);

}  // namespace quantcheck
