// `plan` and `run`: sorts the activations if it must, multiplies, and adds up the slices of K.
// It keeps no state between calls, and needs no lock or atomic: so it repeats exactly, in graphs and on many streams.
#pragma once

#include "kernels/matmul/layer.cuh"
#include "kernels/matmul/pipeline.cuh"

namespace kernels {

constexpr const char* kProductArithmetic = "accumulator=f32 reduction=f32 zero_point=subtracted weights=exact";

// Beyond these, a count of blocks or of chunks would overflow.
inline void refuse_oversized(const qc::Call& call) {
  constexpr int64_t kMostRows = int64_t{65535} * kBlockRows;
  constexpr int64_t kMostChannels = int64_t{1} << 20;
  if (call.integer("m") > kMostRows) throw qc::Refusal("more than 524280 rows");
  if (std::max(call.integer("k"), call.integer("n")) > kMostChannels) throw qc::Refusal("more than 2^20 channels");
}

constexpr int kFewRows = 16;
constexpr int kManyRows = 64;

// A thread gathers two channels of up to kFewRows rows, so that the order is read once for all of them.
static __global__ void gather_activations(Activations x, const int* __restrict__ channels, View<uint16_t> sorted) {
  const int64_t column = (int64_t{blockIdx.x} * kWarpSize + threadIdx.x) * 2;
  const Vector<int, 2> from = *reinterpret_cast<const Vector<int, 2>*>(channels + column);
  const int first_row = static_cast<int>(blockIdx.y) * kFewRows;
  Vector<uint16_t, 2> values[kFewRows];
#pragma unroll
  for (int r = 0; r < kFewRows; ++r) {
    const uint16_t* row = x.row(min(first_row + r, x.rows - 1));
#pragma unroll
    for (int i = 0; i < 2; ++i) values[r][i] = row[max(from[i], 0)] & (from[i] < 0 ? 0 : UINT16_MAX);
  }
#pragma unroll
  for (int r = 0; r < kFewRows && first_row + r < x.rows; ++r) sorted.store(first_row + r, column, values[r]);
}

// In a fixed order.
template <class T, bool kWholeQuads>
__global__ void add_slices(Cells cells, const Quad<float>* __restrict__ partial_sums, int slices,
                           ProductOutput<T> output) {
  if (!cells.has_this_thread()) return;
  Quad<float> sums{};
#pragma unroll 4
  for (int slice = 0; slice < slices; ++slice) {
    const Quad<float> part = partial_sums[(slice * cells.rows + Cells::row()) * cells.columns + Cells::column()];
#pragma unroll
    for (int i = 0; i < kQuad; ++i) sums[i] += part[i];
  }
  const auto column = static_cast<int>(Cells::column() * kQuad);
  output.template store<kWholeQuads>(static_cast<int>(Cells::row()), column, sums, output.load_bias(column));
}

class ProductPlan {
 public:
  ProductPlan(const qc::Call& call, const TileLayout& layout) : call_(&call), layout_(layout), workspace_(call) {
    constexpr int kChunkValues = kChunkBytes / sizeof(uint16_t);
    const qc_tensor& x = call.tensor("x");
    x_ = {static_cast<const uint16_t*>(x.data),
          static_cast<int>(call.integer("m")),
          static_cast<int>(x.shape[2]),
          static_cast<int>(x.shape[1]),
          x.strides[1],
          x.strides[0]};
    const bool in_chunks =
        x_.channels % kChunkValues == 0 && x_.row_stride % kChunkValues == 0 && x_.batch_stride % kChunkValues == 0;
    gathers_ = !layout.natural_rows || !in_chunks;
    sorted_ = workspace_.take<uint16_t>(gathers_ ? x_.rows : 0, layout.padded_rows());
    choose_slices();
    partial_sums_ =
        workspace_.take<Quad<float>>(slices_ == 1 ? 0 : int64_t{slices_} * x_.rows, ceil_div(layout.columns, kQuad));
  }

  // `prepare` uses the same workspace, for what `preparing` has counted.
  [[nodiscard]] qc::Plan sizes(const Workspace& preparing) const {
    return {PreparedLayer(*call_, layout_).bytes,
            std::max(workspace_.plan().workspace_bytes, preparing.plan().workspace_bytes)};
  }

