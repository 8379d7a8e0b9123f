// The product of activations and tiles, which all formats share.
//
// Codes become exact 16-bit integers q - z, and the tensor cores add x (q - z) in fp32 over the rows of one grid. Only
// then is the scale applied, in fp32. So no weight is ever rounded, and any scale works with either activation type.
#pragma once

#include <bit>

#include "kernels/matmul/grids.cuh"
#include "kernels/matmul/output.cuh"

namespace kernels {

constexpr int kFragmentRows = 8;  // Of activations.
constexpr int kChunkValues = kChunkBytes / sizeof(half);
constexpr int kRowChunks = kTileDepth / kChunkValues;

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
  __device__ static int swizzled(int row, int chunk) { return row * kRowChunks + (chunk ^ (row % kRowChunks)); }
};

// The tiles [first, end) of one run, counted from its start.
struct Stretch {
  const TileRun& run;
  int first;
  int end;
};

// Says which tiles bring grids: all where groups are small, and otherwise the stretch's first and each group's first.
class GridSchedule {
 public:
  __device__ explicit GridSchedule(const Stretch& stretch)
      : period_(stretch.run.tiles_per_grid()), next_(stretch.first - stretch.first % period_) {}

  [[nodiscard]] __device__ int earlier_arrivals() const { return next_ / period_; }
  [[nodiscard]] __device__ bool is_due(int tile) const { return tile >= next_; }
  __device__ void advance() { next_ += period_; }

 private:
  int period_;
  int next_;
};

// A constant where the kind has one width.
template <class Kind>
__device__ int width_of(const TileRun& run) {
  return Kind::kNarrowest == Kind::kWidest ? Kind::kWidest : run.bits;
}

// A stage holds a tile's activations, its codes, and the grids that it brings.
template <class Kind, int kRows>
class StageLoader {
 public:
  template <class T>
  __device__ StageLoader(const Product<T>& product, int first_row, const Stretch& stretch)
      : tile_(stretch.first),
        end_(stretch.end),
        schedule_(stretch),
        code_chunks_(width_of<Kind>(stretch.run) * kChunksPerBit),
        grid_chunks_(stretch.run.tile_grid_chunks) {
    const uint4* column = product.tiles + int64_t{blockIdx.x} * product.layout.column_chunks + thread();
    codes_ = column + stretch.run.first_chunk + tile_ * code_chunks_;
    grids_ = column + stretch.run.first_grid_chunk() + schedule_.earlier_arrivals() * grid_chunks_;
    const int channel = stretch.run.first_tile * kTileDepth + thread() % kRowChunks * kChunkValues;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = first_row + own_row(i);
      x_[i] = product.x.row(min(row, product.x.rows - 1)) + channel + tile_ * kTileDepth;
    }
    rows_left_ = product.x.rows - first_row - own_row(0);
    x_end_ = rows_left_ > 0 ? (product.x.channels - channel + kTileDepth - 1) / kTileDepth : 0;
  }

  // Past the last tile it commits an empty group, so that every wait counts alike.
  __device__ void load_next(uint32_t stage) {
    if (tile_ < end_) {
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
        copy_chunk_async(stage + (Shape::swizzled(own_row(0), thread() % kRowChunks) + i * kTileThreads) * kChunkBytes,
                         x_[i], tile_ < x_end_ && (i == 0 || i * kRowsAtOnce < rows_left_));
        x_[i] += kTileDepth;
      }
      const uint32_t own_chunk = stage + (Shape::kActivationChunks + thread()) * kChunkBytes;
#pragma unroll
      for (int first = 0; first < Kind::kWidest * kChunksPerBit; first += kTileThreads) {
        if (first + kTileThreads > Kind::kNarrowest * kChunksPerBit && first + thread() >= code_chunks_) break;
        copy_chunk_async(own_chunk + first * kChunkBytes, codes_ + first);
      }
      codes_ += code_chunks_;
      if (schedule_.is_due(tile_)) {
        if (thread() < grid_chunks_) copy_chunk_async(own_chunk + code_chunks_ * kChunkBytes, grids_);
        grids_ += grid_chunks_;
        schedule_.advance();
      }
      ++tile_;
    }
    commit_copies();
  }

 private:
  using Shape = BlockShape<kRows>;
  static constexpr int kRowsAtOnce = kTileThreads / kRowChunks;
  static constexpr int kOwnRows = kRows / kRowsAtOnce;

  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ static int own_row(int i) { return i * kRowsAtOnce + static_cast<int>(threadIdx.x / kRowChunks); }

  int tile_;
  int end_;
  GridSchedule schedule_;
  int code_chunks_;
  int grid_chunks_;
  const uint4* codes_;
  const uint4* grids_;
  const uint16_t* x_[kOwnRows];
  int x_end_;      // From this tile on, the thread's chunks lie outside x.
  int rows_left_;  // From its first.
};

