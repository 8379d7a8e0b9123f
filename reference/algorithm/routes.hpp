// Sorts a layer's routes by expert, as vLLM's moe_align_block_size does (docs/experts.md).
#pragma once

#include "reference/matrix.hpp"

namespace quantcheck {

constexpr int kNoExpert = -1;

struct AlignedRoutes {
  Indices sorted;         // Each key's routes in rising order, padded to whole blocks with the number of routes.
  Indices block_keys;     // kNoExpert after the last used block.
  Index used_length = 0;  // Of `sorted`.
};

// The length that vLLM allocates, which suffices for any routes among so many experts.
Index sorted_length(Index routes, Index experts, Index block_size, bool is_whole_blocks);
// A route whose key is negative is dropped. Throws an InputError if `length` is too short.
AlignedRoutes align_routes(const Indices& keys, Index block_size, Index length);

}  // namespace quantcheck
