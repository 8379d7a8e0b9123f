// EXL3's tile encoder, with upstream's fp16 costs and its order of ties (docs/formats/exl3.md, section 6).
#pragma once

#include "reference/formats/exl3/layout.hpp"

namespace quantcheck::exl3 {

// [tiles, 256] values to their states.
Codes encode_tiles(const Floats& tiles, int bits, Codebook codebook);

}  // namespace quantcheck::exl3
