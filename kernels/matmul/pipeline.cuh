// The product of activations and tiles, which all formats share.
//
// Codes become exact 16-bit integers q - z, and the tensor cores add x (q - z) in fp32 over the rows of one grid. Only
// then is the scale applied, in fp32. So no weight is ever rounded, and any scale works with either activation type.
#pragma once

#include "kernels/matmul/output.cuh"
#include "kernels/matmul/tiles.cuh"

namespace kernels {

constexpr int kFragmentRows = 8;  // Of activations.
constexpr int kRowChunks = kTileDepth * sizeof(half) / kChunkBytes;

// [m, k] 16-bit values, in the tiles' row order.
struct Activations {
  const uint16_t* data;
  int rows;
  int channels;
  int sequence;
  int64_t row_stride;
  int64_t batch_stride;

  [[nodiscard]] __device__ const uint16_t* row(int i) const {
    return data + i / sequence * batch_stride + i % sequence * row_stride;
  }
};

template <class T>
struct Product {
  TileLayout layout;
  const uint4* tiles;
  Activations x;
  ProductOutput<T> output;
  int slice_tiles;            // Each slice of K takes this many.
  Quad<float>* partial_sums;  // [slices, m, n / 4], or null if there is one slice.
};

// A block multiplies kRows rows of activations by a slice of a column of tiles.
template <int kRows>
struct BlockShape {
  // Few rows are bound by memory, and need more bytes in flight.
  static constexpr int kStages = kRows <= 16 ? 4 : 3;
  static constexpr int kActivationChunks = kRows * kRowChunks;

  __host__ __device__ static int stage_chunks(const TileLayout& layout) {
    return kActivationChunks + layout.largest_tile_chunks;
  }
  // Rows are 128 bytes apart, so without this all eight rows of a matrix would share their banks.
  __device__ static int swizzled(int row, int chunk) { return row * kRowChunks + (chunk ^ row % kRowChunks); }
};

// Walks along a column of tiles, from run to run.
struct TileCursor {
  const TileRun* run;
  int tile;

  __device__ TileCursor(const TileLayout& layout, int first) : run(layout.runs), tile(first) {
#pragma unroll
    for (int i = 1; i < TileLayout::kMaxRuns; ++i)
      run += i < layout.run_count && tile >= layout.runs[i].first_tile ? 1 : 0;
  }
  __device__ void advance() { run += ++tile == run->end_tile ? 1 : 0; }
};

template <int kRows>
class StageLoader {
 public:
  template <class T>
  __device__ StageLoader(const Product<T>& product, int first_row, int first_tile, int end_tile)
      : cursor_(product.layout, first_tile),
        end_tile_(end_tile),
        channels_(product.x.channels),
        source_(product.tiles + int64_t{blockIdx.x} * product.layout.column_chunks +
                cursor_.run->chunk_of(first_tile)) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = first_row + own_row(i);
      rows_[i] = product.x.row(min(row, product.x.rows - 1));
      has_row_[i] = row < product.x.rows;
    }
  }

  // Past the last tile it commits an empty group, so that every wait counts alike.
  __device__ void load_next(uint32_t stage) {
    if (cursor_.tile < end_tile_) {
      const int chunk = static_cast<int>(threadIdx.x) % kRowChunks;
      const int channel = cursor_.tile * kTileDepth + chunk * kChunkValues;
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        copy_chunk_async(stage + Shape::swizzled(own_row(i), chunk) * kChunkBytes,
                         rows_[i] + min(channel, channels_ - kChunkValues), has_row_[i] && channel < channels_);
      }
      const int chunks = cursor_.run->tile_chunks();
#pragma unroll 1
      for (auto i = static_cast<int>(threadIdx.x); i < chunks; i += kTileThreads)
        copy_chunk_async(stage + (Shape::kActivationChunks + i) * kChunkBytes, source_ + i);
      source_ += chunks;
      cursor_.advance();
    }
    commit_copies();
  }

 private:
  using Shape = BlockShape<kRows>;
  static constexpr int kChunkValues = kChunkBytes / sizeof(half);
  static constexpr int kOwnRows = Shape::kActivationChunks / kTileThreads;

  __device__ static int own_row(int i) { return (i * kTileThreads + static_cast<int>(threadIdx.x)) / kRowChunks; }

  TileCursor cursor_;
  int end_tile_;
  int channels_;
  const uint4* source_;
  const uint16_t* rows_[kOwnRows];
  bool has_row_[kOwnRows];
};

