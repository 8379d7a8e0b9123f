// Split-K. With few rows, a layer has fewer columns of tiles than the GPU has multiprocessors: n = 4096 makes 32
// blocks. They could not keep memory busy, so K is cut into slices too. pipeline.cuh draws the split.
#pragma once

#include "kernels/matmul/pipeline.cuh"

namespace kernels {

// Beyond these, a count of blocks or of chunks would overflow.
inline void refuse_oversized(const qc::Call& call) {
  constexpr int64_t kMostChannels = int64_t{1} << 20;
  if (call.integer("m") > kMostCellRows) throw qc::Refusal("more than 524280 rows");
  if (std::max(call.integer("k"), call.integer("n")) > kMostChannels) throw qc::Refusal("more than 2^20 channels");
}

constexpr int kFewRows = 16;
constexpr int kManyRows = 64;

// Up to 32 rows, two small blocks do half the arithmetic of a large one, and the second finds the weights in L2.
constexpr int block_rows_for(int64_t rows) { return rows <= 2 * kFewRows ? kFewRows : kManyRows; }

struct SplitK {
  SplitK(const TileLayout& layout, int rows)
      : SplitK(layout, block_rows_for(rows), ceil_div(rows, block_rows_for(rows))) {}

  // K is split until every multiprocessor has a few blocks, as long as each slice can fill its pipeline.
  SplitK(const TileLayout& layout, int rows_in_block, int64_t row_blocks) : block_rows(rows_in_block) {
    constexpr int kLeastSliceTiles = 4;
    const int wanted_blocks = multiprocessor_count() * (block_rows == kFewRows ? 4 : 2);
    const int64_t blocks = layout.tile_columns() * std::max<int64_t>(1, row_blocks);
    const int64_t wanted_slices = std::max<int64_t>(1, wanted_blocks / blocks);
    slice_tiles = static_cast<int>(std::max<int64_t>(kLeastSliceTiles, ceil_div(layout.tiles, wanted_slices)));
    slice_tiles += slice_tiles % 2;  // So that no group of 128 is cut, and its scales read twice.
    slices = static_cast<int>(ceil_div(layout.tiles, slice_tiles));
  }

  int block_rows;   // The rows of x that one block takes.
  int slice_tiles;  // The depth of a slice. The last may have fewer.
  int slices;
};

template <int kRows, class T>
void launch_split_k(const qc::Call& call, void (*kernel)(Product<T>), const Product<T>& product,
                    const SplitK& split_k) {
  constexpr int kMostSharedBytes =
      BlockShape<kRows>::kStages * (BlockShape<kRows>::kActivationChunks * kChunkBytes + kTileDepth * kTileWidth +
                                    kTileSteps * kLargestScaleRowBytes);
  // Always the same limit, so that threads of the host cannot lower it under each other.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes));
  const int shared_bytes = BlockShape<kRows>::kStages * BlockShape<kRows>::stage_chunks(product.layout) * kChunkBytes;
  const dim3 grid = grid_of(product.layout.tile_columns(), ceil_div(product.x.rows, kRows), split_k.slices);
  launch_overlapping(call, kernel, {grid, kTileThreads, shared_bytes}, product);
}

// Adds up this thread's cell of partial_sums [slices, m, n / 4]. The order is fixed, as it would not be with atomics.
__device__ inline Quad<float> sum_of_slices(const Cells& cells, const Quad<float>* __restrict__ partial_sums,
                                            int slices) {
  Quad<float> sums{};
#pragma unroll 4
  for (int slice = 0; slice < slices; ++slice) {
    const Quad<float> part = partial_sums[(slice * cells.rows + Cells::row()) * cells.columns + Cells::column()];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) sums[i] += part[i];
  }
  return sums;
}

}  // namespace kernels
