// A GPTQ layer, whose rows may be in any group.
#pragma once

#include "kernels/matmul/gptq_decoder.cuh"
#include "kernels/matmul/repack.cuh"

namespace kernels {

static __global__ void count_group_rows(const int* __restrict__ g_idx, int rows, int* __restrict__ counts) {
  if (flat_thread() < rows) atomicAdd(&counts[g_idx[flat_thread()]], 1);
}

// A warp for each group: it finds where the padded groups before it end, and appends its own rows in order.
static __global__ void place_group_rows(const int* __restrict__ g_idx, int rows, const int* __restrict__ counts,
                                        int* __restrict__ sources) {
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
    const int* g_idx = call.data<const int>("g_idx");
    const int rows = layout.runs[0].rows;
    clear_sources(call, layout, sources_);
    check(cudaMemsetAsync(counts_.data, 0, counts_.columns * sizeof(int), stream_of(call)));
    launch_flat(call, count_group_rows, rows, g_idx, rows, counts_.data);
    launch(call, place_group_rows, grid_of(counts_.columns), kWarpSize, g_idx, rows, counts_.data, sources_);
    repack_run(call, layout, layout.runs[0], decoder, sources_);
  }
  void prepare(const qc::Call& call, const TileLayout& layout) const { prepare(call, layout, Decoder(call)); }

 private:
  int* sources_;
  View<int> counts_;
};

}  // namespace kernels
