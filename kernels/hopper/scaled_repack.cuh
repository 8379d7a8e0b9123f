// `prepare` of the scaled formats, for a stack of experts or for a dense layer as a stack of one.
#pragma once

#include "kernels/experts/block.cuh"
#include "kernels/experts/stack.cuh"
#include "kernels/matmul/scaled/fp4_operands.cuh"
#include "kernels/matmul/scaled/fp8_operands.cuh"
#include "kernels/matmul/scaled/fp8_warp.cuh"

namespace kernels::wgmma {

// The grid is [tiles, n / 128, experts].
//   stack   has weights_of(expert), for repack_own_codes, and write_scales(expert, tile_scales) for the block's tile
template <class Stacked>
__global__ void __launch_bounds__(kTileThreads)
    repack_stacked_tile(Stacked stack, TileLayout layout, uint4* all_tiles) {
  const auto expert = static_cast<int>(blockIdx.z);
  const TileRun& run = layout.runs[0];
  uint4* tiles = all_tiles + first_chunk_of(layout, expert);
  repack_own_codes(stack.weights_of(expert), layout, tiles);
  stack.write_scales(expert, tiles + int64_t{blockIdx.y} * layout.column_chunks + run.first_scale_chunk() +
                                 blockIdx.x * run.tile_scale_chunks);
}

template <class Stacked>
void repack_stack(const qc::Call& call, const ScaledLayer& layer, int64_t experts, const Stacked& stack) {
  const TileLayout& layout = layer.layout();
  launch(call, repack_stacked_tile<Stacked>, grid_of(layout.tiles, layout.tile_columns(), experts), kTileThreads, stack,
         layout, layer.tiles());
}

// A cell is one column of one expert, or padding.
//   scales   each expert's are [1, 1] or [n, 1]; without data, all are 1
static __global__ void spread_column_scales(Cells cells, Stack<const float> scales, View<float> column_scales) {
  if (!cells.has_this_thread()) return;
  const View<const float> own = scales.of_expert(static_cast<int>(Cells::row()));
  column_scales(Cells::row(), Cells::column()) =
      scales.data == nullptr ? 1 : own(min(Cells::column(), own.rows - 1), 0);
}

inline void spread_scales(const qc::Call& call, const Stack<const float>& scales, View<float> column_scales) {
  launch_cells(call, spread_column_scales, {column_scales.rows, column_scales.columns}, scales, column_scales);
}

// As ByteOperand takes them.
struct BytePairs {
  using Kind = Widths<kValueBits>;

  OperandRows<uint8_t> bytes;

  [[nodiscard]] __device__ uint32_t code(int pair, int column) const {
    return bytes(column, 2 * pair) | (bytes(column, 2 * pair + 1) << 8);
  }
};

struct StackedBytes {
  Stack<const uint8_t> codes;  // [experts, n, k]

  [[nodiscard]] __device__ BytePairs weights_of(int expert) const {
    return {OperandRows<uint8_t>(codes.of_expert(expert))};
  }
  __device__ static void write_scales(int /*expert*/, uint4* /*tile_scales*/) {}
};

// A cell is one column of one expert, or padding.
template <class Code>
__global__ void sum_columns(Cells cells, Stack<const Code> codes, View<int> sums) {
  if (!cells.has_this_thread()) return;
  const Code* column = &codes.of_expert(static_cast<int>(Cells::row()))(min(Cells::column(), codes.rows - 1), 0);
  int sum = 0;
#pragma unroll 1
  for (int64_t channel = 0; channel < codes.columns; ++channel) sum += column[channel];
  sums(Cells::row(), Cells::column()) = sum;
}

template <bool kWidened>
struct StackedFp8 : StackedBytes {
  Stack<const float> block_scales;  // [experts, n / 128, k / 128]; without data if the layer has no blocks.
  View<float> column_scales;

  [[nodiscard]] __device__ auto weights_of(int expert) const {
    const BytePairs pairs = StackedBytes::weights_of(expert);
    if constexpr (kWidened) {
      return Fp8Weights{pairs.bytes, kE4M3ExponentBits, &column_scales(expert, 0)};
    } else {
      return pairs;
    }
  }
  __device__ void write_scales(int expert, uint4* tile_scales) const {
    if (threadIdx.x != 0) return;
    const unsigned block = kWidened ? blockIdx.x * kTileDepth / kFp8BlockSide : blockIdx.x;
    const float scale = block_scales.data == nullptr ? 1 : block_scales.of_expert(expert)(blockIdx.y, block);
    *tile_scales = {__float_as_uint(scale), 0, 0, 0};
  }
};

template <class Scales>
struct StackedFp4 {
  static constexpr int kTileBlocks = kTileDepth / Scales::kBlockChannels;

  Stack<const uint8_t> codes;  // [experts, n, k / 2]
  Stack<const uint8_t> scales;
  cast::ScaleLayout scale_layout;

  StackedFp4(const qc::Call& call, bool is_grouped)
      : codes(call, "weight", is_grouped),
        scales(call, "weight_scale", is_grouped),
        scale_layout{.rows = static_cast<int>(codes.rows),
                     .columns = static_cast<int>(call.integer("k") / Scales::kBlockChannels),
                     .is_swizzled = cast::has_swizzled_scales(call)} {}

  [[nodiscard]] __device__ Fp4Weights<Scales> weights_of(int expert) const {
    return {{codes.of_expert(expert), scales.of_expert(expert).data, scale_layout}};
  }
  // A thread writes those of one column.
  __device__ void write_scales(int expert, uint4* tile_scales) const {
    const int column = min(static_cast<int>(blockIdx.y * kTileWidth + threadIdx.x), scale_layout.rows - 1);
    uint8_t* bytes = reinterpret_cast<uint8_t*>(tile_scales) + threadIdx.x * kTileBlocks;
#pragma unroll 1
    for (int i = 0; i < kTileBlocks; ++i)
      bytes[i] = weights_of(expert).scale_field(static_cast<int>(blockIdx.x) * kTileBlocks + i, column);
  }
};

}  // namespace kernels::wgmma