template <int kRows>
using FragmentSums = Quad<float>[kRows / kFragmentRows][kFragments];

// Makes `after` the sums `before` plus one step's products.
template <class T, int kRows>
__device__ void multiply_fragments(uint32_t activations, int step, const Quad<uint32_t> (&weights)[kFragments],
                                   const FragmentSums<kRows>& before, FragmentSums<kRows>& after) {
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
#pragma unroll
  for (int first = 0; first < kRows / kFragmentRows; first += 2) {
    const int own_chunk = BlockShape<kRows>::swizzled(lane / 16 * kFragmentRows + lane % 8, 2 * step + lane / 8 % 2);
    const Quad<uint32_t> x =
        load_four_matrices(activations + (own_chunk + first * kFragmentRows * kRowChunks) * kChunkBytes);
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      after[first][i] = Format<T>::multiply(before[first][i], weights[i], x[0], x[1]);
      after[first + 1][i] = Format<T>::multiply(before[first + 1][i], weights[i], x[2], x[3]);
    }
  }
}

// Calls use(row, sums) for each row of the block that this lane has, with the sums of its four columns.
template <int kRows, class Use>
__device__ void for_each_lane_row(const FragmentSums<kRows>& sums, Use use) {
#pragma unroll
  for (int i = 0; i < kRows / kFragmentRows * 2; ++i) {
    const auto& [left, right] = sums[i / 2];
    use(i / 2 * kFragmentRows + static_cast<int>(threadIdx.x) % 4 * 2 + i % 2,
        Quad<float>{left[i % 2], left[2 + i % 2], right[i % 2], right[2 + i % 2]});
  }
}

template <unsigned kWidthSet>
constexpr int kFirstWidth = (kWidthSet & (1U << 4)) != 0 ? 4 : std::countr_zero(kWidthSet);

template <class T, class Kind, int kRows>
class WarpProduct {
 public:
  using GridReader = typename Kind::template Reader<T>;

  __device__ void multiply_tile(uint32_t stage, int tile, const TileRun& run, const GridReader& read_grid,
                                GridSchedule& schedule) {
    const uint32_t codes = stage + BlockShape<kRows>::kActivationChunks * kChunkBytes;
    uint32_t pairs[kLanePairs];
    decode<Kind::kWidthSet>(codes, run.bits, pairs);
    const auto take_step = [&](int step, bool starts_grid) {
      if (starts_grid) {
        add_scaled();
        const int index = step >> ((run.grid_steps - 1) & 1);
        grid_ = read_grid(codes + (width_of<Kind>(run) * kChunksPerBit + index * run.grid_chunks) * kChunkBytes);
        if constexpr (kDuplicatesSteps) {
          return multiply_step(stage, step, pairs, {});
        } else {
#pragma unroll
          for (int i = 0; i < kRowFragments * kFragments; ++i) unscaled_[i / kFragments][i % kFragments] = {};
        }
      }
      multiply_step(stage, step, pairs, unscaled_);
    };
    const bool due = schedule.is_due(tile);
    if (due) schedule.advance();
    take_step(0, due);
    if (kDuplicatesSteps && run.grid_steps >= kTileSteps) [[likely]] {
#pragma unroll
      for (int step = 1; step < kTileSteps; ++step) take_step(step, false);
      return;
    }
#pragma unroll
    for (int step = 1; step < kTileSteps; ++step)
      take_step(step, run.grid_steps == 1 || (step % 2 == 0 && (kDuplicatesSteps || run.grid_steps == 2)));
  }

  // Ends the present grid.
  __device__ void add_scaled() {
#pragma unroll
    for (int i = 0; i < kFragments * kQuad; ++i) {
#pragma unroll
      for (int row = 0; row < kRowFragments; ++row) {
        float& sum = sums_[row][i / kQuad][i % kQuad];
        sum = fmaf(unscaled_[row][i / kQuad][i % kQuad], grid_.scales[i / 2], sum);
      }
    }
  }

  template <class Use>
  __device__ void for_each_row(Use use) const {
    for_each_lane_row<kRows>(sums_, use);
  }

