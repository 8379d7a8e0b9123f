// Between the contracts that read a GPTQ checkpoint and its reference.
#pragma once

#include "properties/contracts/common.hpp"

namespace quantcheck {

std::vector<ScalarRole> gptq_scalars();
std::vector<Axis> gptq_axes();
std::vector<TensorRole> gptq_checkpoint_tensors();  // As inputs.
bool derive_gptq_readable(Scalars& choices, const Acceptance& rules);

TensorMap tensors_of(const gptq::Packed& packed);
gptq::Packed gptq_packed_of(const Problem& problem);
ScaledMatrix unpack_gptq(const Problem& problem);

}  // namespace quantcheck
