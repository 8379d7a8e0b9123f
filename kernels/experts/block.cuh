// One block of a grouped product: y[route] = (x[token] W[expert] + bias[expert]) * router weight.
//
// It runs the main loop of the dense products (matmul/pipeline.cuh) on one expert's tiles. The copies into the stages
// gather the rows of x by their routes, and the finished rows are scattered by them again.
#pragma once

#include "kernels/experts/rows.cuh"
#include "kernels/matmul/scaled/block.cuh"

namespace kernels {

// x as 16-bit values, with its channels in the order of the tiles' rows.
struct RouteActivations {
  const uint16_t* data;
  int channels;
  int64_t row_stride;
  int routes_per_row;  // top_k, or 1 where x was gathered before.
};

struct ExpertProduct {
  TileLayout layout;   // Of one expert.
  const uint4* tiles;  // [experts, layout.tile_columns(), layout.column_chunks]
  ExpertRows rows;
  RouteActivations x;
  int top_k;
  ActivationScales row_scales;  // Both are indexed by token.
  ActivationScales group_scales;
  const float* router_weights;     // [routes], or null if they are not to be applied.
  int slice_tiles;                 // The depth of a split-K slice, in tiles.
  View<Quad<float>> partial_sums;  // [slices * routes, n / 4], without data if there is one slice.

  [[nodiscard]] __device__ RunSlice own_slice() const {
    const int first_tile = static_cast<int>(blockIdx.z) * slice_tiles;
    return {layout.runs[0], first_tile, min(first_tile + slice_tiles, layout.tiles)};
  }
};

// Where an expert's tiles start, in chunks.
__device__ inline int64_t first_chunk_of(const TileLayout& layout, int expert) {
  return int64_t{expert} * layout.tile_columns() * layout.column_chunks;
}

// What the main loop sees: a dense product of the block's rows and its expert's tiles.
class BlockOperands {
  struct Routes {
    const ExpertRows& all;
    RowBlock block;

    [[nodiscard]] __device__ int of_row(int row) const {
      const int route = all.route_at(block.first + row);
      return all.is_route(route) ? route : block.spare_route;
    }
  };

  struct Rows {
    Routes routes;
    const RouteActivations& x;
    int rows;
    int channels;

    [[nodiscard]] __device__ const uint16_t* row(int i) const {
      return x.data + routes.of_row(i) / x.routes_per_row * x.row_stride;
    }
  };

  struct Scales : ActivationScales {
    Routes routes;
    int top_k;

    [[nodiscard]] __device__ const float* at(int row, int group) const {
      return ActivationScales::at(routes.of_row(row) / top_k, group);
    }
  };

 public:
  __device__ BlockOperands(const ExpertProduct& product, const RowBlock& block)
      : layout(product.layout),
        tiles(product.tiles + first_chunk_of(layout, block.expert)),
        x{{product.rows, block}, product.x, block.rows, product.x.channels},
        group_scales{product.group_scales, {product.rows, block}, product.top_k} {}

  __device__ static int first_row(int /*block_rows*/) { return 0; }

  const TileLayout& layout;
  const uint4* tiles;
  Rows x;
  Scales group_scales;
};

// The two kinds of output, with a bias [experts, n].
template <class T, bool kWholeQuads = true>
struct IntegerExpertOutput : ProductOutput<T> {
  static constexpr bool kHasRowScales = false;

  using ProductOutput<T>::ProductOutput;

  [[nodiscard]] __device__ Quad<float> bias_of(int expert, int first_column) const {
    ProductOutput<T> own = *this;
    if (own.narrow_bias != nullptr) own.narrow_bias += int64_t{expert} * own.columns;
    if (own.wide_bias != nullptr) own.wide_bias += int64_t{expert} * own.columns;
    return own.load_bias(first_column);
  }
  __device__ void write(int route, int first_column, const Quad<float>& values) const {
    this->template store<kWholeQuads>(route, first_column, values, {});
  }
};

struct ScaledExpertOutput : ScaledOutput {
  static constexpr bool kHasRowScales = true;

  using ScaledOutput::ScaledOutput;

