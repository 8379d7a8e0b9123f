// y [m, n] = x [m, k] W [k, n]: the product of activations and tiles (tiles.cuh), which all formats share.
//
// The split of the work. A block of four warps takes one column of tiles, 16 or 64 rows of x, and one split-K slice:
//
//                                    W     blockIdx.x ->
//                                        +-----+-----+-----+
//                           blockIdx.z 0 |     |     |     |    a slice is several tiles of 64 x 128
//                                        +-----+-----+-----+
//                                      1 |     |#####|     |
//                  x    slice 0  slice 1 +-----+-----+-----+
//                     +--------+--------+-----+-----+-----+
//        blockIdx.y 0 |        |########|     |#####|     | y
//                     +--------+--------+-----+-----+-----+
//                   1 |        |        |     |     |     |
//                     +--------+--------+-----+-----+-----+
//
// The warps share the block's x and take 32 columns each, so they never add up each other's sums. With several slices,
// blocks write fp32 partial sums, and a second launch adds them (slices.cuh).
//
// The copy pipeline. Global memory answers after hundreds of cycles, far longer than a tile takes to multiply. So
// cp.async fills a ring of stages in shared memory ahead of the warps, without holding a register. While tile t is
// multiplied, four stages hold:
//
//   +----------------+----------------+----------------+----------------+
//   | t: arrived,    | t + 1:         | t + 2:         | t + 3: copied  |
//   | being read     | in flight      | in flight      | over t - 1     |
//   +----------------+----------------+----------------+----------------+
//
//   one stage:  | x: 16 or 64 rows of 128 bytes | the tile's codes | the scale rows that start in it |
//
// One barrier for each tile is enough: it says both that tile t has arrived and that t - 1 may be overwritten.
//
// The arithmetic. Codes become exact 16-bit integers q - z, and the tensor cores add x (q - z) in fp32 over the rows
// that share a scale. Only then is the scale applied, in fp32. So no weight is ever rounded, and any scale works with
// either activation type. Where codes index a table, its values take the place of q - z, and only they are rounded.
#pragma once

#include <bit>

#include "kernels/common/overlap.cuh"
#include "kernels/matmul/output.cuh"
#include "kernels/matmul/scales.cuh"

namespace kernels {

constexpr int kFragmentRows = 8;  // The rows of x in one mma.
constexpr int kChunkValues = kChunkBytes / sizeof(half);
constexpr int kRowChunks = kTileDepth / kChunkValues;  // What one row of x has in a stage.

// x as [m, k] 16-bit values, with its channels in the order of the tiles' rows. Strides are in elements.
struct Activations {
  const uint16_t* data;  // [m / sequence, sequence, k]
  int rows;              // m
  int channels;          // k
  int sequence;          // The rows in each entry of the batch.
  int64_t row_stride;
  int64_t batch_stride;

  [[nodiscard]] __device__ const uint16_t* row(int i) const {
    return data + i / sequence * batch_stride + i % sequence * row_stride;
  }
};

template <class T>
struct Product {
  TileLayout layout;
  const uint4* tiles;         // [layout.tile_columns(), layout.column_chunks]
  Activations x;              // [m, k]
  ProductOutput<T> output;    // y [m, n] and the bias [n]
  int slice_tiles;            // The depth of a split-K slice, in tiles.
  Quad<float>* partial_sums;  // [slices, m, n / 4], or null if there is one slice.

  // The row of x at which this block starts.
  __device__ static int first_row(int block_rows) { return static_cast<int>(blockIdx.y) * block_rows; }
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
  // Where a chunk of x lies in its stage. ldmatrix reads the same chunk of eight rows at once. Rows are 128 bytes
  // apart, the width of all 32 banks, so those would conflict eightfold. The XOR puts each in other banks:
  //
  //   row 0:  0 1 2 3 4 5 6 7
  //   row 1:  1 0 3 2 5 4 7 6
  //   row 2:  2 3 0 1 6 7 4 5  ...
  __device__ static int swizzled(int row, int chunk) { return row * kRowChunks + (chunk ^ (row % kRowChunks)); }
};

// The part of a block's split-K slice that lies in one run: the tiles [first, end), counted from the run's start.
struct RunSlice {
  const TileRun& run;
  int first;
  int end;
};

// Says which tiles are loaded with scale rows: all where groups are small, and otherwise the slice's first and each
// group's first. The loader and the warps each keep one, since the loader runs ahead.
class ScaleSchedule {
 public:
  __device__ explicit ScaleSchedule(const RunSlice& slice)
      : period_(slice.run.tiles_per_scale_row()), next_(slice.first - slice.first % period_) {}

