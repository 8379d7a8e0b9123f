// int8 weights with fp32 scales (docs/formats/int8.md).
#pragma once

#include "reference/scaled_matrix.hpp"

namespace quantcheck::int8 {

struct Layer {
  Codes weight;   // [K, N]: code - zero point.
  Floats scales;  // [G, N]
};

// Throws a DataError for activation order, or a difference that int8 cannot hold.
Layer from_affine(const ScaledMatrix& layer, Index group_size);
ScaledMatrix to_affine(const Layer& layer, Index group_size);

}  // namespace quantcheck::int8
