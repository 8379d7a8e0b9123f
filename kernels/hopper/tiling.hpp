// How a product is cut up: by a table of measured shapes, or else by a rule (docs/hopper-kernels.md).
#pragma once

#include <cstdint>
#include <string_view>

namespace kernels::wgmma {

constexpr int kMostClusterBlocks = 8;
constexpr int kMostStages = 16;
constexpr int kLeastSharingRows = 128;  // Lower blocks have too little of x to gain by sharing it.

struct Tiling {
  int rows;     // Of x, in one block.
  int sharers;  // 1, or 2 if the blocks of adjacent columns each load half of x for both.
  int stages;
  int slices;  // Of K. A cluster has sharers * slices blocks.
};

// A product, and what its kernel can do.
struct TilingProblem {
  std::string_view family;  // Kernels of one family run the same main loop on as many bytes.
  int64_t m;                // For a grouped product, the rows of one segment.
  int64_t k;
  int64_t n;
  int64_t segments;  // How many there can be in use; 1 for a dense product.
  int tiles;         // Down one column.
  int tile_columns;
  int heights;  // The sum of the powers of two that `rows` can be.
  bool can_share;
  int stage_bytes_per_row;
  int other_stage_bytes;
  int multiprocessors;

  [[nodiscard]] int stage_bytes(int rows) const;
  [[nodiscard]] int shared_bytes(const Tiling& tiling) const;
};

// A block's dynamic shared memory starts with its barriers, which take a whole period of the swizzle.
constexpr int kBarrierBytes = 1024;
constexpr int kMostSharedBytes = 227 * 1024;

// $QUANTCHECK_WGMMA_TILINGS, if it is set, is the text of a table that replaces the built-in one. Throws if that is
// malformed. What a line asks for is lowered until it suits the problem.
Tiling choose_tiling(const TilingProblem& problem);

}  // namespace kernels::wgmma
