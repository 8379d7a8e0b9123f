// `plan`, `prepare` and `run` of the scaled products (block.cuh). A format is a class with:
//
//   a constructor from the qc::Call, which must work in all three steps
//   layer            a ScaledLayer
//   prepare(call)    fills the layer
//   run(call, run)   gives the ScaledRun its activations and their scales, and has it multiply
#pragma once

#include <climits>

#include "kernels/matmul/repack.cuh"
#include "kernels/matmul/scaled/block.cuh"
#include "kernels/matmul/scaled/narrow_pairs.cuh"

namespace kernels {

constexpr const char* kScaledArithmetic = "accumulator=f32 reduction=f32 weights=exact";

// Weights [n, k] or activations [m, k], as they are stored.
template <class T>
struct OperandRows {
  const T* data;
  int64_t stride;
  int columns;

  OperandRows(const qc::Call& call, std::string_view name)
      : data(call.data<const T>(name)),
        stride(call.tensor(name).strides[0]),
        columns(static_cast<int>(call.tensor(name).shape[1])) {}

  __device__ explicit OperandRows(View<const T> dense)
      : data(dense.data), stride(dense.columns), columns(static_cast<int>(dense.columns)) {}

  // 0 past the end of the row.
  __device__ uint32_t operator()(int row, int column) const {
    return column < columns ? data[row * stride + column] : 0;
  }
};

// How a layer is cut into tiles.
struct ScaledTiling {
  int bits;                        // Of a code.
  int scale_bytes;                 // Of a tile's scales, in whole chunks.
  int64_t depth;                   // k, unless a code stands for several channels.
  int most_slice_tiles = INT_MAX;  // For sums that could overflow.
  int64_t experts = 1;             // Their tiles follow each other.
};

// A cell is the scale field of one group of a column. A tile's scales are [128 columns, its groups, field_bytes].
template <class Weights>
__global__ void repack_scale_fields(Cells cells, Weights weights, TileLayout layout, int group_channels,
                                    int field_bytes, uint4* __restrict__ tiles) {
  if (!cells.has_this_thread()) return;
  const TileRun& run = layout.runs[0];
  const auto group = static_cast<int>(Cells::row());
  const auto column = static_cast<int>(Cells::column());
  const int channel = group * group_channels;
  // The padding meets zeros of x, so it only has to be finite.
  const uint32_t field = channel < run.rows && column < layout.columns ? weights.scale_field(group, column) : 0;
  const int groups = kTileDepth / group_channels;
  uint4* scales = tiles + int64_t{column / kTileWidth} * layout.column_chunks + run.first_scale_chunk() +
                  channel / kTileDepth * run.tile_scale_chunks;
  uint8_t* bytes = reinterpret_cast<uint8_t*>(scales) + (column % kTileWidth * groups + group % groups) * field_bytes;
#pragma unroll 1
  for (int i = 0; i < field_bytes; ++i) bytes[i] = static_cast<uint8_t>(field >> (8 * i));
}

// The words of this block's tile, in a grid of [tiles, n / 128].
__device__ inline uint32_t* own_tile_words(const TileLayout& layout, uint4* tiles) {
  return reinterpret_cast<uint32_t*>(tiles + int64_t{blockIdx.y} * layout.column_chunks +
                                     blockIdx.x * layout.runs[0].tile_chunks());
}

// Where in the layer this thread's pair of that tile lies.
struct LayerPlace {
  int channel;  // That of its first code.
  int column;

  __device__ explicit LayerPlace(int pair) {
    const auto thread = static_cast<int>(threadIdx.x);
    const PairPlace place(pair, thread % kWarpSize);
    channel = static_cast<int>(blockIdx.x) * kTileDepth + place.row;
    column = static_cast<int>(blockIdx.y) * kTileWidth + thread / 4 * kQuad + place.column;
  }
};

// A thread writes what one lane will read of one tile. The padding meets zeros of x or is not stored, so it may repeat
// the layer's last codes.
//   weights   has a Kind with its widths, and code(channel, column)
template <class Weights>
__device__ void repack_own_codes(const Weights& weights, const TileLayout& layout, uint4* tiles) {
  using Kind = typename Weights::Kind;
  const TileRun& run = layout.runs[0];
  store_lane_pairs<Kind>(own_tile_words(layout, tiles), static_cast<int>(threadIdx.x), width_of<Kind>(run),
                         [&](int pair) {
                           const LayerPlace place(pair);
                           const int column = min(place.column, layout.columns - 1);
                           const uint32_t first = weights.code(min(place.channel, run.rows - 1), column);
                           const uint32_t second = weights.code(min(place.channel + 1, run.rows - 1), column);
                           return first | (second << kValueBits);
                         });
}

template <class Weights>
__global__ void __launch_bounds__(kTileThreads)
    repack_scaled_tile(Weights weights, TileLayout layout, uint4* __restrict__ tiles) {
  repack_own_codes(weights, layout, tiles);
}

// The prepared data: one run of tiles, each with its own scales, and then whatever else the format takes.
class ScaledLayer {
 public:
  ScaledLayer(const qc::Call& call, const ScaledTiling& tiling)
      : call_(&call),
        layout_(lay_out(call, tiling)),

