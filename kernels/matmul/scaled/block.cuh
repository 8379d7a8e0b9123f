// The scaled products: FP8, W8A8, MXFP4, NVFP4 and GGUF, whose activations may have scales too. They split the work
// and stream tiles as pipeline.cuh draws it. A format brings the part that multiplies one tile, which is its Warp:
//
//   Warp(layer, place)       `layer` is a Warp::Layer, the format's own arguments
//   multiply(tile)           adds the products of a StagedTile to its sums
//   finish()                 returns the FragmentSums, with the weights' scales applied
//
// It also has the constants of ScaledWarp. The scales of x are applied here and by the Warp, in fp32:
//
//   one for a row or all rows     to the finished sums
//   one for a few channels        by the Warp, which finds them in the stage
//
//   one stage:  | x: 16 or 64 rows of 128 bytes | the tile's codes | the tile's scales | the group scales of x |
#pragma once

#include "kernels/matmul/scaled/instructions.cuh"
#include "kernels/matmul/scaled/output.cuh"

namespace kernels {

// Rounds a count of chunks up.
constexpr int whole_cache_lines(int chunks) {
  constexpr int kLineChunks = 128 / kChunkBytes;
  return static_cast<int>(ceil_div(chunks, kLineChunks)) * kLineChunks;
}

// fp32 scales of x. A stride is 0 along an axis whose entries share a scale.
struct ActivationScales {
  const float* data = nullptr;  // Null if there are none.
  int64_t row_stride = 0;
  int64_t group_stride = 0;

  [[nodiscard]] __device__ const float* at(int row, int group) const {
    return data + row * row_stride + group * group_stride;
  }
};

// The base's type is only that of its own output, which is not used.
struct ScaledProduct : Product<half> {
  ScaledOutput result;
  ActivationScales row_scales;
  ActivationScales group_scales;
};

// The defaults of a Warp's constants.
template <int kBlockRowCount, int... kWidths>
struct ScaledWarp : Widths<kWidths...> {
  static constexpr int kRows = kBlockRowCount;

  static constexpr bool kHasRowScales = false;
  static constexpr int kGroupChannels = 0;  // How many channels share a group scale of x, if it can have those.
};

// What a block covers.
struct BlockPlace {
  int first_row;
  int rows;  // From there to the end of x.
  int first_tile;
  int end_tile;
};

// Shared addresses.
struct StagedTile {
  int index;
  uint32_t x;
  uint32_t codes;
  uint32_t scales;
  uint32_t group_scales;  // [groups in the tile, kRows]
};

template <class Warp>
constexpr int kTileGroups =
    Warp::kGroupChannels == 0 ? 0 : static_cast<int>(ceil_div(kTileDepth, Warp::kGroupChannels));

// What the group scales of x take at the end of a stage. It is whole cache lines, so that every stage starts on one.
template <class Warp>
constexpr int kGroupScaleChunks = whole_cache_lines(kTileGroups<Warp> * Warp::kRows / kQuad);

// The Kind with which the pipeline runs a Warp.
template <class Warp>
struct ScaledKind {
  // The Warp reads its scales itself.
  template <class T>
  struct Reader {
    __device__ Reader(const TileRun& /*run*/, int /*quad*/) {}
  };
};

// It also copies the group scales of x, one for each of the first threads.
template <class Warp, int kRows>
class StageLoader<ScaledKind<Warp>, kRows> {
 public:
  template <class Operands>
  __device__ StageLoader(const Operands& product, int first_row, const RunSlice& slice)
      : tiles_(product, first_row, slice), tile_(slice.first), end_(slice.first) {
    if constexpr (kTileGroups<Warp> != 0) {
      const auto thread = static_cast<int>(threadIdx.x);
      const auto& scales = product.group_scales;
      if (scales.data != nullptr && thread < kTileGroups<Warp> * kRows) end_ = slice.end;
      from_ = scales.at(min(first_row + thread % kRows, product.x.rows - 1), thread / kRows);
      group_stride_ = scales.group_stride;
      offset_ =
          (BlockShape<kRows>::stage_chunks(product.layout) - kGroupScaleChunks<Warp>)*kChunkBytes + thread * kWordBytes;
    }
  }

  __device__ void load_next(uint32_t stage) {
    if constexpr (kTileGroups<Warp> != 0) {
      const unsigned first_group = static_cast<unsigned>(tile_) * kTileDepth / Warp::kGroupChannels;
      if (tile_ < end_) copy_word_async(stage + offset_, from_ + first_group * group_stride_);
      ++tile_;
    }
    tiles_.load_next(stage);
  }

