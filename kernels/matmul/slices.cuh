// How a product is divided among blocks: by columns of tiles, by rows, and by slices of K.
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

struct Slices {
  // Up to 32 rows, two small blocks do half the arithmetic of a large one, and the second finds the weights in L2.
  // K is split until every multiprocessor has a few blocks, as long as each slice can fill its pipeline.
  Slices(const TileLayout& layout, int rows) : block_rows(rows <= 2 * kFewRows ? kFewRows : kManyRows) {
    constexpr int kLeastSliceTiles = 4;
    int multiprocessors = 0;
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, current_device()));
    const int wanted_blocks = multiprocessors * (block_rows == kFewRows ? 4 : 2);
    const int64_t blocks = layout.tile_columns() * std::max<int64_t>(1, ceil_div(rows, block_rows));
    tiles = static_cast<int>(
        std::max<int64_t>(kLeastSliceTiles, ceil_div(layout.tiles, std::max<int64_t>(1, wanted_blocks / blocks))));
    tiles += tiles % 2;  // So that no group of 128 is cut, and its grid read twice.
    count = static_cast<int>(ceil_div(layout.tiles, tiles));
  }

  int block_rows;
  int tiles;  // In each.
  int count;
};

template <int kRows, class T>
void launch_slices(const qc::Call& call, void (*kernel)(Product<T>), const Product<T>& product, const Slices& slices) {
  constexpr int kMostSharedBytes =
      BlockShape<kRows>::kStages *
      (BlockShape<kRows>::kActivationChunks * kChunkBytes + kTileDepth * kTileWidth + kTileSteps * kLargestGridBytes);
  // Always the same limit, so that threads of the host cannot lower it under each other.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes));
  const int shared_bytes = BlockShape<kRows>::kStages * BlockShape<kRows>::stage_chunks(product.layout) * kChunkBytes;
  kernel<<<grid_of(product.layout.tile_columns(), ceil_div(product.x.rows, kRows), slices.count), kTileThreads,
           shared_bytes, stream_of(call)>>>(product);
  check(cudaGetLastError());
}

// Of this thread's cell, in a fixed order.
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
