// Between EXL2's contracts and its references.
#pragma once

#include "properties/contracts/common.hpp"
#include "reference/formats/exl2/format.hpp"

namespace quantcheck {

std::vector<ScalarRole> exl2_layout_scalars();
std::vector<ScalarRole> exl2_stored_scalars();  // Those, and the extents of the stored tensors.
ScalarRole exl2_prescale_scalar();
std::vector<TensorRole> exl2_stored_tensors(Role role);
std::vector<Axis> exl2_stored_axes();
bool derive_exl2_stored(Scalars& choices, const Acceptance& rules);

exl2::Groups exl2_groups_of(const Scalars& scalars);
exl2::Layer generate_exl2_layer(Data& data);
// Throws unless q_groups agrees with the scalars.
exl2::Layer unpack_exl2(const Problem& problem);

}  // namespace quantcheck
