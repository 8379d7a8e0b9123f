// Between Marlin's contracts and its references.
#pragma once

#include "properties/contracts/common.hpp"
#include "reference/formats/marlin/layout.hpp"

namespace quantcheck {

std::vector<ScalarRole> marlin_stored_scalars();
std::vector<TensorRole> marlin_stored_tensors();  // As inputs.
std::vector<Axis> marlin_stored_axes();
bool derive_marlin_stored(Scalars& choices, const Acceptance& rules);

TensorMap marlin_tensors_of(const ScaledMatrix& layer, bool has_zeros);
ScaledMatrix unpack_marlin(const Problem& problem);

}  // namespace quantcheck
