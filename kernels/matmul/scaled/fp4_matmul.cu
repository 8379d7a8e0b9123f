// The products with MXFP4 and NVFP4 weights, and activations of the same format or of 16 bits (docs/formats/fp4.md).

#include "kernels/matmul/scaled/fp4_operands.cuh"

namespace kernels {
namespace {

// Each code times its block's scale, which is exact.
template <class Scales>
struct Fp4Activations {
  Fp4Rows rows;

  [[nodiscard]] __device__ uint32_t pair(int row, int i) const {
    const float scale = Scales::value(rows.scale_code(row, 2 * i / Scales::kBlockChannels));
    const float first = cast::e2m1_value(rows.nibble(row, 2 * i));
    const float second = cast::e2m1_value(rows.nibble(row, 2 * i + 1));
    return rounded_pair<typename Scales::Expanded>(first * scale, second * scale);
  }
};

template <class Scales, template <class, int> class Warp>
struct Fp4Matmul {
  static constexpr int kBlockChannels = Scales::kBlockChannels;

  ScaledLayer layer;

  explicit Fp4Matmul(const qc::Call& call)
      : layer(call, {.bits = 4, .scale_bytes = kTileWidth * kTileDepth / kBlockChannels, .depth = call.integer("k")}) {}

  void prepare(const qc::Call& call) const {
    const Fp4Weights<Scales> weights{{call, "weight", kBlockChannels}};
    layer.repack_codes(weights);
    layer.repack_scales(weights, kBlockChannels);
  }

  static void multiply(const qc::Call& call, ScaledRun& product,
                       const typename Warp<half, kFewRows>::Layer& arguments) {
    bool is_half = call.text("x_dtype") == "f16";
    if (call.integer("x_quantized") == 0) {
      product.use_plain_activations<uint16_t>();
    } else {
      product.expand(Fp4Activations<Scales>{{call, "x", kBlockChannels}});
      is_half = std::is_same_v<typename Scales::Expanded, half>;
    }
    if (is_half) {
      product.multiply<Warp<half, kFewRows>, Warp<half, kManyRows>>(arguments);
    } else {
      product.multiply<Warp<nv_bfloat16, kFewRows>, Warp<nv_bfloat16, kManyRows>>(arguments);
    }
  }
};

struct Mxfp4Matmul : Fp4Matmul<Mxfp4Scales, Mxfp4Warp> {
  using Fp4Matmul::Fp4Matmul;

  static void run(const qc::Call& call, ScaledRun& product) { multiply(call, product, {}); }
};

struct Nvfp4Matmul : Fp4Matmul<Nvfp4Scales, Nvfp4Warp> {
  using Fp4Matmul::Fp4Matmul;

  static void run(const qc::Call& call, ScaledRun& product) {
    if (call.integer("x_quantized") != 0) product.use_row_scales(row_scales_in(call, "x_global_scale"));
    multiply(call, product, {call.data<const float>("weight_global_scale")});
  }
};

const qc::Registration kMxfp4Matmul(scaled_product<Mxfp4Matmul>("mxfp4.matmul.mma", "mxfp4.matmul"));
const qc::Registration kNvfp4Matmul(scaled_product<Nvfp4Matmul>("nvfp4.matmul.mma", "nvfp4.matmul"));

}  // namespace
}  // namespace kernels
