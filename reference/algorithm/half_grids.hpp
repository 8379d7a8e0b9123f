// The 4-bit grids that work in fp16 and round after every operation (docs/formats/gptq-awq.md, sections 3 and 5.3).
// Weights and scales must be fp16 values.
#pragma once

#include "reference/layout/affine.hpp"

namespace quantcheck {

namespace awq {
AffineLayer quantize_rtn(const Floats& weights, Index group_size);
}

namespace marlin {
// The original Marlin packer is given its scales, [G, N].
AffineLayer quantize_rtn(const Floats& weights, const Floats& scales, Index group_size);
}  // namespace marlin

}  // namespace quantcheck
