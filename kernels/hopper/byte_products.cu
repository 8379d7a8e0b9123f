// The products with FP8 weights, and with int8 weights and activations (docs/formats/fp8.md).
#include "kernels/hopper/scaled_steps.cuh"

namespace kernels::wgmma {
namespace {

ScaledTiling byte_pair_tiling(const qc::Call& call, int scale_bytes) {
  return {.bits = kValueBits, .scale_bytes = scale_bytes, .depth = ceil_div(call.integer("k"), 2)};
}

struct Fp8Product : ColumnScaled {
  static constexpr const char* kContract = "fp8.matmul";
  static constexpr const char* kFormat = "fp8";
  static constexpr const char* kAccepts = "weight_dtype=e4m3 x_dtype=e4m3,f16,bf16";
  static constexpr const char* kArithmetic = "accumulator=f32 reduction=f32 weights=exact inner_bits=14 promote=128";

  using ColumnScaled::ColumnScaled;

  static ScaledTiling tiling(const qc::Call& call) {
    if (has_byte_activations(call)) return byte_pair_tiling(call, kChunkBytes);
    return {.bits = 8, .scale_bytes = kChunkBytes, .depth = call.integer("k")};
  }

  void prepare(const LayerCall& own) const {
    Stack<const float> of_blocks = own.stack<float>("weight_scale");
    Stack<const float> of_columns = of_blocks;
    if (own.call.text("weight_scaling") == "block") {
      of_columns.data = nullptr;
    } else {
      of_blocks.data = nullptr;
    }
    spread_scales(own.call, of_columns, column_scales);
    const StackedBytes bytes{own.stack<uint8_t>("weight")};
    if (has_byte_activations(own.call)) {
      repack_stack(own.call, own.layer, own.experts, StackedFp8<false>{bytes, of_blocks, column_scales});
    } else {
      repack_stack(own.call, own.layer, own.experts, StackedFp8<true>{bytes, of_blocks, column_scales});
    }
  }

  template <bool kIsGrouped>
  void run(const qc::Call& call, ExpertProduct& product) const {
    if (call.text("x_dtype") == "f16")
      return multiply_product<WidenedFp8Operand<half>, kIsGrouped>(call, product, finish(call));
    if (call.text("x_dtype") == "bf16")
      return multiply_product<WidenedFp8Operand<nv_bfloat16>, kIsGrouped>(call, product, finish(call));
    // A scale of a whole row is taken for that of each of its groups.
    const auto scales = view<const float>(call, "x_scale");
    product.group_scales = {scales.data, scales.rows > 1 ? scales.columns : 0, scales.columns > 1 ? 1 : 0};
    multiply_product<Fp8Operand, kIsGrouped>(call, product, finish(call));
  }
};

struct W8A8Product : ColumnScaled {
  static constexpr const char* kContract = "w8a8.matmul";
  static constexpr const char* kFormat = "w8a8";
  // A term (q - z) w is at most 255 * 128 in magnitude, so an int32 holds the sum of so many.
  static constexpr const char* kAccepts = "k<=65536";
  static constexpr const char* kArithmetic = kScaledArithmetic;

  View<int> weight_sums;

  explicit W8A8Product(LayerCall& own) : ColumnScaled(own), weight_sums(own.layer.take<int>(own.experts)) {}

  static ScaledTiling tiling(const qc::Call& call) { return byte_pair_tiling(call, 0); }

  void prepare(const LayerCall& own) const {
    spread_scales(own.call, own.stack<float>("weight_scale"), column_scales);
    if (own.call.integer("has_zero_point") != 0)
      launch_cells(own.call, sum_columns<int8_t>, {weight_sums.rows, weight_sums.columns}, own.stack<int8_t>("weight"),
                   weight_sums);
    repack_stack(own.call, own.layer, own.experts, StackedBytes{own.stack<uint8_t>("weight")});
  }

  template <bool kIsGrouped>
  void run(const qc::Call& call, const ExpertProduct& product) const {
    const int* zero_points = call.integer("has_zero_point") != 0 ? call.data<const int>("x_zero_point") : nullptr;
    multiply_product<ByteOperand<int8_t>, kIsGrouped>(
        call, product, W8A8Finish{finish(call), weight_sums.read_only(), row_scales_in(call, "x_scale"), zero_points});
  }
};

const qc::Registration kFp8(ScaledSteps<Fp8Product, false>::kernel("fp8.matmul.wgmma"));
const qc::Registration kFp8Stacks(ScaledSteps<Fp8Product, true>::kernel("moe.matmul.fp8.wgmma"));
const qc::Registration kW8A8(ScaledSteps<W8A8Product, false>::kernel("w8a8.matmul.wgmma"));
const qc::Registration kW8A8Stacks(ScaledSteps<W8A8Product, true>::kernel("moe.matmul.w8a8.wgmma"));

}  // namespace
}  // namespace kernels::wgmma
