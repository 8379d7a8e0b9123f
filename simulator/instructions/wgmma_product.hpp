// The arithmetic of one wgmma: 64 x N sums, over 32 bytes of each row of A and each column of B.
//
// Floating-point sums follow the model of tensor_core.hpp, with all products in one block. It keeps 25 bits below the
// largest exponent; for FP8 it keeps 13, and cuts an fp32 result to 13 fraction bits too.
#pragma once

#include "simulator/instructions/matrix.hpp"
#include "simulator/machine/warpgroup.hpp"

namespace quantcheck::sim {

constexpr int kWgmmaRows = 64;
constexpr int kMostWgmmaColumns = 256;
constexpr int kWgmmaLineBytes = 32;

// It is an instruction's immediate, and so must fill eight bytes.
struct WgmmaForm {
  Element a, b, sums;
  uint8_t column_groups;  // Of eight.
  bool saturates;
  bool negates;  // One of the factors.
  bool transposes_a, transposes_b;

  [[nodiscard]] int columns() const { return column_groups * kFragmentSide; }
  [[nodiscard]] int accumulators() const { return column_groups * (sums == Element::kHalf ? 2 : 4); }
};

using WgmmaLine = std::array<uint8_t, kWgmmaLineBytes>;

// Warp w has rows 16w to 16w + 15, and its accumulators are the fragments of mma.sync, one tile after another.
struct WgmmaTile {
  WgmmaForm form;
  const WgmmaLine* a;
  const WgmmaLine* b;
  std::array<std::array<uint32_t*, kMostAccumulators>, kWarpgroupWarps> accumulators;
};

// D += A B, in place.
void multiply(const WgmmaTile& tile);

}  // namespace quantcheck::sim