 private:
  StageLoader<Warp, kRows> tiles_;
  int tile_;
  int end_;  // From this tile on, the thread has no scale to copy.
  const float* from_ = nullptr;
  int64_t group_stride_ = 0;
  int offset_ = 0;
};

template <class Warp, int kRows>
class WarpProduct<half, ScaledKind<Warp>, kRows> {
 public:
  __device__ void multiply_tile(uint32_t stage, int tile, const TileRun& run,
                                const typename ScaledKind<Warp>::template Reader<half>& /*read_scales*/,
                                ScaleSchedule& /*schedule*/) {
    const uint32_t codes = stage + BlockShape<kRows>::kActivationChunks * kChunkBytes;
    warp.multiply({.index = tile,
                   .x = stage,
                   .codes = codes,
                   .scales = codes + width_of<Warp>(run) * kChunksPerBit * kChunkBytes,
                   .group_scales = stage + (stage_chunks - kGroupScaleChunks<Warp>)*kChunkBytes});
  }

  Warp warp;
  int stage_chunks;
};

// The finished sums pass through shared memory, so that a warp writes whole rows, in one short loop for all types of
// y. A row there is one quad longer than it needs to be, which spreads the lanes' rows over all banks.
constexpr int kFinishedRowQuads = kTileWidth / kQuad + 1;

// Returns them as [kRows, kFinishedRowQuads].
template <int kRows>
__device__ const Quad<float>* share_sums(const FragmentSums<kRows>& sums) {
  extern __shared__ Quad<float> finished[];  // In place of the stages.
  const auto thread = static_cast<int>(threadIdx.x);
  __syncthreads();  // Nobody still reads a stage.
  for_each_lane_row<kRows>(
      sums, [&](int row, const Quad<float>& quad) { finished[row * kFinishedRowQuads + thread / 4] = quad; });
  __syncthreads();
  return finished;
}

// Lets a kernel have the shared memory for its stages and its finished sums, and returns what this layout takes.
//   layout   its largest_tile_chunks include the group scales of x
template <class Warp, class Kernel>
int allow_shared_bytes(Kernel kernel, const TileLayout& layout) {
  using Shape = BlockShape<Warp::kRows>;
  const auto shared_bytes = [](const TileLayout& tiles) {
    return std::max(Shape::kStages * Shape::stage_chunks(tiles), Warp::kRows * kFinishedRowQuads) * kChunkBytes;
  };
  // Always the same limit, so that threads of the host cannot lower it under each other. A tile's scales are at most
  // a chunk for each thread.
  const TileLayout largest{.largest_tile_chunks =
                               Warp::kWidest * kChunksPerBit + kTileThreads + kGroupScaleChunks<Warp>};
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes(largest)));
  return shared_bytes(layout);
}

template <class Warp>
__device__ void write_block(const ScaledProduct& product, const BlockPlace& place,
                            const FragmentSums<Warp::kRows>& sums) {
  const Quad<float>* finished = share_sums<Warp::kRows>(sums);
  const auto thread = static_cast<int>(threadIdx.x);
  const int lane = thread % kWarpSize;
  const int column = static_cast<int>(blockIdx.x) * kTileWidth + lane * kQuad;
  if (column >= product.result.columns) return;
  Quad<float>* partial_sums = product.partial_sums;
  const int quads = (product.result.columns + kQuad - 1) / kQuad;
  const Quad<float> bias = partial_sums == nullptr ? product.result.load_bias(column) : Quad<float>{};
#pragma unroll 1
  for (int i = thread / kWarpSize; i < min(place.rows, Warp::kRows); i += kTileWarps) {
    const int row = place.first_row + i;
    Quad<float> quad = finished[i * kFinishedRowQuads + lane];
    if (Warp::kHasRowScales && product.row_scales.data != nullptr) {
      const float scale = *product.row_scales.at(row, 0);
#pragma unroll
      for (float& sum : quad.items) sum *= scale;
    }
    if (partial_sums == nullptr) {
      product.result.store(row, column, quad, bias);
    } else {
      partial_sums[(int64_t{blockIdx.z} * product.x.rows + row) * quads + column / kQuad] = quad;
    }
  }
}

// The grid is [n / 128, m / kRows, split-K slices].
template <class Warp>
__global__ void __launch_bounds__(kTileThreads)
    multiply_scaled(const __grid_constant__ ScaledProduct product, const __grid_constant__ typename Warp::Layer layer) {
  const int first_row = static_cast<int>(blockIdx.y) * Warp::kRows;
  const int first_tile = static_cast<int>(blockIdx.z) * product.slice_tiles;
  const int end_tile = min(first_tile + product.slice_tiles, product.layout.tiles);
  __builtin_assume(first_tile < end_tile);  // No slice is empty.
  const RunSlice slice{product.layout.runs[0], first_tile, end_tile};
  prefetch_and_wait(product.layout, product.tiles, slice);
  const BlockPlace place{first_row, product.x.rows - first_row, first_tile, end_tile};
  WarpProduct<half, ScaledKind<Warp>, Warp::kRows> own{Warp(layer, place),
                                                       BlockShape<Warp::kRows>::stage_chunks(product.layout)};
  multiply_slice(product, slice, own);
  write_block<Warp>(product, place, own.warp.finish());
}

}  // namespace kernels
