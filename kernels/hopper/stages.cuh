// What both roles of a block know: its arguments, its place in the product, and the ring of stages (block.cuh).
#pragma once

#include "kernels/experts/block.cuh"
#include "kernels/hopper/instructions.cuh"
#include "kernels/hopper/tiling.hpp"
#include "kernels/hopper/wgmma.cuh"

namespace kernels::wgmma {

constexpr int kConsumerThreads = kFragments * kWarpgroupThreads;
constexpr int kConsumerWarps = kConsumerThreads / kWarpSize;

// A dense product is described as a grouped one with a single segment, whose routes are the rows of x.
struct Arguments {
  CUtensorMap x_map;  // Not used where routes gather x.
  ExpertProduct product;
  Tiling tiling;
  int stage_bytes;
};

// The shape of a block. An Operand is a format's part of it, as in block.cuh.
template <class OperandType, int kRowCount, bool kGrouped>
struct Block {
  using Operand = OperandType;
  static constexpr int kRows = kRowCount;
  static constexpr bool kIsGrouped = kGrouped;
  static constexpr bool kCanShare = !kGrouped && kRows >= kLeastSharingRows;

  static constexpr int kSumRegisters = kRows / 2 * (Operand::kPromotes ? 2 : 1);
  // With a third warp on each scheduler, a thread has 168 registers. For more, a whole warpgroup must give up its own.
  static constexpr bool kMovesRegisters = kSumRegisters >= 128;
  static constexpr int kProducerThreads = kMovesRegisters || (kGrouped && kRows > 16) ? kWarpgroupThreads : kWarpSize;
  static constexpr int kThreads = kConsumerThreads + kProducerThreads;
  // As many as the registers allow. With fewer registers, ptxas would wait after every wgmma.
  static constexpr bool kFillsMultiprocessor = kProducerThreads == kWarpgroupThreads || kSumRegisters > 32;
  static constexpr int kSmallBlocks = kRows <= 16 && !kGrouped ? 3 : 2;
  static constexpr int kResidentBlocks = kFillsMultiprocessor ? 1 : kSmallBlocks;
  // What TMA cannot fetch comes by cp.async, from all of the producer's threads.
  static constexpr bool kHasSmallCopies = kGrouped || Operand::kHasScalesOfX;

  // Offsets in a stage:  | x: kRows rows of 128 bytes | the tile's codes | the scales of x | the tile's scales |
  static constexpr int kCodeBytes = Operand::kBits * kChunksPerBit * kChunkBytes;
  static constexpr int kCodes = kRows * kRowBytes;
  static constexpr int kScalesOfX = kCodes + kCodeBytes;
  static constexpr int kScales = kScalesOfX + (Operand::kHasScalesOfX ? kRows * kWordBytes : 0);
};

// A grid is [the columns of a band, blocks of rows, bands * slices]. Blocks that run together then lie in a patch, and
// find each other's weights and activations in L2.
struct Place {
  int tile_column;
  int slice;
  RowBlock rows;
  int first_tile;
  int end_tile;

  template <class B>
  __device__ static Place of_block(const Arguments& arguments) {
    const ExpertProduct& product = arguments.product;
    const auto slices = static_cast<unsigned>(arguments.tiling.slices);
    Place place{.tile_column = static_cast<int>(blockIdx.z / slices * gridDim.x + blockIdx.x),
                .slice = static_cast<int>(blockIdx.z % slices)};
    if constexpr (B::kIsGrouped) {
      place.rows = product.rows.own_block(B::kRows);
    } else {
      const int first_row = static_cast<int>(blockIdx.y) * B::kRows;
      place.rows = {.rows = min(product.rows.routes - first_row, B::kRows), .first = first_row};
    }
    place.first_tile = place.slice * product.slice_tiles;
    // An absent expert has nothing to multiply.
    place.end_tile = place.rows.expert < 0 ? 0 : min(place.first_tile + product.slice_tiles, product.layout.tiles);
    return place;
  }

  [[nodiscard]] __device__ const uint4* column_of_tiles(const ExpertProduct& product) const {
    return product.tiles + first_chunk_of(product.layout, rows.expert) +
           int64_t{tile_column} * product.layout.column_chunks;
  }
};

__device__ inline uint32_t shared_start() {
  extern __shared__ __align__(kSwizzleBytes) unsigned char block_memory[];
  return shared_address(block_memory);
}

// Walks round the stages. Each has a barrier that says that it is full, and one that says that it may be filled again.
class Ring {
 public:
  __device__ explicit Ring(const Arguments& arguments) : arguments_(&arguments) {}

  __device__ static Barrier full_barrier(int index) { return {shared_start() + index * 2 * kOneBarrier}; }
  __device__ static Barrier empty_barrier(int index) { return {full_barrier(index).address + kOneBarrier}; }

  [[nodiscard]] __device__ uint32_t stage() const {
    return shared_start() + kBarrierBytes + index_ * arguments_->stage_bytes;
  }
  [[nodiscard]] __device__ Barrier full() const { return full_barrier(index_); }
  [[nodiscard]] __device__ Barrier empty() const { return empty_barrier(index_); }

  __device__ void wait_until_full() const { full().wait(parity_); }
  // In the first round this passes at once.
  __device__ void wait_until_empty() const { empty().wait(parity_ ^ 1); }

  __device__ void advance() {
    const bool wraps = ++index_ == arguments_->tiling.stages;
    index_ = wraps ? 0 : index_;
    parity_ ^= wraps ? 1 : 0;
  }

 private:
  static constexpr uint32_t kOneBarrier = sizeof(uint64_t);
  static_assert(kMostStages * 2 * kOneBarrier <= kBarrierBytes && kBarrierBytes == kSwizzleBytes);

  const Arguments* arguments_;
  int index_ = 0;
  uint32_t parity_ = 0;
};

// A consumer thread's place in a tile. Warpgroup f takes fragment f of every warp's part (matmul/tiles.cuh).
__device__ inline int own_fragment() { return static_cast<int>(threadIdx.x / kWarpgroupThreads); }
__device__ inline int tile_thread() { return static_cast<int>(threadIdx.x % kWarpgroupThreads); }
// The first of its two columns.
__device__ inline int own_tile_column() { return tile_thread() / 4 * kQuad + own_fragment() * 2; }

// Shared addresses.
struct ArrivedTile {
  uint32_t fragment;  // This warpgroup's half of the codes.
  uint32_t scales;
  uint32_t scales_of_x;  // [kRows]
  bool has_new_scales;   // Otherwise those of an earlier tile still hold.
};

// A lane's part of the a operands of a tile's four steps.
using Weights = uint32_t[kFragmentPairs];

}  // namespace kernels::wgmma
