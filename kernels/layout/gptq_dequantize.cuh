// Expanding GPTQ's checkpoint tensors. A thread block takes some rows of one column of tiles, and first decodes the
// scales and zero points of their groups into shared memory.
//
// What becomes of the codes is up to an Output, which has:
//
//   store(row, column, group, scaling, biased_codes)     for a lane's columns of a row
//   destination(row)                                     optional: the row that a stored row goes to
#pragma once

#include <algorithm>

#include "kernels/layout/staging.cuh"
#include "kernels/layout/stream_tile.cuh"
#include "kernels/layout/zero_points.cuh"

namespace kernels {

// A group as a warp fetches it. The tile's zero points are at most 32 words, and each lane has one.
template <int kLaneColumns>
struct StoredGroup {
  uint32_t zero_word;
  Halves<kLaneColumns> scales;  // Of the lane's columns.
};

struct GptqTensors {
  View<const uint32_t> qweight;  // [k * bits / 32, n]
  View<const uint32_t> qzeros;   // [groups, n * bits / 32]
  View<const half> scales;       // [groups, n]
  const int* g_idx = nullptr;    // [k]; null if each group's rows are consecutive.
  int rows;
  int group_size;
  ZeroDecoder decoder;

  GptqTensors(const qc::Call& call, int64_t bits)
      : qweight(view<const uint32_t>(call, "qweight")),
        qzeros(view<const uint32_t>(call, "qzeros")),
        scales(view<const half>(call, "scales")),
        rows(static_cast<int>(call.integer("k"))),
        group_size(call.integer("group_size") < 0 ? rows : static_cast<int>(call.integer("group_size"))),
        decoder(zero_reader(call), static_cast<int>(bits)) {}

  [[nodiscard]] __device__ int group_of(int row) const { return g_idx == nullptr ? row / group_size : g_idx[row]; }

  template <int kLaneColumns>
  [[nodiscard]] __host__ __device__ int tile_zero_words() const {
    return StreamTile<kLaneColumns>::kColumns * decoder.bits / kWordBits;
  }

  template <int kLaneColumns>
  [[nodiscard]] __device__ StoredGroup<kLaneColumns> fetch_group(int group) const {
    const auto lane = static_cast<int>(threadIdx.x);
    const int tile_words = tile_zero_words<kLaneColumns>();
    const int64_t word = int64_t{blockIdx.x} * tile_words + lane;
    const int64_t column = StreamTile<kLaneColumns>::lane_column(scales.columns);
    return {lane < tile_words && word < qzeros.columns ? qzeros(group, word) : 0,
            load_halves<kLaneColumns>(scales, group, column)};
  }

