// `prepare` and `run` of moe.matmul for integer codes with fp16 scales. A format is a class with:
//
//   a constructor from the qc::Call
//   Kind                          as in matmul/scales.cuh
//   layout(call)                  one expert's TileLayout
//   has_own_orders(call)          whether each expert sorts its rows by a g_idx of its own
//   decoder_of(expert)            on the device: that expert's decoder, as in matmul/repack.cuh
#pragma once

#include "kernels/experts/run.cuh"
#include "kernels/matmul/gptq_layer.cuh"

namespace kernels {

// All that the repacking needs besides the weights.
struct ExpertRepack {
  TileLayout layout;
  PreparedLayer prepared;
  View<int> sources;  // [experts or 1, padded rows]: the stored row of each, or kNoRow.
  bool gated;

  [[nodiscard]] __device__ const int* sources_of(int expert) const {
    return &sources(sources.rows == 1 ? 0 : expert, 0);
  }
  [[nodiscard]] __device__ PreparedLayer layer_of(int expert) const {
    PreparedLayer own = prepared;
    own.tiles += first_chunk_of(layout, expert);
    own.channels += int64_t{expert} * layout.padded_rows();
    return own;
  }
};

// The grid is [tiles, n / 128, experts]. A block also writes the scale rows that start in its tile.
template <class Experts>
__global__ void __launch_bounds__(kTileThreads) repack_expert_tile(Experts experts, ExpertRepack repack) {
  constexpr int kOctets = kTileWidth / kScaleOctet;
  const auto expert = static_cast<int>(blockIdx.z);
  const auto decoder = experts.decoder_of(expert);
  const TileLayout& layout = repack.layout;
  const TileRun& run = layout.runs[0];
  const int* sources = repack.sources_of(expert);
  const PreparedLayer layer = repack.layer_of(expert);
  repack_own_tile(decoder, run, layout.column_chunks, layout.columns, repack.gated, sources, layer);

  const int tile_step = static_cast<int>(threadIdx.x) / kOctets;
  const int step = static_cast<int>(blockIdx.x) * kTileSteps + tile_step;
  if (tile_step >= kTileSteps || step % run.scale_row_steps != 0) return;
  const auto octet = static_cast<int>(blockIdx.y * kOctets + threadIdx.x % kOctets);
  repack_scale_octet(step / run.scale_row_steps, octet, decoder, run, layout.column_chunks, layout.columns,
                     repack.gated, sources, layer);
}

// x with its channels in the order of an expert's tiles.
struct SortedChannels {
  const uint16_t* x;
  int64_t row_stride;
  View<const int> channels;  // [experts, padded rows]: the column of x for each, or -1 for zeros.

  [[nodiscard]] __device__ uint32_t pair(int expert, int token, int i) const {
    const Vector<int, 2> from = channels.load<2>(expert, 2 * i);
    const auto value = [&](int channel) -> uint32_t {
      return x[token * row_stride + max(channel, 0)] & (channel < 0 ? 0 : UINT16_MAX);
    };
    return value(from[0]) | (value(from[1]) << 16);
  }
};

// A Run is an ExpertCall with multiply_integers.
template <class Experts, class Run = ExpertRun>
class IntegerExperts {
 public:
  explicit IntegerExperts(const qc::Call& call)
      : call_(&call),
        experts_(call.integer("experts")),
        layout_(Experts::layout(call)),
        prepared_(call, layout_, experts_),
        preparing_(call),
        sources_(preparing_.take<int>(Experts::has_own_orders(call) ? experts_ : 1, layout_.padded_rows())),
        counts_(preparing_.take<int>(sources_.rows, call.integer("groups"))) {}

  [[nodiscard]] qc::Plan plan() const {
    refuse_oversized(*call_);
    return {prepared_.bytes, std::max(preparing_.plan().workspace_bytes, start().workspace_bytes())};
  }

  void prepare() const {
    const qc::Call& call = *call_;
    if (Experts::has_own_orders(call)) {
      place_by_group(call, counts_, sources_);
    } else {
      place_sorted(call, layout_, sources_.data);
    }
    launch(call, repack_expert_tile<Experts>, grid_of(layout_.tiles, layout_.tile_columns(), experts_), kTileThreads,
           Experts(call), ExpertRepack{layout_, prepared_, sources_, call.integer("swiglu") != 0});
  }

  [[nodiscard]] Run start() const { return {*call_, layout_, prepared_.tiles, !layout_.natural_rows}; }

  void finish(Run& run) const {
    if (run.is_empty()) return;
    if (run.must_gather()) {
      const RouteActivations& x = run.product.x;
      run.gather(SortedChannels{x.data, x.row_stride, {prepared_.channels, experts_, layout_.padded_rows()}});
    }
    with_activation_type(*call_, [&]<class T>(T) { run.template multiply_integers<T, typename Experts::Kind>(); });
  }

 private:
  const qc::Call* call_;
  int64_t experts_;
  TileLayout layout_;
  PreparedLayer prepared_;
  Workspace preparing_;  // `prepare` uses the same memory as `run`.
  View<int> sources_;
  View<int> counts_;
};

}  // namespace kernels
