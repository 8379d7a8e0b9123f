// EXL2's product. All widths of a matrix go through one launch.
#include "kernels/layout/exl2_readable.cuh"
#include "kernels/matmul/product.cuh"
#include "kernels/matmul/repack.cuh"

namespace kernels {
namespace {

// A scale row keeps the checkpoint's 4-bit scale codes, and then their step. So a ScaleAndZero's scale is the step, and
// its zero the code.
struct Exl2Kind : HalfScales<2, 3, 4, 5, 6, 8> {
  static constexpr bool kWholeQuads = false;
  static constexpr bool kOneRun = false;
  static constexpr int kCodeBytes = ByteFields::bytes(kNibbleBits);
  static constexpr int kCodeWords = kCodeBytes / sizeof(uint32_t);

  static constexpr int bytes(ZeroFields /*zeros*/) { return kCodeBytes + kChunkBytes; }

  __device__ static void write(uint32_t* scale_row, int octet, ZeroFields /*zeros*/, const OctetScales& columns) {
    ByteFields::write(scale_row, octet, kNibbleBits, columns, 0);
    if (octet == 0) store_whole(scale_row + kCodeWords, Quad<uint32_t>{Format<half>::bits(columns[0].scale)});
  }

  template <class T>
  struct Reader {
    ByteFields codes;
    ScaleLifter<T, kWidest> lifted;

    __device__ Reader(const TileRun& run, int quad) : codes(0, {kNibbleBits, 0}, quad), lifted(run) {}

    __device__ LaneScales operator()(uint32_t scale_row) const {
      const half step = __ushort_as_half(load_shared<uint16_t>(scale_row + kCodeBytes));
      const Quad<uint32_t> stored = codes.read(scale_row);
      Quad<float> scales;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) scales[i] = __half2float(exl2_scale(stored[i], step));
      return lifted(scales, {});
    }
  };
};

// For one run.
struct Exl2Decoder {
  using Kind = Exl2Kind;

  View<const uint32_t> words;    // [rows * bits / 32, n]: the run's part of q_weight.
  View<const uint32_t> q_scale;  // [groups, n / 8]
  const half* q_scale_max;       // [groups]
  const int* perm;               // [k]
  float step_ratio;
  TileRun run;
  int first_group;

  [[nodiscard]] __device__ uint32_t code(int row, int column) const {
    return stream_value(row - run.first_row, run.bits, [&](int word) { return words(word, column); });
  }
  [[nodiscard]] __device__ ScaleAndZero scale_and_zero(int row, int column) const {
    const int group = first_group + (row - run.first_row) / run.group_size;
    return {__half2float(exl2_step(q_scale_max[group], step_ratio)),
            static_cast<int>(nibble(q_scale(group, column / kOctet), column % kOctet))};
  }
  [[nodiscard]] __device__ int channel(int row) const { return perm[row]; }
};

class Exl2Layer {
 public:
  using Kind = Exl2Decoder::Kind;

  static TileLayout layout(const qc::Call& call) {
    refuse_unreadable(call);
    return lay_out_tiles<Kind>(call, exl2_runs(call), RowOrder::kPermuted, kSymmetric);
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
      repack_run(call, layout, decoder.run, decoder, sources_);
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
