// EXL3's encoder (docs/judges.md).
#pragma once

#include "properties/judges/verdict.hpp"
#include "reference/formats/exl3/layout.hpp"

namespace quantcheck {

// Each tile's states must form a ring, with no more error than the reference's but for what fp16 costs can hide.
void judge_encoding(const Floats& tiles, const Codes& states, int bits, exl3::Codebook codebook);

}  // namespace quantcheck
