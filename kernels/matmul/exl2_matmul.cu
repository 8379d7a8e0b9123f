// EXL2's product. All widths of a matrix go through one launch.
#include "kernels/layout/exl2_readable.cuh"
#include "kernels/matmul/gptq_decoder.cuh"
#include "kernels/matmul/product.cuh"
#include "kernels/matmul/repack.cuh"

namespace kernels {
namespace {

struct Exl2Kind : HalfScales<2, 3, 4, 5, 6, 8> {
  static constexpr bool kWholeQuads = false;
};

// For one run.
struct Exl2Decoder {
  using Kind = Exl2Kind;

  View<const uint32_t> words;  // From the run's first row.
  View<const uint32_t> q_scale;
  const half* q_scale_max;
  const int* perm;
  float step_ratio;
  TileRun run;
  int first_group;

  [[nodiscard]] __device__ uint32_t code(int row, int column) const {
    return stream_value(row - run.first_row, run.bits, [&](int word) { return words(word, column); });
  }
  [[nodiscard]] __device__ ColumnGrid grid(int row, int column) const {
    const int group = first_group + (row - run.first_row) / run.group_size;
    const half scale =
        exl2_scale(nibble(q_scale(group, column / kOctet), column % kOctet), exl2_step(q_scale_max[group], step_ratio));
    return {__half2float(scale), 1 << (run.bits - 1)};
  }
  [[nodiscard]] __device__ int channel(int row) const { return perm[row]; }
};

class Exl2Layer {
 public:
  using Kind = Exl2Decoder::Kind;

  static TileLayout layout(const qc::Call& call) {
    refuse_unreadable(call);
    return lay_out_tiles(call, exl2_runs(call), RowOrder::kPermuted);
  }

  Exl2Layer(const qc::Call& call, const TileLayout& layout, Workspace& workspace)
      : sources_(take_sources(workspace, layout)), perm_(workspace.take<int>(1, call.integer("k"))) {}

  void prepare(const qc::Call& call, const TileLayout& layout) const {
    launch_flat(call, invert_order, perm_.columns, call.data<const int>("q_invperm"), perm_.columns, perm_.data);
    place_sorted(call, layout, sources_);
    auto words = view<const uint32_t>(call, "q_weight");
    const TileRun* tiles = layout.runs;
    for (const Exl2Run& run : exl2_runs(call)) {
      const Exl2Decoder decoder{words,
                                view<const uint32_t>(call, "q_scale"),
                                call.data<const half>("q_scale_max"),
                                perm_.data,
                                exl2_step_ratio(call),
                                *tiles++,
                                static_cast<int>(run.first_group)};
      with_activation_type(
          call, [&](auto type) { repack_run<decltype(type)>(call, layout, decoder.run, decoder, sources_); });
      words.data += words_of(run) * words.columns;
    }
  }

 private:
  int* sources_;
  View<int> perm_;
};

const qc::Registration kExl2Matmul(ProductSteps<Exl2Layer>::kernel("exl2.matmul.mma", "exl2.matmul"));

}  // namespace
}  // namespace kernels