  // Of this lane's columns. The whole warp calls it.
  template <int kLaneColumns>
  [[nodiscard]] __device__ Scaling<kLaneColumns> decode(const StoredGroup<kLaneColumns>& group) const {
    const auto word_of_tile = [&](int64_t i) { return __shfl_sync(kAllLanes, group.zero_word, static_cast<int>(i)); };
    const int column = static_cast<int>(threadIdx.x) * kLaneColumns;
    return {decoder.biased_zeros<kLaneColumns>(column, word_of_tile), group.scales};
  }
};

// With a tile for each warp of a standard block.
constexpr int kUsualGptqBlockRows = kBlockRows * QuadTile::kRows;

// The block's warps take turns with the tiles of its rows.
template <int kLaneColumns, class Output, class ScalingOf>
__device__ void expand_rows(const GptqTensors& layer, int first_row, int end_row, Output output, ScalingOf scaling_of) {
  using Tile = StreamTile<kLaneColumns>;
  constexpr bool kMovesRows = requires { output.destination(0); };
  const int rows_at_once = static_cast<int>(blockDim.y) * Tile::kRows;
  for (int top = first_row + static_cast<int>(threadIdx.y) * Tile::kRows; top < end_row; top += rows_at_once) {
    const Tile tile(layer.qweight, layer.decoder.bits, layer.rows, top);
    const int own_group = layer.group_of(tile.lane_row());
    int own_destination = 0;
    if constexpr (kMovesRows) own_destination = output.destination(tile.lane_row());
    tile.for_each_row([&](int row, const Halves<kLaneColumns>& biased_codes) {
      const int group = tile.of_row(row, own_group);
      const int destination = kMovesRows ? tile.of_row(row, own_destination) : row;
      const Scaling<kLaneColumns> scaling = scaling_of(group);
      if (tile.has_columns()) output.store(destination, tile.column(), group, scaling, biased_codes);
    });
  }
}

template <int kLaneColumns, class Output>
__global__ void __launch_bounds__(kLargestBlockThreads)
    expand_staged_groups(GptqTensors layer, int block_rows, Output output) {
  const int first_row = static_cast<int>(blockIdx.y) * block_rows;
  const int end_row = min(layer.rows, first_row + block_rows);
  const bool has_act_order = layer.g_idx != nullptr;
  const int first_group = has_act_order ? 0 : layer.group_of(first_row);
  const int end_group = has_act_order ? static_cast<int>(layer.scales.rows) : layer.group_of(end_row - 1) + 1;

  // For each group, the Scaling of each lane. As integers it is a single access.
  extern __shared__ uint4 staged_groups[];
  using Bits = Vector<uint32_t, kLaneColumns>;
  const View<Bits> staged{reinterpret_cast<Bits*>(staged_groups), end_group - first_group, kWarpSize};
  for (int i = static_cast<int>(threadIdx.y); i < staged.rows; i += static_cast<int>(blockDim.y))
    staged(i, threadIdx.x) = same_bits<Bits>(layer.decode(layer.fetch_group<kLaneColumns>(first_group + i)));
  __syncthreads();
  expand_rows<kLaneColumns>(layer, first_row, end_row, output, [&](int group) {
    return same_bits<Scaling<kLaneColumns>>(staged(group - first_group, threadIdx.x));
  });
}

constexpr int kNarrowLaneColumns = 2;

// For activation order with more groups than fit shared memory when they are decoded. It keeps the first `kept_groups`
// as they are stored, and a row of any other fetches its own.
template <class Output>
__global__ void __launch_bounds__(kLargestBlockThreads)
    expand_many_groups(GptqTensors layer, int kept_groups, Output output) {
  using Group = StoredGroup<kNarrowLaneColumns>;
  const auto lane = static_cast<int>(threadIdx.x);
  const int zero_words = layer.tile_zero_words<kNarrowLaneColumns>();

  // For each group, the two scales of each lane, and then the zero points.
  extern __shared__ uint4 stored_groups[];
  const View<uint32_t> kept{reinterpret_cast<uint32_t*>(stored_groups), kept_groups, kWarpSize + zero_words};
  for (int i = static_cast<int>(threadIdx.y); i < kept_groups; i += static_cast<int>(blockDim.y)) {
    const Group group = layer.fetch_group<kNarrowLaneColumns>(i);
    kept(i, lane) = same_bits<uint32_t>(group.scales);
    if (lane < zero_words) kept(i, kWarpSize + lane) = group.zero_word;
  }
  __syncthreads();

  const auto kept_group = [&](int i) -> Group {
    return {kept(i, kWarpSize + min(lane, zero_words - 1)), same_bits<Halves<kNarrowLaneColumns>>(kept(i, lane))};
  };
  expand_rows<kNarrowLaneColumns>(layer, 0, layer.rows, output, [&](int i) {
    return layer.decode(i < kept_groups ? kept_group(i) : layer.fetch_group<kNarrowLaneColumns>(i));
  });
}

template <int kLaneColumns>
int64_t staged_bytes(int64_t groups) {
  return groups * kWarpSize * int64_t{sizeof(Scaling<kLaneColumns>)};
}

template <int kLaneColumns>
dim3 gptq_grid(const GptqTensors& layer, int block_rows) {
  return grid_of(ceil_div(layer.scales.columns, StreamTile<kLaneColumns>::kColumns), ceil_div(layer.rows, block_rows));
}

template <class Output>
void expand_consecutive_groups(const qc::Call& call, const GptqTensors& layer, Output output) {
  // Only groups of a single row make a block shorter, on the cards with the least shared memory.
  const auto bytes = [&](int rows) { return staged_bytes<kQuad>(ceil_div(rows, layer.group_size) + 1); };
  int block_rows = kUsualGptqBlockRows;
  while (bytes(block_rows) > most_shared_bytes()) block_rows /= 2;
  launch_staged(call, expand_staged_groups<kQuad, Output>, gptq_grid<kQuad>(layer, block_rows), standard_block(),
                bytes(block_rows), layer, block_rows, output);
}

template <class Output>
void launch_many_groups(const qc::Call& call, const GptqTensors& layer, Output output) {
  const int64_t group_bytes = (kWarpSize + layer.tile_zero_words<kNarrowLaneColumns>()) * int64_t{sizeof(uint32_t)};
  const auto kept_groups = static_cast<int>(std::min(layer.scales.rows, most_shared_bytes() / group_bytes));
  launch_staged(call, expand_many_groups<Output>, gptq_grid<kNarrowLaneColumns>(layer, layer.rows), largest_block(),
                kept_groups * group_bytes, layer, kept_groups, output);
}

template <int kLaneColumns, class Output>
void expand_scattered_groups(const qc::Call& call, const GptqTensors& layer, Output output) {
  const int64_t bytes = staged_bytes<kLaneColumns>(layer.scales.rows);
  if (bytes > most_shared_bytes()) return launch_many_groups(call, layer, output);
  // Each block reads all groups. Those below the first may add this share to what is read of a column.
  constexpr int64_t kMostExtraPercent = 4;
  const int64_t group_bits = layer.scales.rows * (kHalfBits + layer.decoder.bits);
  const int64_t column_bits = int64_t{layer.rows} * layer.decoder.bits + group_bits;
  const int64_t blocks_down = 1 + column_bits * kMostExtraPercent / 100 / group_bits;
  const int tiles = std::max(kBlockRows, static_cast<int>(ceil_div(layer.rows / QuadTile::kRows, blocks_down)));
  const int block_rows = tiles * QuadTile::kRows;
  const dim3 block(kWarpSize, std::min(tiles, kLargestBlockThreads / kWarpSize));
  launch_staged(call, expand_staged_groups<kLaneColumns, Output>, gptq_grid<kLaneColumns>(layer, block_rows), block,
                bytes, layer, block_rows, output);
}

template <class Output>
void expand_gptq_checkpoint(const qc::Call& call, Output output) {
  GptqTensors layer(call, call.integer("bits"));
  if (call.integer("act_order") == 0) return expand_consecutive_groups(call, layer, output);
  layer.g_idx = call.data<const int>("g_idx");
  // Under activation order blocks are tall. Narrow tiles make more of them, and leave room for more groups. But each
  // block reads g_idx, which at 2 bits would be a quarter of a narrow tile's codes.
  if (layer.decoder.bits == 2) return expand_scattered_groups<kQuad>(call, layer, output);
  expand_scattered_groups<kNarrowLaneColumns>(call, layer, output);
}

// The Output for fp16 weights whose rows keep their order.
struct HalfWeights {
  View<half> weight;  // [k, n]

  template <int kCount>
  __device__ void store(int row, int64_t column, int /*group*/, const Scaling<kCount>& scaling,
                        const Halves<kCount>& biased_codes) const {
    store_halves(weight, row, column, scaling.decode(biased_codes));
  }
};

}  // namespace kernels
