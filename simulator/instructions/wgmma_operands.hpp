// Gathers the factors of a wgmma, from shared memory through a descriptor, or from registers.
#pragma once

#include <span>

#include "simulator/instructions/wgmma_product.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {

// The rows of A, or the columns of B.
struct WgmmaOperand {
  alignas(kVectorAlignment) std::array<WgmmaLine, kMostWgmmaColumns> lines;
  std::array<uint32_t, kMostWgmmaColumns> unknown{};  // For each line, a bit for each byte that is uninitialised.
  bool has_unknown = false;
};

// `count` lines from `first` on. `request` says who reads; its addresses and lanes are not used.
void read_operand(Warp& warp, Request request, uint64_t descriptor, bool is_transposed, int first, int count,
                  WgmmaOperand& operand);
// The warp's 16 rows from `first` on, from the fragments at these offsets.
void read_operand(Warp& warp, std::span<const uint32_t> fragments, int first, WgmmaOperand& operand);

}  // namespace quantcheck::sim
