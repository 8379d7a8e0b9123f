// A GPTQ layer, whose rows may be in any group.
#pragma once

#include "kernels/matmul/gptq_decoder.cuh"
#include "kernels/matmul/repack.cuh"

namespace kernels {

// In both kernels, blockIdx.y is the layer, of which a stack of experts has several.
static __global__ void count_group_rows(View<const int> g_idx, View<int> counts) {
  if (flat_thread() < g_idx.columns) atomicAdd(&counts(blockIdx.y, g_idx(blockIdx.y, flat_thread())), 1);
}

// A warp for each group: it finds where the padded groups before it end, and appends its own rows in order.
static __global__ void place_group_rows(View<const int> all_g_idx, View<int> all_counts, View<int> all_sources) {
  const int* g_idx = &all_g_idx(blockIdx.y, 0);
  const int* counts = &all_counts(blockIdx.y, 0);
  int* sources = &all_sources(blockIdx.y, 0);
  const auto rows = static_cast<int>(all_g_idx.columns);
  const auto group = static_cast<int>(blockIdx.x);
  const auto lane = static_cast<int>(threadIdx.x);
  int steps = 0;
#pragma unroll 1
  for (int earlier = lane; earlier < group; earlier += kWarpSize)
    steps += (counts[earlier] + kStepRows - 1) / kStepRows;
  int next = __reduce_add_sync(kAllLanes, steps) * kStepRows;
#pragma unroll 1
  for (int row = lane; row - lane < rows; row += kWarpSize) {
    const bool member = row < rows && g_idx[row] == group;
    const unsigned members = __ballot_sync(kAllLanes, member ? 1 : 0);
    if (member) sources[next + __popc(members & code_mask(lane))] = row;
    next += __popc(members);
  }
}

// Sorts the rows of each layer by its g_idx.
//   counts    [layers, groups], scratch memory
//   sources   [layers, padded rows]: gets the stored row of each, or kNoRow
inline void place_by_group(const qc::Call& call, View<int> counts, View<int> sources) {
  const auto g_idx = view<const int>(call, "g_idx");
  check(cudaMemsetAsync(sources.data, kNoRow, sources.rows * sources.columns * sizeof(int), stream_of(call)));
  check(cudaMemsetAsync(counts.data, 0, counts.rows * counts.columns * sizeof(int), stream_of(call)));
  launch(call, count_group_rows, grid_of(ceil_div(g_idx.columns, kBlockThreads), g_idx.rows), kBlockThreads, g_idx,
         counts);
  launch(call, place_group_rows, grid_of(counts.columns, counts.rows), kWarpSize, g_idx, counts, sources);
}

template <class Decoder = GptqDecoder>
class GptqLayer {
 public:
  using Kind = typename Decoder::Kind;

  static TileLayout layout(const qc::Call& call) {
    return uniform_tiles<Kind>(call, call.integer("bits"), static_cast<RowOrder>(call.integer("act_order")),
                               gptq_zero_fields(call, call.integer("bits")));
  }

  GptqLayer(const qc::Call& call, const TileLayout& layout, Workspace& workspace)
      : sources_(take_sources(workspace, layout)), counts_(workspace.take<int>(1, call.integer("groups"))) {}

  void prepare(const qc::Call& call, const TileLayout& layout, const Decoder& decoder) const {
    if (call.integer("act_order") == 0) return repack_sorted(call, layout, decoder, sources_);
    place_by_group(call, counts_, {sources_, 1, layout.padded_rows()});
    repack_run(call, layout, layout.runs[0], decoder, sources_);
  }
  void prepare(const qc::Call& call, const TileLayout& layout) const { prepare(call, layout, Decoder(call)); }

 private:
  int* sources_;
  View<int> counts_;
};

}  // namespace kernels
