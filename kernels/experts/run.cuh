// One call of a grouped product: its workspace and its launches. It never waits for the device, so it fits a graph.
#pragma once

#include "kernels/experts/block.cuh"
#include "kernels/matmul/layer.cuh"

namespace kernels {

// Gives each route a row of x in the form that the tensor cores take. The grid is [tiles, blocks of rows].
//   source     has pair(expert, token, i): the 16-bit values 2i and 2i + 1, which are 0 past the end of the row
//   gathered   [routes, padded rows / 2]
template <class Source>
__global__ void gather_routes(ExpertRows rows, int block_rows, int top_k, Source source, View<uint32_t> gathered) {
  wait_for_earlier_launch();
  const RowBlock block = rows.own_block(block_rows);
  if (block.expert < 0) return;
  const auto pair = static_cast<int>(blockIdx.x * kWarpSize + threadIdx.x % kWarpSize);
  rows.for_each_route(
      block, [&](int /*row*/, int route) { gathered(route, pair) = source.pair(block.expert, route / top_k, pair); });
}

// For a source of x whose pairs do not depend on the expert.
template <class Source>
struct ForAnyExpert {
  Source source;

  [[nodiscard]] __device__ uint32_t pair(int /*expert*/, int token, int i) const { return source.pair(token, i); }
};

// The operands of a call, with x in place or gathered.
class ExpertCall {
 public:
  // `converts` says that x cannot be read as it is, whatever its alignment. One of the pipeline's 16-bit values may
  // stand for two elements of x.
  ExpertCall(const qc::Call& call, const TileLayout& layout, const uint4* tiles, bool converts, int value_elements = 1)
      : product{.layout = layout, .tiles = tiles, .rows = expert_rows_of(call)}, call_(&call), workspace_(call) {
    const qc_tensor& x = call.tensor("x");
    product.top_k = static_cast<int>(call.integer("top_k"));
    product.x = {static_cast<const uint16_t*>(x.data), static_cast<int>(x.shape[1] / value_elements),
                 x.strides[0] / value_elements, product.top_k};
    if (call.integer("mul_topk_weights") != 0) product.router_weights = call.data<const float>("topk_weights");
    // The pipeline copies x in aligned chunks.
    const int chunk_elements = kChunkValues * value_elements;
    must_gather_ = converts || x.shape[1] % chunk_elements != 0 || x.strides[0] % chunk_elements != 0;
    if (must_gather_) gathered_ = workspace_.take<uint32_t>(product.rows.routes, layout.padded_rows() / 2);
  }

  [[nodiscard]] size_t workspace_bytes() const { return workspace_.plan().workspace_bytes; }
  [[nodiscard]] bool is_empty() const { return product.rows.routes == 0 || product.rows.blocks() == 0; }
  [[nodiscard]] bool must_gather() const { return must_gather_; }

  template <class Source>
  void gather(const Source& source) {
    launch_overlapping(*call_, gather_routes<Source>,
                       {grid_of(product.layout.tiles, product.rows.blocks()), kTileThreads}, product.rows,
                       product.rows.block_rows(), product.top_k, source, gathered_);
    const int channels = product.layout.padded_rows();
    product.x = {reinterpret_cast<const uint16_t*>(gathered_.data), channels, channels, 1};
  }

  ExpertProduct product;

 protected:
  [[nodiscard]] const qc::Call& own_call() const { return *call_; }
  Workspace& workspace() { return workspace_; }

 private:
  const qc::Call* call_;
  Workspace workspace_;
  bool must_gather_ = false;
  View<uint32_t> gathered_{};
};

class ExpertRun : public ExpertCall {
 public:
  ExpertRun(const qc::Call& call, const TileLayout& layout, const uint4* tiles, bool converts)
      : ExpertCall(call, layout, tiles, converts),
        // Each block in use has a route.
        split_k_(layout, product.rows.block_rows(), std::min<int64_t>(product.rows.blocks(), product.rows.routes)) {
    product.slice_tiles = split_k_.slice_tiles;
    if (split_k_.slices > 1)
      product.partial_sums = workspace().take<Quad<float>>(int64_t{split_k_.slices} * product.rows.routes,
                                                           ceil_div(layout.columns, kQuad));
  }

  [[nodiscard]] bool has_few_rows() const { return split_k_.block_rows == kFewRows; }

  // Integer codes, as in matmul/pipeline.cuh.
  template <class T, class Kind>
  void multiply_integers() const {
    if (has_few_rows()) {
      multiply<ScaledWarp<kFewRows, Kind::kWidest>>(multiply_integer_experts<T, Kind, kFewRows>);
    } else {
      multiply<ScaledWarp<kManyRows, Kind::kWidest>>(multiply_integer_experts<T, Kind, kManyRows>);
    }
  }

  // The Warp gives the size of the kernel's blocks and stages, as in matmul/scaled/block.cuh.
  template <class Warp, class Output, class... Layer>
  void multiply(void (*kernel)(ExpertProduct, Output, Layer...), const Layer&... layer) const {
    const Output output(own_call());
    ExpertProduct staged = product;
    staged.layout.largest_tile_chunks += kGroupScaleChunks<Warp>;
    const int shared_bytes = allow_shared_bytes<Warp>(kernel, staged.layout);
    const dim3 grid = grid_of(product.layout.tile_columns(), product.rows.blocks(), split_k_.slices);
    launch_overlapping(own_call(), kernel, {grid, kTileThreads, shared_bytes}, staged, output, layer...);
    if (split_k_.slices > 1)
      launch_overlapping(own_call(), add_expert_slices<Output>,
                         {grid_of(grid.x, grid.y, Warp::kRows / kTileWarps), kTileThreads}, product, output,
                         split_k_.block_rows, split_k_.slices);
  }

 private:
  SplitK split_k_;
};

}  // namespace kernels