  [[nodiscard]] __device__ Quad<float> bias_of(int expert, int first_column) const {
    if (bias_type == OutputType::kNone) return {};
    const int64_t item_bytes = bias_type == OutputType::kFloat ? sizeof(float) : sizeof(half);
    ScaledOutput own = *this;
    own.bias = static_cast<const char*>(bias) + expert * item_bytes * columns;
    return own.load_bias(first_column);
  }
  __device__ void write(int route, int first_column, const Quad<float>& values) const {
    store(route, first_column, values, {});
  }
};

// A warp writes whole rows, and a lane this quad of columns in each.
__device__ inline int own_quad() { return static_cast<int>(blockIdx.x * kWarpSize + threadIdx.x % kWarpSize); }

// Writes this lane's quad of a route's row of y. The rows of an absent expert become zeros.
template <class Output>
__device__ void store_route(const ExpertProduct& product, const RowBlock& block, const Output& output, int route,
                            const Quad<float>& sums, const Quad<float>& bias) {
  const bool has_scale = Output::kHasRowScales && product.row_scales.data != nullptr;
  const float scale = has_scale ? *product.row_scales.at(route / product.top_k, 0) : 1;
  const float weight = product.router_weights == nullptr ? 1 : product.router_weights[route];
  Quad<float> values;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) values[i] = block.expert < 0 ? 0 : (sums[i] * scale + bias[i]) * weight;
  output.write(route, own_quad() * kQuad, values);
}

// To y, or with several slices to the partial sums.
template <int kRows, class Output>
__device__ void write_routes(const ExpertProduct& product, const RowBlock& block, const Output& output,
                             const FragmentSums<kRows>& sums) {
  const Quad<float>* finished = share_sums<kRows>(sums) + threadIdx.x % kWarpSize;
  if (own_quad() * kQuad >= product.layout.columns) return;
  if (product.partial_sums.data != nullptr) {
    product.rows.for_each_route(block, [&](int row, int route) {
      const int64_t partial_row = int64_t{blockIdx.z} * product.rows.routes + route;
      product.partial_sums(partial_row, own_quad()) = finished[row * kFinishedRowQuads];
    });
    return;
  }
  const Quad<float> bias = output.bias_of(max(block.expert, 0), own_quad() * kQuad);
  product.rows.for_each_route(block, [&](int row, int route) {
    store_route(product, block, output, route, finished[row * kFinishedRowQuads], bias);
  });
}

// The grid of both products is [n / 128, blocks of rows, split-K slices].
template <class T, class Kind, int kRows>
__global__ void __launch_bounds__(kTileThreads)
    multiply_integer_experts(const __grid_constant__ ExpertProduct product, IntegerExpertOutput<T> output) {
  wait_for_earlier_launch();
  const RowBlock block = product.rows.own_block(kRows);
  if (block.rows == 0) return;
  WarpProduct<T, Kind, kRows> warp;
  if (block.expert >= 0) multiply_slice(BlockOperands(product, block), product.own_slice(), warp);
  warp.add_scaled();
  write_routes<kRows>(product, block, output, warp.sums());
}

// Unless it is told how many blocks are enough for a multiprocessor, ptxas spills registers to fit a third large one.
//   layer   has of_expert(expert), which gives the Warp's Layer
template <class Warp, class Layer>
__global__ void __launch_bounds__(kTileThreads, Warp::kRows == kFewRows ? 4 : 2)
    multiply_scaled_experts(const __grid_constant__ ExpertProduct product, ScaledExpertOutput output, Layer layer) {
  wait_for_earlier_launch();
  const RowBlock block = product.rows.own_block(Warp::kRows);
  if (block.rows == 0) return;
  const RunSlice slice = product.own_slice();
  const typename Warp::Layer own_layer = layer.of_expert(max(block.expert, 0));
  WarpProduct<half, ScaledKind<Warp>, Warp::kRows> own{Warp(own_layer, {0, block.rows, slice.first, slice.end}),
                                                       BlockShape<Warp::kRows>::stage_chunks(product.layout)};
  if (block.expert >= 0) multiply_slice(BlockOperands(product, block), slice, own);
  write_routes<Warp::kRows>(product, block, output, own.warp.finish());
}

// The second launch of split-K. It goes by the same blocks of rows, since only they know which rows of y to write. A
// warp takes one row, so the grid is [n / 128, blocks of rows, block_rows / 4]. The order of the sum is fixed.
template <class Output>
__global__ void add_expert_slices(const __grid_constant__ ExpertProduct product, Output output, int block_rows,
                                  int slices) {
  wait_for_earlier_launch();
  const RowBlock block = product.rows.own_block(block_rows);
  const auto row = static_cast<int>(blockIdx.z * kTileWarps + threadIdx.x / kWarpSize);
  if (row >= block.rows || own_quad() * kQuad >= product.layout.columns) return;
  const int route = product.rows.route_at(block.first + row);
  if (!product.rows.is_route(route)) return;
  Quad<float> sums{};
#pragma unroll 1
  for (int64_t slice = 0; slice < slices; ++slice) {
    const Quad<float> part = product.partial_sums(slice * product.rows.routes + route, own_quad());
#pragma unroll
    for (int i = 0; i < kQuad; ++i) sums[i] += part[i];
  }
  store_route(product, block, output, route, sums, output.bias_of(max(block.expert, 0), own_quad() * kQuad));
}

}  // namespace kernels
