#pragma once

#include "reference/formats/exl2/layout.hpp"
#include "reference/formats/registry.hpp"

namespace quantcheck {

exl2::Layer decode_exl2(const TensorMap& stored);
TensorMap tensors_of(const exl2::Packed& packed);

// The runs of equal groups, as EXL2's contracts take them.
Scalars exl2_scalars(const exl2::Groups& groups, Index columns);
Scalars with_exl2_storage(Scalars scalars, const exl2::Groups& groups);

}  // namespace quantcheck
