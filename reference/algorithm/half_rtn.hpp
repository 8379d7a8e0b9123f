// The 4-bit quantizers that work in fp16 and round after every operation (docs/formats/gptq-awq.md, sections 3
// and 5.3). Weights and scales must be fp16 values.
#pragma once

#include "reference/scaled_matrix.hpp"

namespace quantcheck {

namespace awq {
ScaledMatrix quantize_rtn(const Floats& weights, Index group_size);
}

namespace marlin {
// The original Marlin packer is given its scales, [G, N].
ScaledMatrix quantize_rtn(const Floats& weights, const Floats& scales, Index group_size);
}  // namespace marlin

}  // namespace quantcheck
