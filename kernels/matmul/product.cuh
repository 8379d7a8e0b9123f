// `plan` and `run`: sorts the activations if it must, multiplies, and adds up the slices of K.
// It keeps no state between calls, and needs no lock or atomic: so it repeats exactly, in graphs and on many streams.
#pragma once

#include "kernels/matmul/layer.cuh"
#include "kernels/matmul/slices.cuh"

namespace kernels {

constexpr const char* kProductArithmetic = "accumulator=f32 reduction=f32 zero_point=subtracted weights=exact";
constexpr const char* kTableArithmetic = "accumulator=f32 reduction=f32 weights=rounded_table";

// A thread gathers two channels of up to kFewRows rows, so that the order is read once for all of them.
//   channels   [padded rows]: the column of x for each, or -1 for zeros
//   sorted     [m, padded rows]
static __global__ void gather_activations(Activations x, const int* __restrict__ channels, View<uint16_t> sorted) {
  wait_for_earlier_launch();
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

// The x of a call, in place or as one launch gathers it.
class OrderedActivations {
 public:
  // `even_rows` asks for one stride between all rows, which a batch may not have.
  OrderedActivations(const qc::Call& call, const TileLayout& layout, Workspace& workspace, bool even_rows) {
    const qc_tensor& x = call.tensor("x");
    x_ = {static_cast<const uint16_t*>(x.data),
          static_cast<int>(call.integer("m")),
          static_cast<int>(x.shape[2]),
          static_cast<int>(x.shape[1]),
          x.strides[1],
          x.strides[0]};
    if (x_.sequence == 1) x_.row_stride = x_.batch_stride;
    const bool in_chunks =
        x_.channels % kChunkValues == 0 && x_.row_stride % kChunkValues == 0 && x_.batch_stride % kChunkValues == 0;
    const bool is_even = x_.sequence == x_.rows || x_.batch_stride == x_.sequence * x_.row_stride;
    const bool gathers = !layout.natural_rows || !in_chunks || (even_rows && !is_even);
    sorted_ = workspace.take<uint16_t>(gathers ? x_.rows : 0, layout.padded_rows());
  }

  [[nodiscard]] Activations make(const qc::Call& call, const int* channels) const {
    if (sorted_.rows == 0) return x_;
    const auto padded_rows = static_cast<int>(sorted_.columns);
    launch_overlapping(call, gather_activations,
                       {grid_of(padded_rows / kTileDepth, ceil_div(x_.rows, kFewRows)), kWarpSize}, x_, channels,
                       sorted_);
    return {sorted_.data, x_.rows, padded_rows, x_.rows, padded_rows, 0};
  }

 private:
  Activations x_{};
  View<uint16_t> sorted_{};
};

// The second launch of split-K. A cell is four columns of a row of y.
//   partial_sums   [slices, m, n / 4]
template <class T, bool kWholeQuads>
__global__ void add_slices(Cells cells, const Quad<float>* __restrict__ partial_sums, int slices,
                           ProductOutput<T> output) {
  wait_for_earlier_launch();
  if (!cells.has_this_thread()) return;
  const Quad<float> sums = sum_of_slices(cells, partial_sums, slices);
  const auto column = static_cast<int>(Cells::column() * kQuad);
  output.template store<kWholeQuads>(static_cast<int>(Cells::row()), column, sums, output.load_bias(column));
}

class ProductPlan {
 public:
  ProductPlan(const qc::Call& call, const TileLayout& layout)
      : call_(&call),
        layout_(layout),
        rows_(static_cast<int>(call.integer("m"))),
        workspace_(call),
        split_k_(layout, rows_),
        x_(call, layout, workspace_, false) {
    partial_sums_ = workspace_.take<Quad<float>>(split_k_.slices == 1 ? 0 : int64_t{split_k_.slices} * rows_,
                                                 ceil_div(layout.columns, kQuad));
  }

  [[nodiscard]] const Workspace& workspace() const { return workspace_; }

  template <class T, class Kind>
  void run() const {
    if (rows_ == 0) return;
    const qc::Call& call = *call_;
    const PreparedLayer layer(call, layout_);
    const ProductOutput<T> output(call);
    const Product<T> product{layout_, layer.tiles,          x_.make(call, layer.channels),
                             output,  split_k_.slice_tiles, split_k_.slices == 1 ? nullptr : partial_sums_.data};
    if (split_k_.block_rows == kFewRows) {
      launch_split_k<kFewRows>(call, multiply_tiles<T, Kind, kFewRows>, product, split_k_);
    } else {
      launch_split_k<kManyRows>(call, multiply_tiles<T, Kind, kManyRows>, product, split_k_);
    }
    if (split_k_.slices > 1)
      launch_cells_overlapping(call, add_slices<T, Kind::kWholeQuads>, {rows_, partial_sums_.columns},
                               partial_sums_.data, split_k_.slices, output);
  }

 private:
  const qc::Call* call_;
  TileLayout layout_;
  int rows_;
  Workspace workspace_;
  SplitK split_k_;
  OrderedActivations x_;
  View<Quad<float>> partial_sums_{};
};

// A format is a class with a Kind, a layout(call), a constructor (call, layout, workspace) that takes the scratch
// memory that it needs, and a prepare(). This makes the three steps of it.
template <class Layer, class Plan = ProductPlan>
struct ProductSteps {
  static qc::Plan plan(const qc::Call& call) {
    refuse_oversized(call);
    const TileLayout layout = Layer::layout(call);
    Workspace preparing(call);
    const Layer layer(call, layout, preparing);
    const Plan running(call, layout);
    // `prepare` and `run` use the same workspace.
    return {PreparedLayer(call, layout).bytes,
            std::max(running.workspace().plan().workspace_bytes, preparing.plan().workspace_bytes)};
  }

  static void prepare(const qc::Call& call) {
    const TileLayout layout = Layer::layout(call);
    Workspace workspace(call);
    Layer(call, layout, workspace).prepare(call, layout);
  }

  static void run(const qc::Call& call) {
    const Plan product(call, Layer::layout(call));
    if constexpr (std::is_same_v<typename Layer::Kind, SignedBytes>) {
      product.template run<nv_bfloat16, SignedBytes>();
    } else {
      with_activation_type(call, [&](auto type) { product.template run<decltype(type), typename Layer::Kind>(); });
    }
  }

  static qc::Kernel kernel(const char* name, const char* contract, const char* accepts = nullptr) {
    return {.name = name,
            .contract = contract,
            .accepts = accepts,
            .arithmetic = Layer::Kind::kHasTable ? kTableArithmetic : kProductArithmetic,
            .plan = plan,
            .prepare = prepare,
            .run = run};
  }
};

}  // namespace kernels