  [[nodiscard]] __device__ int earlier_arrivals() const { return next_ / period_; }
  [[nodiscard]] __device__ bool is_due(int tile) const { return tile >= next_; }
  __device__ void advance() { next_ += period_; }

 private:
  int period_;  // Tiles from one load of scale rows to the next.
  int next_;    // The first tile that the next load is for.
};

// A constant where the kind has one width.
template <class Kind>
__device__ int width_of(const TileRun& run) {
  return Kind::kNarrowest == Kind::kWidest ? Kind::kWidest : run.bits;
}

// One thread's share of the copies into the stages. Adjacent threads copy adjacent chunks, so that a warp reads whole
// cache lines. Addresses are computed once and then advanced, which keeps multiplications out of the main loop.
template <class Kind, int kRows>
class StageLoader {
 public:
  template <class Operands>
  __device__ StageLoader(const Operands& product, int first_row, const RunSlice& slice)
      : tile_(slice.first),
        end_(slice.end),
        schedule_(slice),
        code_chunks_(width_of<Kind>(slice.run) * kChunksPerBit),
        scale_chunks_(slice.run.tile_scale_chunks) {
    const uint4* column = product.tiles + int64_t{blockIdx.x} * product.layout.column_chunks + thread();
    codes_ = column + slice.run.first_chunk + tile_ * code_chunks_;
    scale_rows_ = column + slice.run.first_scale_chunk() + schedule_.earlier_arrivals() * scale_chunks_;
    const int channel = slice.run.first_tile * kTileDepth + thread() % kRowChunks * kChunkValues;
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
        // Chunks outside x are filled with zeros, so the multiplication needs no bounds.
        const int chunk = Shape::swizzled(own_row(0), thread() % kRowChunks) + i * kTileThreads;
        const uint32_t target = stage + chunk * kChunkBytes;
        const bool is_inside_x = tile_ < x_end_ && (i == 0 || i * kRowsAtOnce < rows_left_);
        copy_chunk_async(target, x_[i], is_inside_x);
        x_[i] += kTileDepth;
      }
      const uint32_t own_chunk = stage + (Shape::kActivationChunks + thread()) * kChunkBytes;
#pragma unroll
      for (int first = 0; first < Kind::kWidest * kChunksPerBit; first += kTileThreads) {
        // Known at compile time, so the passes that even the narrowest codes fill have no test.
        const bool may_pass_end = first + kTileThreads > Kind::kNarrowest * kChunksPerBit;
        if (may_pass_end && first + thread() >= code_chunks_) break;
        copy_chunk_async(own_chunk + first * kChunkBytes, codes_ + first);
      }
      codes_ += code_chunks_;
      if (schedule_.is_due(tile_)) {
        if (thread() < scale_chunks_) copy_chunk_async(own_chunk + code_chunks_ * kChunkBytes, scale_rows_);
        scale_rows_ += scale_chunks_;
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
  ScaleSchedule schedule_;
  int code_chunks_;
  int scale_chunks_;
  const uint4* codes_;
  const uint4* scale_rows_;
  const uint16_t* x_[kOwnRows];
  int x_end_;      // From this tile on, the thread's chunks lie outside x.
  int rows_left_;  // The rows of x from this thread's first one to the end.
};

// A lane's accumulators: [8 rows of x][fragment][2 columns by 2 rows].
template <int kRows>
using FragmentSums = Quad<float>[kRows / kFragmentRows][kFragments];

// Makes `after` the sums `before` plus one step's products.
//   activations   the shared address of a stage's x, [kRows, 64]
//   weights       this lane's part of the warp's [16, 32] weights, as pairs of T
template <class T, int kRows>
__device__ void multiply_fragments(uint32_t activations, int step, const Quad<uint32_t> (&weights)[kFragments],
                                   const FragmentSums<kRows>& before, FragmentSums<kRows>& after) {
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
#pragma unroll
  for (int first = 0; first < kRows / kFragmentRows; first += 2) {
    // One ldmatrix loads 16 rows by 16 channels, as four 8 x 8 matrices. Each lane names one row of one of them.
    const int row = lane / 16 * kFragmentRows + lane % 8;
    const int chunk = 2 * step + lane / 8 % 2;
    const int own_chunk = BlockShape<kRows>::swizzled(row, chunk);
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
    // Of each eight rows, lane 4g + t has 2t and 2t + 1.
    const int row = i / 2 * kFragmentRows + static_cast<int>(threadIdx.x) % 4 * 2 + i % 2;
    use(row, Quad<float>{left[i % 2], left[2 + i % 2], right[i % 2], right[2 + i % 2]});
  }
}

template <unsigned kWidthSet>
constexpr int kFirstWidth = (kWidthSet & (1U << 4)) != 0 ? 4 : std::countr_zero(kWidthSet);

// One warp's [kRows, 32] sums, which stay in registers for the whole slice.
template <class T, class Kind, int kRows>
class WarpProduct {
 public:
  using ScaleReader = typename Kind::template Reader<T>;

