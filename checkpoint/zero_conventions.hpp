// What a layer's stored zero points say about their convention, and about who would misread them.
#pragma once

#include "checkpoint/checkpoint.hpp"

namespace quantcheck {

// `field_counts` says how often each value occurs in qzeros. With `may_relabel`, a symmetric layer gets its true
// convention.
void check_zero_points(Checkpoint& checkpoint, StoredLayer& layer, const std::vector<Index>& field_counts,
                       bool may_relabel);

}  // namespace quantcheck
