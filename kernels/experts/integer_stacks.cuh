// Stacks of GPTQ and AWQ experts, as integer_steps.cuh takes them.
#pragma once

#include "kernels/experts/inner_call.cuh"
#include "kernels/experts/stack.cuh"
#include "kernels/matmul/awq_decoder.cuh"
#include "kernels/matmul/gptq_layer.cuh"

namespace kernels {

// What both formats have.
struct PackedStacks {
  Stack<const uint32_t> qweight;
  Stack<const uint32_t> qzeros;
  Stack<const half> scales;

  explicit PackedStacks(const qc::Call& call)
      : qweight(call, "qweight"), qzeros(call, "qzeros"), scales(call, "scales") {}
};

struct GptqExperts : PackedStacks {
  using Kind = GptqDecoder::Kind;
  static constexpr const char* kFormat = "gptq";

  Stack<const int> g_idx;
  GptqDecoder first;

  explicit GptqExperts(const qc::Call& call) : PackedStacks(call), g_idx(call, "g_idx"), first(call) {}

  static TileLayout layout(const qc::Call& call) { return GptqLayer<>::layout(call); }
  static bool has_own_orders(const qc::Call& call) { return call.integer("act_order") != 0; }
  static void pass_choices(const qc::Call& layer, InnerCall& product) {
    for (const char* name : {"bits", "group_size", "act_order"}) product.set(name, layer.integer(name));
    product.set("zero_reader", layer.text("zero_reader"));
  }

  [[nodiscard]] __device__ GptqDecoder decoder_of(int expert) const {
    GptqDecoder own = first;
    own.qweight = qweight.of_expert(expert);
    own.scales.qzeros = qzeros.of_expert(expert);
    own.scales.scales = scales.of_expert(expert);
    own.g_idx = g_idx.of_expert(expert).data;
    return own;
  }
};

struct AwqExperts : PackedStacks {
  using Kind = AwqDecoder::Kind;
  static constexpr const char* kFormat = "awq";

  int group_size;

  explicit AwqExperts(const qc::Call& call) : PackedStacks(call), group_size(rows_per_group(call)) {}

  static TileLayout layout(const qc::Call& call) {
    return uniform_tiles<Kind>(call, kNibbleBits, RowOrder::kNatural, {kNibbleBits, 0});
  }
  static bool has_own_orders(const qc::Call& /*call*/) { return false; }
  static void pass_choices(const qc::Call& layer, InnerCall& product) {
    product.set("group_size", layer.integer("group_size"));
  }

  [[nodiscard]] __device__ AwqDecoder decoder_of(int expert) const {
    return {qweight.of_expert(expert), qzeros.of_expert(expert), scales.of_expert(expert), group_size};
  }
};

}  // namespace kernels
