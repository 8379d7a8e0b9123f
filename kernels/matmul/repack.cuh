// `prepare`: from any format to tiles. A format's decoder has a Kind (see scales.cuh) and, for a stored row of W [k,
// n],
//   code(row, column), scale_and_zero(row, column), and channel(row), the input channel that it multiplies.
#pragma once

#include "kernels/matmul/layer.cuh"
#include "kernels/matmul/output.cuh"

namespace kernels {

constexpr int kNoRow = -1;

// For stored rows that are already in group order.
static __global__ void place_sorted_rows(TileRun run, int* __restrict__ sources) {
  const auto row = static_cast<int>(flat_thread());
  if (row >= run.rows) return;
  const int padded_group = (run.group_size + kStepRows - 1) / kStepRows * kStepRows;
  sources[run.first_tile * kTileDepth + row / run.group_size * padded_group + row % run.group_size] =
      run.first_row + row;
}

// Packs a thread's codes into the words of a tile. pair_at(pair) gives two of them, 16 bits apart.
template <class Kind, class PairAt>
__device__ void store_lane_pairs(uint32_t* words, int thread, int bits, PairAt pair_at) {
  constexpr bool kHasHighPlanes = (Kind::kWidthSet & ~Widths<2, 4, 8, 16>::kWidthSet) != 0;
  const Planes planes(bits);
  uint32_t low = 0;
  uint32_t high = 0;
#pragma unroll 1
  for (int pair = 0; pair < kLanePairs; ++pair) {
    const uint32_t codes = pair_at(pair);
    low |= (codes & Planes::pair_mask(planes.low)) << (pair * planes.low % 16);
    high |= ((codes >> planes.low) & Planes::pair_mask(planes.high)) << (pair * planes.high % 16);
    if ((pair + 1) * planes.low % 16 == 0) {
      words[word_position(pair * planes.low / 16, thread, bits)] = low;
      low = 0;
    }
    if (kHasHighPlanes && planes.high != 0 && (pair + 1) * planes.high % 16 == 0) {
      words[word_position(Planes::words(planes.low) + pair * planes.high / 16, thread, bits)] = high;
      high = 0;
    }
  }
}

// For a lane whose columns lie past the layer's last.
__device__ inline void clear_lane_words(uint32_t* words, int thread, int bits) {
#pragma unroll 1
  for (int word = 0; word < Planes::words(bits); ++word) words[word_position(word, thread, bits)] = 0;
}

// A thread writes what one lane will read of one tile. The grid is [the run's tiles, n / 128].
//   sources   [padded rows]: the stored row of each, or kNoRow
template <class Decoder>
__device__ void repack_own_tile(const Decoder& decoder, const TileRun& run, int column_chunks, int columns, bool gated,
                                const int* __restrict__ sources, const PreparedLayer& layer) {
  const auto thread = static_cast<int>(threadIdx.x);
  const int tile = run.first_tile + static_cast<int>(blockIdx.x);
  const int* tile_sources = sources + tile * kTileDepth;
  auto* words = reinterpret_cast<uint32_t*>(layer.tiles + int64_t{blockIdx.y} * column_chunks + run.first_chunk +
                                            blockIdx.x * run.tile_chunks());

  const int first_column = static_cast<int>(blockIdx.y) * kTileWidth;

  const auto pair_at = [&](int pair) {
    const PairPlace place(pair, thread % kWarpSize);
    const int column = first_column + thread / 4 * kQuad + place.column;
    uint32_t codes = 0;
#pragma unroll 1
    for (int i = 0; i < 2 && column < columns; ++i) {
      const int source = tile_sources[place.row + i];
      if (source != kNoRow) codes |= decoder.code(source, stored_column(column, columns, gated)) << (16 * i);
    }
    return codes;
  };
  if (first_column + thread / 4 * kQuad < columns) {
    store_lane_pairs<typename Decoder::Kind>(words, thread, run.bits, pair_at);
  } else {
    clear_lane_words(words, thread, run.bits);
  }

  if (blockIdx.y == 0 && thread < kTileDepth) {
    const int source = tile_sources[thread];
    layer.channels[tile * kTileDepth + thread] = source == kNoRow ? kNoRow : decoder.channel(source);
  }
}

template <class Decoder>
__global__ void __launch_bounds__(kTileThreads)
    repack_tile(Decoder decoder, TileRun run, int column_chunks, int columns, bool gated,
                const int* __restrict__ sources, PreparedLayer layer) {
  repack_own_tile(decoder, run, column_chunks, columns, gated, sources, layer);
}

// A thread writes eight columns of one scale row. Padding ends a group, so the first of the rows that share it is
// padding only if all are.
template <class Decoder>
__device__ void repack_scale_octet(int scale_row, int octet, const Decoder& decoder, const TileRun& run,
                                   int column_chunks, int columns, bool gated, const int* __restrict__ sources,
                                   const PreparedLayer& layer) {
  constexpr int kOctets = kTileWidth / kScaleOctet;
  const int source = sources[run.first_tile * kTileDepth + scale_row * run.scale_row_steps * kStepRows];
  OctetScales scales;
#pragma unroll 1
  for (int i = 0; i < kScaleOctet && source != kNoRow && octet * kScaleOctet + i < columns; ++i)
    scales[i] = decoder.scale_and_zero(source, stored_column(octet * kScaleOctet + i, columns, gated));
  uint4* stored = layer.tiles + int64_t{octet / kOctets} * column_chunks + run.first_scale_chunk() +
                  scale_row * run.scale_row_chunks;
  Decoder::Kind::write(reinterpret_cast<uint32_t*>(stored), octet % kOctets, run.zeros, scales);
}

template <class Decoder>
__global__ void repack_scales(Cells cells, Decoder decoder, TileRun run, int column_chunks, int columns, bool gated,
                              const int* __restrict__ sources, PreparedLayer layer) {
  if (!cells.has_this_thread()) return;
  repack_scale_octet(static_cast<int>(Cells::row()), static_cast<int>(Cells::column()), decoder, run, column_chunks,
                     columns, gated, sources, layer);
}

// The stored row of each padded row. It starts as all padding.
inline int* take_sources(Workspace& workspace, const TileLayout& layout) {
  return workspace.take<int>(1, layout.padded_rows()).data;
}

inline void clear_sources(const qc::Call& call, const TileLayout& layout, int* sources) {
  check(cudaMemsetAsync(sources, kNoRow, layout.padded_rows() * sizeof(int), stream_of(call)));
}

inline void place_sorted(const qc::Call& call, const TileLayout& layout, int* sources) {
  clear_sources(call, layout, sources);
  for (int i = 0; i < layout.run_count; ++i)
    launch_flat(call, place_sorted_rows, layout.runs[i].rows, layout.runs[i], sources);
}

template <class Decoder>
void repack_run(const qc::Call& call, const TileLayout& layout, const TileRun& run, const Decoder& decoder,
                const int* sources) {
  const PreparedLayer layer(call, layout);
  const bool gated = call.integer("swiglu") != 0;
  launch(call, repack_tile<Decoder>, grid_of(run.tiles(), layout.tile_columns()), kTileThreads, decoder, run,
         layout.column_chunks, layout.columns, gated, sources, layer);
  launch_cells(call, repack_scales<Decoder>, {run.scale_rows(), layout.tile_columns() * kTileWidth / kScaleOctet},
               decoder, run, layout.column_chunks, layout.columns, gated, sources, layer);
}

// The base of a format that needs no other scratch memory.
struct SortedLayer {
  SortedLayer(const qc::Call& /*call*/, const TileLayout& layout, Workspace& workspace)
      : sources(take_sources(workspace, layout)) {}

  int* sources;
};

// For a layer of one run whose stored rows are in group order.
template <class Decoder>
void repack_sorted(const qc::Call& call, const TileLayout& layout, const Decoder& decoder, int* sources) {
  place_sorted(call, layout, sources);
  repack_run(call, layout, layout.runs[0], decoder, sources);
}

}  // namespace kernels
