// `plan`, `prepare` and `run` of the scaled formats, dense and grouped. A format is a class with:
//
//   kContract, kFormat, kAccepts, kArithmetic   as in a qc::Kernel
//   tiling(call)                                a ScaledTiling
//   a constructor from a LayerCall, which takes what more it needs of the prepared data
//   prepare(layer)
//   run<kIsGrouped>(call, product)              x is already in place in the ExpertProduct
#pragma once

#include "kernels/experts/run.cuh"
#include "kernels/hopper/launch.cuh"
#include "kernels/hopper/scaled_operands.cuh"
#include "kernels/hopper/scaled_repack.cuh"

namespace kernels::wgmma {

struct LayerCall {
  const qc::Call& call;
  bool is_grouped;
  int64_t experts;
  ScaledLayer layer;

  LayerCall(const qc::Call& own_call, bool grouped, const ScaledTiling& tiling)
      : call(own_call),
        is_grouped(grouped),
        experts(grouped ? call.integer("experts") : 1),
        layer(call,
              {.bits = tiling.bits, .scale_bytes = tiling.scale_bytes, .depth = tiling.depth, .experts = experts}) {}

  template <class T>
  [[nodiscard]] Stack<const T> stack(std::string_view name) const {
    return {call, name, is_grouped};
  }
};

inline bool has_byte_activations(const qc::Call& call) { return call.integer("x_quantized") != 0; }

// The operands of a dense call, with x in place or copied to aligned rows. It offers what an ExpertCall does.
class DenseCall {
 public:
  DenseCall(const qc::Call& call, const TileLayout& layout, const uint4* tiles, bool converts, int value_elements)
      : call_(&call), workspace_(call) {
    const qc_tensor& x = call.tensor("x");
    const auto rows = static_cast<int>(call.integer("m"));
    const Activations in_place{static_cast<const uint16_t*>(x.data), rows,
                               static_cast<int>(x.shape[1] / value_elements), rows, x.strides[0] / value_elements};
    product = dense_product(layout, tiles, in_place);
    const bool copies =
        converts || x.shape[1] % value_elements != 0 || x.strides[0] % (int64_t{kChunkValues} * value_elements) != 0;
    copied_ = workspace_.take<uint32_t>(copies ? rows : 0, layout.padded_rows() / 2);
  }

  [[nodiscard]] size_t workspace_bytes() const { return workspace_.plan().workspace_bytes; }
  [[nodiscard]] bool is_empty() const { return product.rows.routes == 0; }
  [[nodiscard]] bool must_gather() const { return copied_.rows != 0; }

  template <class Source>
  void gather(const ForAnyExpert<Source>& rows) {
    launch_cells_overlapping(*call_, expand_activations<Source>, {copied_.rows, copied_.columns / kQuad}, rows.source,
                             copied_);
    const int channels = product.layout.padded_rows();
    product.x = {reinterpret_cast<const uint16_t*>(copied_.data), channels, channels, 1};
  }

  ExpertProduct product{};

 private:
  const qc::Call* call_;
  Workspace workspace_;
  View<uint32_t> copied_{};
};

template <class Matmul, bool kIsGrouped>
class ScaledSteps {
 public:
  static qc::Kernel kernel(const char* name) {
    return {.name = name,
            .contract = kIsGrouped ? "moe.matmul" : Matmul::kContract,
            .accepts = Matmul::kAccepts,
            .arithmetic = Matmul::kArithmetic,
            .plan = [](const qc::Call& call) { return ScaledSteps(call).plan(); },
            .prepare = [](const qc::Call& call) { ScaledSteps(call).prepare(); },
            .run = [](const qc::Call& call) { ScaledSteps(call).run(); },
            .format = kIsGrouped ? Matmul::kFormat : nullptr,
            .architectures = kArchitectures};
  }

 private:
  using Operands = std::conditional_t<kIsGrouped, ExpertCall, DenseCall>;

  explicit ScaledSteps(const qc::Call& call) : own_(call, kIsGrouped, Matmul::tiling(call)), matmul_(own_) {}

  [[nodiscard]] Operands operands() const {
    return {own_.call, own_.layer.layout(), own_.layer.tiles(), false, has_byte_activations(own_.call) ? 2 : 1};
  }

  [[nodiscard]] qc::Plan plan() const {
    refuse_oversized(own_.call);
    return {own_.layer.bytes(), operands().workspace_bytes()};
  }

  void prepare() const { matmul_.prepare(own_); }

  void run() const {
    const qc::Call& call = own_.call;
    Operands given = operands();
    if (given.is_empty()) return;
    if (given.must_gather() && has_byte_activations(call)) {
      given.gather(ForAnyExpert<PlainWords<uint8_t>>{{{call, "x"}}});
    } else if (given.must_gather()) {
      given.gather(ForAnyExpert<PlainWords<uint16_t>>{{{call, "x"}}});
    }
    matmul_.template run<kIsGrouped>(call, given.product);
  }

  LayerCall own_;
  Matmul matmul_;
};

// The base of a format that keeps an fp32 scale for each column.
struct ColumnScaled {
  View<float> column_scales;  // [experts, n], padded to whole tiles.

  explicit ColumnScaled(LayerCall& own) : column_scales(own.layer.take<float>(own.experts)) {}
  [[nodiscard]] ScaledFinish finish(const qc::Call& call) const {
    return {ScaledExpertOutput(call), column_scales.read_only()};
  }
};

}  // namespace kernels::wgmma