  __device__ void multiply_tile(uint32_t stage, int tile, const TileRun& run, const ScaleReader& read_scales,
                                ScaleSchedule& schedule) {
    const uint32_t codes = stage + BlockShape<kRows>::kActivationChunks * kChunkBytes;
    uint32_t pairs[kLanePairs];
    if constexpr (Kind::kHasTable) {
      read_scales.table.decode(codes, pairs);
    } else {
      decode<Kind::kWidthSet>(codes, run.bits, pairs);
    }
    const auto take_step = [&](int step, bool starts_scale_row) {
      if (starts_scale_row) {
        add_scaled();
        // Which of the stage's scale rows: step / scale_row_steps, without a division. That divisor is 1, 2, or a
        // multiple of 4, and then only step 0 comes here. So it is enough to halve the step if the divisor is even.
        const int halvings = (run.scale_row_steps - 1) & 1;
        const int scale_row = step >> halvings;
        const int chunk = width_of<Kind>(run) * kChunksPerBit + scale_row * run.scale_row_chunks;
        scales_ = read_scales(codes + chunk * kChunkBytes);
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
    if (kDuplicatesSteps && run.scale_row_steps >= kTileSteps) [[likely]] {
#pragma unroll
      for (int step = 1; step < kTileSteps; ++step) take_step(step, false);
      return;
    }
#pragma unroll
    for (int step = 1; step < kTileSteps; ++step) {
      // With kDuplicatesSteps, scale rows that last for whole tiles have been dealt with above.
      const bool starts_scale_row =
          run.scale_row_steps == 1 || (step % 2 == 0 && (kDuplicatesSteps || run.scale_row_steps == 2));
      take_step(step, starts_scale_row);
    }
  }

  // Ends the present scale row: adds its sums, times its scales, to the totals.
  __device__ void add_scaled() {
#pragma unroll
    for (int i = 0; i < kFragments * kQuad; ++i) {
#pragma unroll
      for (int row = 0; row < kRowFragments; ++row) {
        float& sum = sums_[row][i / kQuad][i % kQuad];
        sum = fmaf(unscaled_[row][i / kQuad][i % kQuad], scales_.scales[i / 2], sum);
      }
    }
  }

  [[nodiscard]] __device__ const FragmentSums<kRows>& sums() const { return sums_; }

  template <class Use>
  __device__ void for_each_row(Use use) const {
    for_each_lane_row<kRows>(sums_, use);
  }

 private:
  // Compiling a step twice saves clearing the sums, and saves branches where a scale row lasts for whole tiles. With
  // many rows it would save little, and cost registers.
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
  __device__ void multiply_step(uint32_t activations, int step, const uint32_t* pairs, const Sums& before) {
    Quad<uint32_t> weights[kFragments];
#pragma unroll
    for (int i = 0; i < kFragments * kQuad; ++i) {
      const int p = first_pair(step, i / kQuad) + i % kQuad;
      weights[i / kQuad][i % kQuad] =
          Kind::kHasZeros ? Format<T>::subtract(pairs[p], scales_.zeros[PairPlace(p, 0).column]) : pairs[p];
    }
    multiply_fragments<T, kRows>(activations, step, weights, before, unscaled_);
  }

  Sums sums_{};
  Sums unscaled_{};  // The sums of x (q - z) since the present scale row began.
  LaneScales scales_{};
};

// Starts the slice's first codes on their way to L2, and waits for the launch before this one (overlap.cuh).
__device__ inline void prefetch_and_wait(const TileLayout& layout, const uint4* tiles, const RunSlice& slice) {
  constexpr int kPrefetchedTiles = 4;
  const int chunks = slice.run.tile_chunks();
  const uint4* codes =
      tiles + int64_t{blockIdx.x} * layout.column_chunks + slice.run.first_chunk + slice.first * chunks;
  if (threadIdx.x == 0) prefetch_to_l2(codes, min(slice.end - slice.first, kPrefetchedTiles) * chunks * kChunkBytes);
  wait_for_earlier_launch();
}

// The main loop: fills all stages but one, and then loads one tile for each that it multiplies.
//   product   a Product, or anything else with its layout, tiles, x and first_row, such as one expert's operands
template <class Operands, class T, class Kind, int kRows>
__device__ void multiply_slice(const Operands& product, const RunSlice& slice, WarpProduct<T, Kind, kRows>& warp) {
  using Shape = BlockShape<kRows>;
  extern __shared__ uint4 stages[];
  const uint32_t stage_bytes = Shape::stage_chunks(product.layout) * kChunkBytes;
  StageLoader<Kind, kRows> loader(product, Operands::first_row(kRows), slice);
  const uint32_t first_stage = shared_address(stages);
  uint32_t spent_stage = first_stage;
#pragma unroll 1
  for (int i = 1; i < Shape::kStages; ++i, spent_stage += stage_bytes) loader.load_next(spent_stage);

  const TileRun run = slice.run;
  const typename Kind::template Reader<T> read_scales(run, static_cast<int>(threadIdx.x) / 4);
  ScaleSchedule schedule(slice);
  // A warp past the last column still helps to copy, and must reach the barriers.
  const bool has_columns =
      blockIdx.x * kTileWidth + threadIdx.x / kWarpSize * kWarpColumns < static_cast<unsigned>(product.layout.columns);
  const uint32_t last_stage = spent_stage;
  uint32_t stage = first_stage;
#pragma unroll 1
  for (int tile = slice.first; tile < slice.end; ++tile) {
    // This thread has kStages - 1 groups of copies pending, and the oldest is this tile's.
    wait_for_copies<Shape::kStages - 2>();
    // Now everyone's copies of this tile have arrived, and nobody still reads the one before.
    __syncthreads();
    loader.load_next(spent_stage);
    if (has_columns) warp.multiply_tile(stage, tile, run, read_scales, schedule);
    spent_stage = stage;
    stage = stage == last_stage ? first_stage : stage + stage_bytes;
  }
}

// The grid is [n / 128, m / kRows, split-K slices]. As a __grid_constant__, the runs can be indexed where they lie,
// without a copy in local memory.
template <class T, class Kind, int kRows>
__global__ void __launch_bounds__(kTileThreads) multiply_tiles(const __grid_constant__ Product<T> product) {
  const int first_row = static_cast<int>(blockIdx.y) * kRows;
  const int first_tile = static_cast<int>(blockIdx.z) * product.slice_tiles;
  WarpProduct<T, Kind, kRows> warp;
#pragma unroll 1
  for (int i = 0; i < (Kind::kOneRun ? 1 : product.layout.run_count); ++i) {
    const TileRun& run = product.layout.runs[i];
    const RunSlice slice{run, max(first_tile - run.first_tile, 0),
                         min(first_tile + product.slice_tiles - run.first_tile, run.tiles())};
    if (!Kind::kOneRun && slice.first >= slice.end) continue;
    prefetch_and_wait(product.layout, product.tiles, slice);
    multiply_slice(product, slice, warp);
    // The next run starts again at the first stage.
    if constexpr (!Kind::kOneRun) __syncthreads();
  }
  warp.add_scaled();

  const int column = static_cast<int>(blockIdx.x * kTileWidth + threadIdx.x / 4 * kQuad);
  if (column >= product.layout.columns) return;
  if (product.partial_sums != nullptr) {
    const int quads = (product.layout.columns + kQuad - 1) / kQuad;
    Quad<float>* partial =
        product.partial_sums + (int64_t{blockIdx.z} * product.x.rows + first_row) * quads + column / kQuad;
    warp.for_each_row([&](int row, const Quad<float>& sums) {
      if (first_row + row < product.x.rows) partial[int64_t{row} * quads] = sums;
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
