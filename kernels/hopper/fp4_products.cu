// The products with MXFP4 and NVFP4 weights (docs/formats/fp4.md). Hopper has no FP4 tensor cores, so x has 16 bits.
#include "kernels/hopper/scaled_steps.cuh"

namespace kernels::wgmma {
namespace {

ScaledTiling fp4_tiling(const qc::Call& call, int block_channels) {
  return {.bits = 4, .scale_bytes = kTileWidth * kTileDepth / block_channels, .depth = call.integer("k")};
}

struct Mxfp4Product {
  static constexpr const char* kContract = "mxfp4.matmul";
  static constexpr const char* kFormat = "mxfp4";
  static constexpr const char* kAccepts = "x_dtype=bf16";
  // The rounding changes a weight only where it overflows.
  static constexpr const char* kArithmetic = "accumulator=f32 reduction=f32 weights=rounded";

  explicit Mxfp4Product(const LayerCall& /*own*/) {}

  static ScaledTiling tiling(const qc::Call& call) { return fp4_tiling(call, kMxfp4Channels); }

  static void prepare(const LayerCall& own) {
    repack_stack(own.call, own.layer, own.experts, StackedFp4<Mxfp4Scales>(own.call, own.is_grouped));
  }

  template <bool kIsGrouped>
  static void run(const qc::Call& call, const ExpertProduct& product) {
    multiply_product<Fp4Operand<nv_bfloat16, Mxfp4Column>, kIsGrouped>(
        call, product, PlainFinish<ScaledExpertOutput>{ScaledExpertOutput(call)});
  }
};

struct Nvfp4Product : ColumnScaled {
  static constexpr const char* kContract = "nvfp4.matmul";
  static constexpr const char* kFormat = "nvfp4";
  static constexpr const char* kAccepts = "x_dtype=f16,bf16";
  static constexpr const char* kArithmetic = kScaledArithmetic;

  using ColumnScaled::ColumnScaled;

  static ScaledTiling tiling(const qc::Call& call) { return fp4_tiling(call, kNvfp4Channels); }

  void prepare(const LayerCall& own) const {
    spread_scales(own.call, own.stack<float>("weight_global_scale"), column_scales);
    repack_stack(own.call, own.layer, own.experts, StackedFp4<Nvfp4Scales>(own.call, own.is_grouped));
  }

  template <bool kIsGrouped>
  void run(const qc::Call& call, const ExpertProduct& product) const {
    if (call.text("x_dtype") == "f16")
      return multiply_product<Fp4Operand<half, Nvfp4Column<half>>, kIsGrouped>(call, product, finish(call));
    multiply_product<Fp4Operand<nv_bfloat16, Nvfp4Column<nv_bfloat16>>, kIsGrouped>(call, product, finish(call));
  }
};

const qc::Registration kMxfp4(ScaledSteps<Mxfp4Product, false>::kernel("mxfp4.matmul.wgmma"));
const qc::Registration kMxfp4Stacks(ScaledSteps<Mxfp4Product, true>::kernel("moe.matmul.mxfp4.wgmma"));
const qc::Registration kNvfp4(ScaledSteps<Nvfp4Product, false>::kernel("nvfp4.matmul.wgmma"));
const qc::Registration kNvfp4Stacks(ScaledSteps<Nvfp4Product, true>::kernel("moe.matmul.nvfp4.wgmma"));

}  // namespace
}  // namespace kernels::wgmma
