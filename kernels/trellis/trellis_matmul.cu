// EXL3's product: rotates x, multiplies it by the rings on the shared pipeline, and adds up and rotates the slices.
// A tile of the pipeline is 4 x 8 rings, and so as large as one of plain codes.
#include "kernels/common/workspace.cuh"
#include "kernels/matmul/slices.cuh"
#include "kernels/trellis/codebook.cuh"
#include "kernels/trellis/rotation.cuh"

namespace kernels {

constexpr int kRingsAcross = kTileWidth / kTrellisSide;

template <class Codebook>
struct Rings {
  static constexpr int kNarrowest = 1;
  static constexpr int kWidest = 8;

  // There are no scale rows.
  template <class T>
  struct Reader {
    __device__ Reader(const TileRun& /*run*/, int /*quad*/) {}
  };
};

// Warp w has the rings 2w and 2w + 1 of each step, so lane 4g + t has the columns 32w + g + 8i.
template <class Codebook, int kRows>
class WarpProduct<half, Rings<Codebook>, kRows> {
 public:
  __device__ void multiply_tile(uint32_t stage, int /*tile*/, const TileRun& run,
                                const typename Rings<Codebook>::template Reader<half>& /*read_scales*/,
                                ScaleSchedule& /*schedule*/) {
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    const int ring_bytes = run.bits * kTrellisValues / 8;
    const uint32_t rings =
        stage + BlockShape<kRows>::kActivationChunks * kChunkBytes + threadIdx.x / kWarpSize * kFragments * ring_bytes;
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      Quad<uint32_t> weights[kFragments];
#pragma unroll
      for (int i = 0; i < kFragments * kQuad; ++i) {
        const uint32_t ring = rings + (step * kRingsAcross + i / kQuad) * ring_bytes;
        const StatePair pair(lane * kQuad + i % kQuad, run.bits);
        // A ring is ordered for the 16 x 8 operand, where the middle pairs are the other way round.
        weights[i / kQuad][i % 2 * 2 + i % kQuad / 2] =
            bits_of(pair.decode<Codebook>(load_shared<uint32_t>(ring + pair.earlier_word * kWordBytes),
                                          load_shared<uint32_t>(ring + pair.last_word * kWordBytes), run.bits));
      }
      multiply_fragments<half, kRows>(stage, step, weights, sums, sums);
    }
  }

  FragmentSums<kRows> sums{};
};

namespace {

template <class Codebook, int kRows>
__global__ void __launch_bounds__(kTileThreads) multiply_rings(const __grid_constant__ Product<half> product) {
  const TileRun& run = product.layout.runs[0];
  const int first_tile = static_cast<int>(blockIdx.z) * product.slice_tiles;
  WarpProduct<half, Rings<Codebook>, kRows> warp;
  const RunSlice slice{run, first_tile, min(first_tile + product.slice_tiles, run.tiles())};
  prefetch_and_wait(product.layout, product.tiles, slice);
  multiply_slice(product, slice, warp);
  const int first_row = static_cast<int>(blockIdx.y) * kRows;
  const int quads = product.layout.columns / kQuad;
  Quad<float>* own_sums = product.partial_sums + (int64_t{blockIdx.z} * product.x.rows + first_row) * quads +
                          blockIdx.x * kWarpSize + threadIdx.x / 4;
  for_each_lane_row<kRows>(warp.sums, [&](int row, const Quad<float>& sums) {
    if (first_row + row < product.x.rows) own_sums[int64_t{row} * quads] = sums;
  });
}

// Makes each column of tiles contiguous. A cell is a chunk, in a row of the stored rings.
//   trellis   [k / 16, n / 128, step_chunks]
//   tiles     [n / 128, k / 16, step_chunks]
__global__ void regroup_rings(Cells cells, const uint4* __restrict__ trellis, int step_chunks,
                              uint4* __restrict__ tiles) {
  if (!cells.has_this_thread()) return;
  const int64_t tile_column = small_quotient(Cells::column(), step_chunks);
  tiles[(tile_column * (cells.rows - 1) + Cells::row()) * step_chunks + Cells::column()] =
      trellis[Cells::row() * cells.columns + Cells::column()];
}

// The rows of a block have the same scales, so only its first reads them.
template <class Read>
__device__ Quad<half> read_once_a_block(Read read) {
  __shared__ Quad<half> scales[kWarpSize];
  if (threadIdx.y == 0) scales[threadIdx.x] = read();
  __syncthreads();
  return scales[threadIdx.x];
}

// Reads like a View, from rows that may be any distance apart.
template <class T>
struct StridedRows {
  using Item = T;

