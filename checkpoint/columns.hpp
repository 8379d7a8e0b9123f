// A packed layer cut into runs of columns, each of which is a packed layer itself.
#pragma once

#include "checkpoint/stored_layer.hpp"

namespace quantcheck {

// Every layout can be cut at the multiples of this.
constexpr Index kColumnGranule = 128;

// Throws an InputError if that would cut a word, a tile or a rotation.
TensorMap slice_packed(const StoredLayer& layer, const TensorMap& tensors, Index first, Index count);
// The reverse. Tensors that do not depend on the column are taken from the first slice.
void paste_packed(const StoredLayer& layer, const TensorMap& slice, Index first, Index count, TensorMap& tensors);

}  // namespace quantcheck
