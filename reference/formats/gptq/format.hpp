#pragma once

#include "reference/formats/registry.hpp"

namespace quantcheck {

// As qzeros. Throws an InputError if one does not survive; its message counts columns from `first_column`.
Words encode_zeros(const StoredLayer& layer, const Codes& zeros, Index first_column = 0);

}  // namespace quantcheck