  template <class T, class Kind>
  void run() const {
    if (x_.rows == 0) return;
    const qc::Call& call = *call_;
    const PreparedLayer layer(call, layout_);
    const ProductOutput<T> output(call);
    Product<T> product{layout_, layer.tiles, x_, output, slice_tiles_, slices_ == 1 ? nullptr : partial_sums_.data};
    if (gathers_) {
      launch(call, gather_activations, grid_of(layout_.tiles, ceil_div(x_.rows, kFewRows)), kWarpSize, x_,
             layer.channels, sorted_);
      product.x = {sorted_.data, x_.rows, layout_.padded_rows(), x_.rows, sorted_.columns, 0};
    }
    block_rows() == kFewRows ? launch_product<T, Kind, kFewRows>(product) : launch_product<T, Kind, kManyRows>(product);
    if (slices_ > 1)
      launch_cells(call, add_slices<T, Kind::kWholeQuads>, {x_.rows, partial_sums_.columns}, partial_sums_.data,
                   slices_, output);
  }

 private:
  // Up to 32 rows, two small blocks do half the arithmetic of a large one, and the second finds the weights in L2.
  [[nodiscard]] int block_rows() const { return x_.rows <= 2 * kFewRows ? kFewRows : kManyRows; }

  // K is split until every multiprocessor has a few blocks, as long as each slice can fill its pipeline.
  void choose_slices() {
    constexpr int kLeastSliceTiles = 4;
    int multiprocessors = 0;
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, current_device()));
    const int wanted_blocks = multiprocessors * (block_rows() == kFewRows ? 4 : 2);
    const int64_t blocks = layout_.tile_columns() * std::max<int64_t>(1, ceil_div(x_.rows, block_rows()));
    slice_tiles_ = static_cast<int>(
        std::max<int64_t>(kLeastSliceTiles, ceil_div(layout_.tiles, std::max<int64_t>(1, wanted_blocks / blocks))));
    slice_tiles_ += slice_tiles_ % 2;  // So that no group of 128 is cut, and its grid read twice.
    slices_ = static_cast<int>(ceil_div(layout_.tiles, slice_tiles_));
  }

  template <class T, class Kind, int kRows>
  void launch_product(const Product<T>& product) const {
    constexpr int kMostSharedBytes =
        BlockShape<kRows>::kStages *
        (BlockShape<kRows>::kActivationChunks * kChunkBytes + kTileDepth * kTileWidth + kTileSteps * kLargestGridBytes);
    const auto kernel = multiply_tiles<T, Kind, kRows>;
    // Always the same limit, so that threads of the host cannot lower it under each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes));
    const int shared_bytes = BlockShape<kRows>::kStages * BlockShape<kRows>::stage_chunks(layout_) * kChunkBytes;
    kernel<<<grid_of(layout_.tile_columns(), ceil_div(x_.rows, kRows), slices_), kTileThreads, shared_bytes,
             stream_of(*call_)>>>(product);
    check(cudaGetLastError());
  }

  const qc::Call* call_;
  TileLayout layout_;
  Workspace workspace_;
  Activations x_{};
  bool gathers_ = false;
  View<uint16_t> sorted_{};
  int slice_tiles_ = 0;
  int slices_ = 1;
  View<Quad<float>> partial_sums_{};
};

// A format is a class with a Kind, a layout(call), a constructor (call, layout, workspace) that takes the scratch
// memory that it needs, and a prepare(). This makes the three steps of it.
template <class Layer>
struct ProductSteps {
  static qc::Plan plan(const qc::Call& call) {
    refuse_oversized(call);
    const TileLayout layout = Layer::layout(call);
    Workspace preparing(call);
    const Layer layer(call, layout, preparing);
    return ProductPlan(call, layout).sizes(preparing);
  }

  static void prepare(const qc::Call& call) {
    const TileLayout layout = Layer::layout(call);
    Workspace workspace(call);
    Layer(call, layout, workspace).prepare(call, layout);
  }

  static void run(const qc::Call& call) {
    const ProductPlan product(call, Layer::layout(call));
    if constexpr (std::is_same_v<typename Layer::Kind, FloatScales>) {
      product.run<nv_bfloat16, FloatScales>();
    } else {
      with_activation_type(call, [&](auto type) { product.run<decltype(type), typename Layer::Kind>(); });
    }
  }

  static qc::Kernel kernel(const char* name, const char* contract, const char* accepts = nullptr) {
    return {.name = name,
            .contract = contract,
            .accepts = accepts,
            .arithmetic = kProductArithmetic,
            .plan = plan,
            .prepare = prepare,
            .run = run};
  }
};

}  // namespace kernels