template <class T, class Kind, int kRows>
class WarpProduct {
 public:
  __device__ void multiply_tile(const uint4* stage, const TileRun& run) {
    const auto* tile = reinterpret_cast<const uint32_t*>(stage + BlockShape<kRows>::kActivationChunks);
    uint32_t pairs[kLanePairs];
    decode<2>(tile, run.bits, pairs);

    const auto* grids =
        reinterpret_cast<const Quad<uint32_t>*>(tile + run.code_bytes() / sizeof(uint32_t)) + threadIdx.x / 4;
    const int within_grid = run.grid_steps - 1;
    Quad<uint32_t> grid;
    Sums unscaled{};
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      if ((step & within_grid) == 0) {
        grid = *grids;
        grids += kTileWidth / kQuad;
      }
      multiply_step(shared_address(stage), step, &pairs[step * kFragments * kQuad], grid, unscaled);
      if (((step + 1) & within_grid) == 0) add_scaled(unscaled, grid);
    }
  }

  // Calls use(row, sums) for each row of the block that this lane has, with the sums of its four columns.
  template <class Use>
  __device__ void for_each_row(Use use) const {
#pragma unroll
    for (int i = 0; i < kRowFragments * 2; ++i) {
      const auto& [left, right] = sums_[i / 2];
      use(i / 2 * kFragmentRows + static_cast<int>(threadIdx.x) % 4 * 2 + i % 2,
          Quad<float>{left[i % 2], left[2 + i % 2], right[i % 2], right[2 + i % 2]});
    }
  }

 private:
  static constexpr int kRowFragments = kRows / kFragmentRows;
  using Sums = Quad<float>[kRowFragments][kFragments];

  // Tries each width that the kind has; the last needs no test.
  template <int kBits>
  __device__ static void decode(const uint32_t* tile, int bits, uint32_t (&pairs)[kLanePairs]) {
    constexpr unsigned kWidthsLeft = Kind::kWidthSet >> kBits;
    if constexpr (kWidthsLeft % 2 == 1) {
      if (kWidthsLeft == 1 || bits == kBits) return decode_pairs<T, kBits>(tile, pairs);
    }
    if constexpr (kWidthsLeft > 1) decode<kBits + 1>(tile, bits, pairs);
  }

  __device__ static void multiply_step(uint32_t activations, int step, const uint32_t* pairs,
                                       const Quad<uint32_t>& grid, Sums& sums) {
    Quad<uint32_t> weights[kFragments];
#pragma unroll
    for (int i = 0; i < kFragments * kQuad; ++i)
      weights[i / kQuad][i % kQuad] = Kind::template minus_zero<T>(pairs[i], grid[PairPlace(i, 0).column]);
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
#pragma unroll
    for (int first = 0; first < kRowFragments; first += 2) {
      const int row = (first + lane / 16) * kFragmentRows + lane % 8;
      const Quad<uint32_t> x =
          load_four_matrices(activations + BlockShape<kRows>::swizzled(row, 2 * step + lane / 8 % 2) * kChunkBytes);
#pragma unroll
      for (int i = 0; i < kFragments; ++i) {
        Format<T>::multiply(sums[first][i], weights[i], x[0], x[1]);
        Format<T>::multiply(sums[first + 1][i], weights[i], x[2], x[3]);
      }
    }
  }

  __device__ void add_scaled(Sums& unscaled, const Quad<uint32_t>& grid) {
#pragma unroll
    for (int i = 0; i < kFragments * kQuad; ++i) {
      const float scale = Kind::scale(grid[i / 2]);
#pragma unroll
      for (int row = 0; row < kRowFragments; ++row) {
        float& sum = sums_[row][i / kQuad][i % kQuad];
        sum = fmaf(unscaled[row][i / kQuad][i % kQuad], scale, sum);
        unscaled[row][i / kQuad][i % kQuad] = 0;
      }
    }
  }

  Sums sums_{};
};

// The grid is columns of tiles, by blocks of rows, by slices of K.
template <class T, class Kind, int kRows>
__global__ void __launch_bounds__(kTileThreads) multiply_tiles(const __grid_constant__ Product<T> product) {
  using Shape = BlockShape<kRows>;
  extern __shared__ uint4 stages[];
  const int stage_chunks = Shape::stage_chunks(product.layout);
  const int first_row = static_cast<int>(blockIdx.y) * kRows;
  const int first_tile = static_cast<int>(blockIdx.z) * product.slice_tiles;
  const int end_tile = min(first_tile + product.slice_tiles, product.layout.tiles);
  const int column = static_cast<int>(blockIdx.x * kTileWidth + threadIdx.x / 4 * kQuad);
  const bool warp_has_columns = column / kWarpColumns * kWarpColumns < product.layout.columns;

  StageLoader<kRows> loader(product, first_row, first_tile, end_tile);
#pragma unroll 1
  for (int stage = 0; stage < Shape::kStages - 1; ++stage)
    loader.load_next(shared_address(stages + stage * stage_chunks));

  WarpProduct<T, Kind, kRows> warp;
  int stage = 0;
  int spent_stage = Shape::kStages - 1;
#pragma unroll 1
  for (TileCursor cursor(product.layout, first_tile); cursor.tile < end_tile; cursor.advance()) {
    wait_for_copies<Shape::kStages - 2>();
    // Now everyone's copies of this tile have arrived, and nobody still reads the one before.
    __syncthreads();
    loader.load_next(shared_address(stages + spent_stage * stage_chunks));
    if (warp_has_columns) warp.multiply_tile(stages + stage * stage_chunks, *cursor.run);
    spent_stage = stage;
    stage = stage + 1 == Shape::kStages ? 0 : stage + 1;
  }

  if (column >= product.layout.columns) return;
  if (product.partial_sums != nullptr) {
    const int quads = (product.layout.columns + kQuad - 1) / kQuad;
    Quad<float>* slice =
        product.partial_sums + (int64_t{blockIdx.z} * product.x.rows + first_row) * quads + column / kQuad;
    warp.for_each_row([&](int row, const Quad<float>& sums) {
      if (first_row + row < product.x.rows) slice[int64_t{row} * quads] = sums;
    });
    return;
  }
  const Quad<float> bias = product.output.load_bias(column);
  warp.for_each_row([&](int row, const Quad<float>& sums) {
    if (first_row + row < product.x.rows)
      product.output.template store<Kind::kWholeQuads>(first_row + row, column, sums, bias);
  });
}

}  // namespace kernels