        parts_(call.prepared<char>()),
        tiles_(parts_.take<uint4>(tiling.experts * layout_.tile_columns(), layout_.column_chunks).data),
        most_slice_tiles_(tiling.most_slice_tiles) {}

  [[nodiscard]] const TileLayout& layout() const { return layout_; }
  [[nodiscard]] uint4* tiles() const { return tiles_; }
  [[nodiscard]] int64_t padded_columns() const { return int64_t{layout_.tile_columns()} * kTileWidth; }
  [[nodiscard]] size_t bytes() const { return parts_.plan().workspace_bytes; }
  [[nodiscard]] int most_slice_tiles() const { return most_slice_tiles_; }

  // [rows, padded_columns()]
  template <class T>
  View<T> take(int64_t rows) {
    return parts_.take<T>(rows, padded_columns());
  }

  template <class Weights>
  void repack_codes(const Weights& weights) const {
    launch(*call_, repack_scaled_tile<Weights>, grid_of(layout_.tiles, layout_.tile_columns()), kTileThreads, weights,
           layout_, tiles_);
  }

  template <class Weights>
  void repack_scales(const Weights& weights, int group_channels) const {
    const int tile_bytes = layout_.runs[0].tile_scale_chunks * kChunkBytes;
    const int field_bytes = tile_bytes / kTileWidth / (kTileDepth / group_channels);
    launch_cells(*call_, repack_scale_fields<Weights>, {layout_.padded_rows() / group_channels, padded_columns()},
                 weights, layout_, group_channels, field_bytes, tiles());
  }

 private:
  static TileLayout lay_out(const qc::Call& call, const ScaledTiling& tiling) {
    TileLayout layout{.run_count = 1,
                      .tiles = static_cast<int>(ceil_div(tiling.depth, kTileDepth)),
                      .columns = static_cast<int>(call.integer("n")),
                      .natural_rows = true};
    const int scale_chunks = tiling.scale_bytes / kChunkBytes;
    TileRun& run = layout.runs[0];
    run = {.bits = tiling.bits,
           .scale_row_steps = kTileSteps,
           .scale_row_chunks = scale_chunks,
           .tile_scale_chunks = scale_chunks,
           .end_tile = layout.tiles,
           .rows = static_cast<int>(tiling.depth)};
    layout.column_chunks = whole_cache_lines(layout.tiles * (run.tile_chunks() + scale_chunks));
    layout.largest_tile_chunks = whole_cache_lines(run.tile_chunks() + scale_chunks);
    return layout;
  }

  const qc::Call* call_;
  TileLayout layout_;
  Workspace parts_;
  uint4* tiles_;
  int most_slice_tiles_;
};

// Writes x in the form that the tensor cores take, in whole tiles. A cell is a chunk of a row.
//   source     has pair(row, i): the 16-bit values 2i and 2i + 1, which are 0 past the end of the row
//   expanded   [m, padded rows / 2]
template <class Source>
__global__ void expand_activations(Cells cells, Source source, View<uint32_t> expanded) {
  wait_for_earlier_launch();
  if (!cells.has_this_thread()) return;
  const auto first = static_cast<int>(Cells::column() * kQuad);
  Quad<uint32_t> pairs;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) pairs[i] = source.pair(static_cast<int>(Cells::row()), first + i);
  expanded.store(Cells::row(), first, pairs);
}

// Values that need no decoding, as words of four bytes.
template <class T>
struct PlainWords {
  OperandRows<T> rows;

  [[nodiscard]] __device__ uint32_t pair(int row, int word) const {
    constexpr int kValues = kWordBytes / sizeof(T);
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i) bits |= rows(row, word * kValues + i) << (i * 8 * sizeof(T));
    return bits;
  }
};

// One call: its workspace, and its launches.
class ScaledRun {
 public:
  ScaledRun(const qc::Call& call, const ScaledLayer& layer)
      : call_(&call),
        rows_(static_cast<int>(call.integer("m"))),
        split_k_(layer.layout(), rows_),
        workspace_(call),
        product_{{.layout = layer.layout(), .tiles = layer.tiles()}, ScaledOutput(call)} {
    const TileLayout& layout = layer.layout();
    product_.slice_tiles = std::min(split_k_.slice_tiles, layer.most_slice_tiles());
    slices_ = static_cast<int>(ceil_div(layout.tiles, product_.slice_tiles));
    const auto partial_sums = workspace_.take<Quad<float>>(int64_t{slices_} * (slices_ == 1 ? 0 : rows_), quads());
    if (slices_ > 1) product_.partial_sums = partial_sums.data;
    expanded_ = workspace_.take<uint32_t>(is_read_in_place() ? 0 : rows_, layout.padded_rows() / 2);
    // Q8_1 alone has scales that are no tensor of their own.
    const bool keeps_scales = call.text("x_dtype") == "q8_1";
    kept_scales_ = workspace_.take<float>(keeps_scales ? 2 * layout.tiles : 0, rows_);
  }