 private:
  // Copies of a step save clearing the sums, and branches where grids last for whole tiles. With many rows they would
  // save little, and cost registers.
  static constexpr bool kDuplicatesSteps = kRows <= 16;
  static constexpr int kRowFragments = kRows / kFragmentRows;
  using Sums = FragmentSums<kRows>;

  // Tries 4 bits first, as most layers have them. The last width needs no test.
  template <unsigned kWidthsLeft>
  __device__ static void decode(uint32_t tile, int bits, uint32_t (&pairs)[kLanePairs]) {
    constexpr int kBits = kFirstWidth<kWidthsLeft>;
    constexpr unsigned kOthers = kWidthsLeft & ~(1U << kBits);
    if (kOthers == 0 || __builtin_expect(bits == kBits, kBits == 4)) return decode_pairs<T, kBits>(tile, pairs);
    if constexpr (kOthers != 0) decode<kOthers>(tile, bits, pairs);
  }

  // Makes the unscaled sums `before` plus this step's products.
  __device__ void multiply_step(uint32_t activations, int step, const uint32_t* tile_pairs, const Sums& before) {
    const uint32_t* pairs = tile_pairs + step * kFragments * kQuad;
    Quad<uint32_t> weights[kFragments];
#pragma unroll
    for (int i = 0; i < kFragments * kQuad; ++i)
      weights[i / kQuad][i % kQuad] =
          Kind::kHasZeros ? Format<T>::subtract(pairs[i], grid_.zeros[PairPlace(i, 0).column]) : pairs[i];
    multiply_fragments<T, kRows>(activations, step, weights, before, unscaled_);
  }

  Sums sums_{};
  Sums unscaled_{};  // Under the present grid.
  LaneGrid grid_{};
};

template <class T, class Kind, int kRows>
__device__ void multiply_stretch(const Product<T>& product, const Stretch& stretch, WarpProduct<T, Kind, kRows>& warp) {
  using Shape = BlockShape<kRows>;
  extern __shared__ uint4 stages[];
  const uint32_t stage_bytes = Shape::stage_chunks(product.layout) * kChunkBytes;
  StageLoader<Kind, kRows> loader(product, static_cast<int>(blockIdx.y) * kRows, stretch);
  const uint32_t first_stage = shared_address(stages);
  uint32_t spent_stage = first_stage;
#pragma unroll 1
  for (int i = 1; i < Shape::kStages; ++i, spent_stage += stage_bytes) loader.load_next(spent_stage);

  const TileRun run = stretch.run;
  const typename Kind::template Reader<T> read_grid(run, static_cast<int>(threadIdx.x) / 4);
  GridSchedule schedule(stretch);
  const bool has_columns =
      blockIdx.x * kTileWidth + threadIdx.x / kWarpSize * kWarpColumns < static_cast<unsigned>(product.layout.columns);
  const uint32_t last_stage = spent_stage;
  uint32_t stage = first_stage;
#pragma unroll 1
  for (int tile = stretch.first; tile < stretch.end; ++tile) {
    wait_for_copies<Shape::kStages - 2>();
    // Now everyone's copies of this tile have arrived, and nobody still reads the one before.
    __syncthreads();
    loader.load_next(spent_stage);
    if (has_columns) warp.multiply_tile(stage, tile, run, read_grid, schedule);
    spent_stage = stage;
    stage = stage == last_stage ? first_stage : stage + stage_bytes;
  }
}

// The grid is columns of tiles, by blocks of rows, by slices of K.
template <class T, class Kind, int kRows>
__global__ void __launch_bounds__(kTileThreads) multiply_tiles(const __grid_constant__ Product<T> product) {
  const int first_row = static_cast<int>(blockIdx.y) * kRows;
  const int first_tile = static_cast<int>(blockIdx.z) * product.slice_tiles;
  WarpProduct<T, Kind, kRows> warp;
#pragma unroll 1
  for (int i = 0; i < (Kind::kOneRun ? 1 : product.layout.run_count); ++i) {
    const TileRun& run = product.layout.runs[i];
    const Stretch stretch{run, max(first_tile - run.first_tile, 0),
                          min(first_tile + product.slice_tiles - run.first_tile, run.tiles())};
    if (!Kind::kOneRun && stretch.first >= stretch.end) continue;
    multiply_stretch(product, stretch, warp);
    // The next run starts again at the first stage.
    if constexpr (!Kind::kOneRun) __syncthreads();
  }
  warp.add_scaled();

  const int column = static_cast<int>(blockIdx.x * kTileWidth + threadIdx.x / 4 * kQuad);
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
