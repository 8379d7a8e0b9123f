// moe.matmul with FP8 weights, and FP8 or 16-bit activations.
#include "kernels/experts/run.cuh"
#include "kernels/experts/stack.cuh"
#include "kernels/matmul/scaled/fp8_operands.cuh"
#include "kernels/matmul/scaled/fp8_warp.cuh"

namespace kernels {
namespace {

struct Fp8Stack {
  Stack<const uint8_t> codes;  // [experts, n, k]
  Stack<const float> scales;   // Each expert's are [1, 1], [n, 1], or with blocks [n / 128, k / 128].
  int exponent_bits;
  bool has_blocks;
};

// A cell is the scale of one column of one expert, or of padding.
__global__ void spread_expert_scales(Cells cells, Fp8Stack stack, View<float> column_scales) {
  if (!cells.has_this_thread()) return;
  const View<const float> scales = stack.scales.of_expert(static_cast<int>(Cells::row()));
  column_scales(Cells::row(), Cells::column()) =
      stack.has_blocks ? 1 : scales(min(Cells::column(), scales.rows - 1), 0);
}

// The grid is [tiles, n / 128, experts]. With blocks, a tile also gets a chunk with the scale of its own.
__global__ void __launch_bounds__(kTileThreads)
    repack_fp8_expert_tile(Fp8Stack stack, TileLayout layout, uint4* all_tiles, View<float> column_scales) {
  const auto expert = static_cast<int>(blockIdx.z);
  uint4* tiles = all_tiles + first_chunk_of(layout, expert);
  if (LayerPlace(0).column < layout.columns) {
    const OperandRows<uint8_t> codes(stack.codes.of_expert(expert));
    repack_own_codes(Fp8Weights{codes, stack.exponent_bits, &column_scales(expert, 0)}, layout, tiles);
  } else {
    clear_lane_words(own_tile_words(layout, tiles), static_cast<int>(threadIdx.x), layout.runs[0].bits);
  }
  if (!stack.has_blocks || threadIdx.x != 0) return;
  const float scale = stack.scales.of_expert(expert)(blockIdx.y, blockIdx.x * kTileDepth / kFp8BlockSide);
  tiles[int64_t{blockIdx.y} * layout.column_chunks + layout.runs[0].first_scale_chunk() + blockIdx.x] = {
      __float_as_uint(scale), 0, 0, 0};
}

struct Fp8ExpertArguments {
  Fp8Arguments first;  // Those of expert 0.
  int64_t padded_columns;

  [[nodiscard]] __device__ Fp8Arguments of_expert(int expert) const {
    Fp8Arguments own = first;
    own.column_scales += expert * padded_columns;
    return own;
  }
};

class Fp8Experts {
 public:
  explicit Fp8Experts(const qc::Call& call)
      : call_(&call),
        stack_{{call, "weight"},
               {call, "weight_scale"},
               fp8_exponent_bits(call.text("weight_dtype")),
               call.text("weight_scaling") == "block"},
        layer_(call, {.bits = 8,
                      .scale_bytes = stack_.has_blocks ? kChunkBytes : 0,
                      .depth = call.integer("k"),
                      .experts = call.integer("experts")}),
        column_scales_(layer_.take<float>(call.integer("experts"))) {}

  [[nodiscard]] qc::Plan plan() const {
    refuse_oversized(*call_);
    return {layer_.bytes(), start().workspace_bytes()};
  }

  void prepare() const {
    const TileLayout& layout = layer_.layout();
    launch_cells(*call_, spread_expert_scales, {column_scales_.rows, column_scales_.columns}, stack_, column_scales_);
    launch(*call_, repack_fp8_expert_tile, grid_of(layout.tiles, layout.tile_columns(), column_scales_.rows),
           kTileThreads, stack_, layout, layer_.tiles(), column_scales_);
  }

  void run() const {
    const qc::Call& call = *call_;
    ExpertRun run = start();
    if (run.is_empty()) return;
    const bool has_groups = call.text("x_scaling") == "group";
    if (call.integer("x_quantized") != 0) {
      run.gather(ForAnyExpert<Fp8Activations>{{{call, "x"}, fp8_exponent_bits(call.text("x_dtype"))}});
      if (has_groups) {
        const auto scales = view<const float>(call, "x_scale");
        run.product.group_scales = {.data = scales.data, .row_stride = scales.columns, .group_stride = 1};
      } else {
        run.product.row_scales = row_scales_in(call, "x_scale");
      }
    } else if (run.must_gather()) {
      run.gather(ForAnyExpert<PlainWords<uint16_t>>{{{call, "x"}}});
    }
    const Fp8ExpertArguments arguments{{stack_.exponent_bits, column_scales_.data, stack_.has_blocks, has_groups},
                                       column_scales_.columns};
    if (call.text("x_dtype") == "bf16") {
      multiply<nv_bfloat16>(run, arguments);
    } else {
      multiply<half>(run, arguments);
    }
  }

 private:
  [[nodiscard]] ExpertRun start() const {
    return {*call_, layer_.layout(), layer_.tiles(), call_->integer("x_quantized") != 0};
  }

  template <class T>
  static void multiply(const ExpertRun& run, const Fp8ExpertArguments& arguments) {
    using Few = Fp8Warp<T, kFewRows>;
    using Many = Fp8Warp<T, kManyRows>;
    if (run.has_few_rows()) {
      run.multiply<Few>(multiply_scaled_experts<Few, Fp8ExpertArguments>, arguments);
    } else {
      run.multiply<Many>(multiply_scaled_experts<Many, Fp8ExpertArguments>, arguments);
    }
  }

  const qc::Call* call_;
  Fp8Stack stack_;
  ScaledLayer layer_;
  View<float> column_scales_;  // [experts, n], padded to whole tiles.
};

const qc::Registration kFp8Experts({.name = "moe.matmul.fp8",
                                    .contract = "moe.matmul",
                                    .arithmetic = "accumulator=f32 reduction=f32 weights=exact router_weights=exact",
                                    .plan = [](const qc::Call& call) { return Fp8Experts(call).plan(); },
                                    .prepare = [](const qc::Call& call) { Fp8Experts(call).prepare(); },
                                    .run = [](const qc::Call& call) { Fp8Experts(call).run(); },
                                    .format = "fp8"});

}  // namespace
}  // namespace kernels
