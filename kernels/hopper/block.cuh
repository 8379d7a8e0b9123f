// y [m, n] = x [m, k] W [k, n] on Hopper, in one launch. It reads the tiles of matmul/tiles.cuh.
//
// A block takes 128 columns, from 8 to 256 rows of x, and one slice of K. Its warps have two roles:
//
//   producer.cuh     global memory --TMA--> | stage | stage | stage | ...     a ring in shared memory
//                                               |
//   consumer.cuh     two warpgroups, 64 columns each:  codes --decode--> registers --wgmma with x--> sums
//                                               |
//   reduction.cuh    the blocks of a cluster add their slices --> y
//
// A format brings an Operand, which turns codes into the registers that wgmma takes:
//
//   Element                          their type, and that of x
//   kBits                            the width of a code in the tiles
//   kFamily                          its name in the table of tilings
//   Operand(run)                     from the tiles' TileRun
//   decode(tile, weights)            for an ArrivedTile
//   kPromotes                        whether each tile's sums start at 0, and then go to promote(tile, products, sums)
//   kHasScalesOfX                    whether a stage has a scale for each row of x
//
// It also brings a Finish, as in reduction.cuh.
#pragma once

#include "kernels/hopper/consumer.cuh"
#include "kernels/hopper/producer.cuh"
#include "kernels/hopper/reduction.cuh"

namespace kernels::wgmma {

// The defaults of an Operand's constants.
template <class T, int kCodeBits>
struct OperandOf {
  using Element = T;
  static constexpr int kBits = kCodeBits;
  static constexpr bool kPromotes = false;
  static constexpr bool kHasScalesOfX = false;
};

template <class B>
__device__ void initialise_barriers(const Tiling& tiling) {
  const auto stage = static_cast<int>(threadIdx.x);
  if (stage < tiling.stages) {
    Ring::full_barrier(stage).initialise(1 + (B::kHasSmallCopies ? B::kProducerThreads : 0));
    Ring::empty_barrier(stage).initialise(kConsumerWarps * tiling.sharers);
    publish_barriers();
  }
  if constexpr (B::kCanShare) {
    sync_cluster();
  } else {
    __syncthreads();
  }
}

// As many tiles as the stages hold, while the launch before this one ends.
template <class B>
__device__ void prefetch_weights(const Arguments& arguments, const Place& place) {
  const int tiles = min(place.end_tile - place.first_tile, arguments.tiling.stages);
  if (producer_thread() != 0 || tiles <= 0) return;
  prefetch_map(arguments.x_map);
  prefetch_to_l2(place.column_of_tiles(arguments.product) + place.first_tile * (B::kCodeBytes / kChunkBytes),
                 tiles * B::kCodeBytes);
}

template <class B, class Finish>
__global__ void __launch_bounds__(B::kThreads, B::kResidentBlocks)
    multiply_blocks(const __grid_constant__ Arguments arguments, const __grid_constant__ Finish finish) {
  // Together they are the 168 that each of 384 threads starts with.
  constexpr int kProducerRegisters = 56;
  constexpr int kConsumerRegisters = 224;

  initialise_barriers<B>(arguments.tiling);
  // A block's expert is known only after the launch that sorts the routes.
  if constexpr (B::kIsGrouped) wait_for_earlier_launch();
  const Place place = Place::of_block<B>(arguments);
  const bool has_columns = place.tile_column < arguments.product.layout.tile_columns();
  if constexpr (!B::kIsGrouped) {
    if (has_columns) prefetch_weights<B>(arguments, place);
    wait_for_earlier_launch();
  }
  // The same holds for all blocks of the cluster.
  if (!has_columns || place.rows.rows == 0) return;

  // Through a shuffle, ptxas knows that a warp's lanes agree, and keeps the descriptors in its uniform registers.
  if (__shfl_sync(kAllLanes, own_fragment(), 0) == kFragments) {
    if constexpr (B::kMovesRegisters) keep_registers<kProducerRegisters>();
    produce<B>(arguments, place);
    __syncwarp();
    sync_cluster();
    sync_cluster();
    return;
  }
  if constexpr (B::kMovesRegisters) take_registers<kConsumerRegisters>();
  typename B::Operand operand(arguments.product.layout.runs[0]);
  Sums<B::kRows> sums{};
  Consumer<B>(arguments, place, operand).multiply_slice(sums);
  leave_sums<B::kRows>(sums);
  sync_cluster();
  write_share<B::kIsGrouped>(arguments, finish, place);
  sync_cluster();  // No block ends while another reads its sums.
}

}  // namespace kernels::wgmma
