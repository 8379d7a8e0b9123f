// A layer as GPTQ, AWQ, exllama and Marlin all mean it, before any packing.
#pragma once

#include "reference/matrix.hpp"

namespace quantcheck {

// The group size that stands for "one group of all rows".
constexpr Index kNoGroups = -1;

struct AffineLayer {
  int bits = 4;
  Codes codes;    // [K, N]
  Codes zeros;    // [G, N]
  Floats scales;  // [G, N]
  Indices g_idx;  // [K]: the group of each row.
};

// Throws unless the shapes agree and every row's group exists.
void require_consistent(const AffineLayer& layer);

AffineLayer take_columns(const AffineLayer& layer, Index first, Index count);

// w = h(s * (q - z)), [K, N].
Floats dequantize(const AffineLayer& layer);

Index rows_per_group(Index rows, Index group_size);
Index group_count(Index rows, Index group_size);
Indices consecutive_groups(Index rows, Index group_size);  // Row k is in group k / group_size.

}  // namespace quantcheck
