// What EXL3's product shares with its other contracts.
#pragma once

#include "properties/contracts/common.hpp"
#include "reference/formats/exl3/format.hpp"

namespace quantcheck {

ScalarRole trellis_bits_scalar();
ScalarRole codebook_scalar();
Axis trellis_bits_axis();
Axis codebook_axis();
exl3::Codebook codebook_of(const Problem& problem);

Tensor random_trellis(Data& data, Index rows, Index columns);       // Every bit string is valid.
Floats signed_scales(Data& data, Index count, bool powers_of_two);  // Of both signs, from 1/8 to 2.
Floats dense_rows(Data& data, Index rows);
ScaledMatrix read_trellis(const Problem& problem);

Contract exl3_product();

}  // namespace quantcheck