  const T* data;
  int64_t row_stride;  // In elements.
  int64_t columns;

  [[nodiscard]] __device__ Quad<T> load_quad(int64_t row, int64_t column, T fill) const {
    const T* values = data + row * row_stride;
    if (row_stride % kQuad == 0 && column + kQuad <= columns) return *reinterpret_cast<const Quad<T>*>(values + column);
    Quad<T> items;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) items[i] = column + i < columns ? values[column + i] : fill;
    return items;
  }
};

// Here and in finish_rings, a cell is four channels, and so a warp one run. The padding leaves no lane without a
// column.
//   x         [m, k], as a View or as StridedRows
//   scales    suh [padded_k]
//   rotated   [m, padded_k]
template <class Input>
__global__ void rotate_padded_input(Cells cells, Input x, View<const half> scales, View<half> rotated) {
  wait_for_earlier_launch();
  const int64_t column = Cells::column() * kQuad;
  const Quad<half> own_scales = read_once_a_block([&] { return scales.load<kQuad>(0, column); });
  if (!cells.has_this_thread()) return;
  const auto values = x.load_quad(Cells::row(), column, typename Input::Item(0));
  rotated.store(Cells::row(), column, rotate_scaled(values, own_scales));
}

// Adds up the split-K slices, rotates each run of 128 sums, and applies the scales and the bias.
//   partial_sums   [slices, m, padded_n / 4], with columns in the order of the lanes that computed them
//   scales, bias   svh [padded_n]; [n] or null
//   y              [m, n]
template <class T>
__global__ void finish_rings(Cells cells, const Quad<float>* __restrict__ partial_sums, int slices,
                             const half* __restrict__ scales, const half* __restrict__ bias, View<T> y) {
  wait_for_earlier_launch();
  const auto column_of = [](int i) {
    return Cells::column() / 8 * kWarpColumns + Cells::column() % 8 + 8 * int64_t{i};
  };
  const Quad<half> own_scales = read_once_a_block([&] {
    return Quad<half>{scales[column_of(0)], scales[column_of(1)], scales[column_of(2)], scales[column_of(3)]};
  });
  if (!cells.has_this_thread()) return;
  const Quad<float> values = rotate_run(sum_of_slices(cells, partial_sums, slices));
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const int64_t column = column_of(i);
    if (column < y.columns)
      y(Cells::row(), column) = static_cast<T>(
          fmaf(values[i], __half2float(own_scales[i]), bias == nullptr ? 0 : __half2float(bias[column])));
  }
}

TileLayout ring_layout(const qc::Call& call) {
  const auto bits = static_cast<int>(call.integer("bits"));
  const auto tiles = static_cast<int>(call.integer("padded_k") / kTileDepth);
  TileLayout layout{};
  layout.runs[0].bits = bits;
  layout.runs[0].scale_row_steps = kTileSteps;
  layout.runs[0].end_tile = layout.tiles = tiles;
  layout.largest_tile_chunks = bits * kChunksPerBit;
  layout.column_chunks = tiles * layout.largest_tile_chunks;
  layout.columns = static_cast<int>(call.integer("padded_n"));
  return layout;
}