  [[nodiscard]] size_t workspace_bytes() const { return workspace_.plan().workspace_bytes; }
  // [two for each tile, m]
  [[nodiscard]] View<float> kept_scales() const { return kept_scales_; }

  // For x that the tensor cores take as it is. T is an unsigned integer of its elements' size.
  template <class T>
  void use_plain_activations() {
    const OperandRows<T> x(*call_, "x");
    if (!is_read_in_place()) return expand(PlainWords<T>{x});
    constexpr int kInValue = sizeof(T) == 1 ? 2 : 1;  // The elements in one of the pipeline's 16-bit values.
    product_.x = {call_->data<const uint16_t>("x"), rows_, x.columns / kInValue, rows_, x.stride / kInValue, 0};
  }

  // Once for all columns of tiles, which costs far less than decoding x in each.
  template <class Source>
  void expand(const Source& source) {
    launch_cells_overlapping(*call_, expand_activations<Source>, {rows_, expanded_.columns / kQuad}, source, expanded_);
    const int channels = product_.layout.padded_rows();
    product_.x = {reinterpret_cast<const uint16_t*>(expanded_.data), rows_, channels, rows_, channels, 0};
  }

  void use_row_scales(const ActivationScales& scales) { product_.row_scales = scales; }
  void use_group_scales(const ActivationScales& scales) { product_.group_scales = scales; }

  // The parameters are a format's Warps for the two sizes of block.
  template <class FewRows, class ManyRows>
  void multiply(const typename FewRows::Layer& layer) const {
    if (split_k_.block_rows == kFewRows) {
      launch_blocks<FewRows>(layer);
    } else {
      launch_blocks<ManyRows>(layer);
    }
    if (slices_ > 1)
      launch_cells_overlapping(*call_, add_scaled_slices, {rows_, quads()}, product_.partial_sums, slices_,
                               product_.result);
  }

 private:
  [[nodiscard]] int64_t quads() const { return ceil_div(product_.result.columns, kQuad); }

  // The pipeline copies x in aligned chunks.
  [[nodiscard]] bool is_read_in_place() const {
    const bool is_int8 = call_->text("x_dtype") == "int8";
    if (call_->integer("x_quantized") != 0 && !is_int8) return false;
    const int chunk_values = is_int8 ? kChunkBytes : kChunkValues;
    return call_->integer("k") % chunk_values == 0 && call_->tensor("x").strides[0] % chunk_values == 0;
  }

  template <class Warp>
  void launch_blocks(const typename Warp::Layer& layer) const {
    ScaledProduct product = product_;
    product.layout.largest_tile_chunks += kGroupScaleChunks<Warp>;
    const int shared_bytes = allow_shared_bytes<Warp>(multiply_scaled<Warp>, product.layout);
    const dim3 grid = grid_of(product.layout.tile_columns(), ceil_div(rows_, Warp::kRows), slices_);
    launch_overlapping(*call_, multiply_scaled<Warp>, {grid, kTileThreads, shared_bytes}, product, layer);
  }

  const qc::Call* call_;
  int rows_;
  SplitK split_k_;
  Workspace workspace_;
  int slices_ = 1;
  View<uint32_t> expanded_{};
  View<float> kept_scales_{};
  ScaledProduct product_;
};

// The scales [m, 1] or [1, 1] in a tensor.
inline ActivationScales row_scales_in(const qc::Call& call, std::string_view name) {
  return {.data = call.data<const float>(name), .row_stride = call.tensor(name).shape[0] > 1 ? 1 : 0};
}

template <class Matmul>
qc::Kernel scaled_product(const char* name, const char* contract) {
  return {.name = name,
          .contract = contract,
          .arithmetic = kScaledArithmetic,
          .plan =
              [](const qc::Call& call) {
                refuse_oversized(call);
                const Matmul matmul(call);

                const ScaledRun run(call, matmul.layer);
                return qc::Plan{matmul.layer.bytes(), run.workspace_bytes()};
              },
          .prepare = [](const qc::Call& call) { Matmul(call).prepare(call); },
          .run =
              [](const qc::Call& call) {
                if (call.integer("m") == 0) return;
                const Matmul matmul(call);
                ScaledRun run(call, matmul.layer);
                matmul.run(call, run);
              }};
}

}  // namespace kernels
