// The packing rule that all formats build on: values laid end to end, lowest bit first, in 32-bit words.
#pragma once

#include <array>

#include "reference/matrix.hpp"

namespace quantcheck {

// Each row becomes one stream: [R, C] <-> [R, C * bits / 32].
Words pack_rows(const Codes& codes, int bits);
Codes unpack_rows(const Words& words, int bits);

// Each column becomes one stream: [R, C] <-> [R * bits / 32, C].
Words pack_columns(const Codes& codes, int bits);
Codes unpack_columns(const Words& words, int bits);

// Nibble i of an interleaved word holds value kInterleave[i] of its eight, so that one mask yields two neighbours.
constexpr int kNibbleBits = 4;
constexpr int kNibblesPerWord = 8;
constexpr std::array<int, kNibblesPerWord> kInterleave{0, 2, 4, 6, 1, 3, 5, 7};

Words interleave_nibbles(const Words& words);
Words deinterleave_nibbles(const Words& words);

}  // namespace quantcheck