struct RingPlan {
  explicit RingPlan(const qc::Call& call)
      : layout(ring_layout(call)),
        rows(static_cast<int>(call.integer("m"))),
        split_k(layout, rows),
        workspace(call),
        rotated(workspace.take<half>(rows, layout.padded_rows())),
        partial_sums(workspace.take<Quad<float>>(int64_t{split_k.slices} * rows, layout.columns / kQuad)) {}

  TileLayout layout;
  int rows;
  SplitK split_k;
  Workspace workspace;
  View<half> rotated;
  View<Quad<float>> partial_sums;
};

qc::Plan plan_rings(const qc::Call& call) {
  refuse_oversized(call);
  const RingPlan plan(call);
  return {static_cast<size_t>(plan.layout.tile_columns()) * plan.layout.column_chunks * kChunkBytes,
          plan.workspace.plan().workspace_bytes};
}

void prepare_rings(const qc::Call& call) {
  const TileLayout layout = ring_layout(call);
  const int step_chunks = layout.largest_tile_chunks / kTileSteps;
  launch_cells(call, regroup_rings, {int64_t{layout.tiles} * kTileSteps, int64_t{layout.tile_columns()} * step_chunks},
               call.data<const uint4>("trellis"), step_chunks, call.prepared<uint4>());
}

void rotate_input(const qc::Call& call, View<half> rotated) {
  const auto rotate = [&]<class Input>(Input x) {
    launch_cells_overlapping(call, rotate_padded_input<Input>, {rotated.rows, rotated.columns / kQuad}, x,
                             view<const half>(call, "suh"), rotated);
  };
  const int64_t channels = call.integer("k");
  const int64_t row_stride = call.tensor("x").strides[0];
  if (call.text("dtype") == "bf16") {
    rotate(StridedRows<nv_bfloat16>{call.data<const nv_bfloat16>("x"), row_stride, channels});
  } else if (row_stride != channels) {
    rotate(StridedRows<half>{call.data<const half>("x"), row_stride, channels});
  } else {
    rotate(view<const half>(call, "x"));
  }
}

void run_rings(const qc::Call& call) {
  const RingPlan plan(call);
  if (plan.rows == 0) return;
  const int channels = plan.layout.padded_rows();
  rotate_input(call, plan.rotated);
  const Product<half> product{
      plan.layout,
      call.prepared<const uint4>(),
      {reinterpret_cast<const uint16_t*>(plan.rotated.data), plan.rows, channels, plan.rows, channels, 0},
      {},
      plan.split_k.slice_tiles,
      plan.partial_sums.data};
  with_codebook(call, [&]<class Codebook>(Codebook) {
    if (plan.split_k.block_rows == kFewRows) {
      launch_split_k<kFewRows>(call, multiply_rings<Codebook, kFewRows>, product, plan.split_k);
    } else {
      launch_split_k<kManyRows>(call, multiply_rings<Codebook, kManyRows>, product, plan.split_k);
    }
  });
  const auto finish = [&]<class T>(T) {
    launch_cells_overlapping(call, finish_rings<T>, {plan.rows, plan.partial_sums.columns}, plan.partial_sums.data,
                             plan.split_k.slices, call.data<const half>("svh"),
                             call.has_tensor("bias") ? call.data<const half>("bias") : nullptr, view<T>(call, "y"));
  };
  if (call.text("dtype") == "f32") {
    finish(float());
  } else if (call.text("dtype") == "bf16") {
    finish(nv_bfloat16());
  } else {
    finish(half());
  }
}

const qc::Registration kRingProduct({.name = "exl3.matmul.mma",
                                     .contract = "exl3.matmul",
                                     .accepts = "dtype=f16,bf16,f32 strided<=2",
                                     .arithmetic = "input=rounded sums=exact output=once",
                                     .plan = plan_rings,
                                     .prepare = prepare_rings,
                                     .run = run_rings});

}  // namespace
}  // namespace kernels
