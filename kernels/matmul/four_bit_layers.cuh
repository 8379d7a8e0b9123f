// Layers in AWQ's GEMM layout and in exllama's.
#pragma once

#include "kernels/matmul/awq_decoder.cuh"
#include "kernels/matmul/gptq_decoder.cuh"
#include "kernels/matmul/repack.cuh"

namespace kernels {

struct ExllamaDecoder {
  using Kind = FourBits;

  View<const uint32_t> qweight;  // [k / 8, n]
  GptqScales scales;
  int group_size;
  bool shuffled;
  const int* perm;  // [k], or null without activation order.

  [[nodiscard]] __device__ uint32_t code(int row, int column) const {
    return nibble(qweight(row / kOctet, column), shuffled ? interleaved_position(row % kOctet) : row % kOctet);
  }
  [[nodiscard]] __device__ ScaleAndZero scale_and_zero(int row, int column) const {
    return scales.at(row / group_size, column);
  }
  [[nodiscard]] __device__ int channel(int row) const { return perm == nullptr ? row : perm[row]; }
};

struct AwqLayer : SortedLayer {
  using SortedLayer::SortedLayer;
  using Kind = FourBits;

  static TileLayout layout(const qc::Call& call) {
    return uniform_tiles<Kind>(call, kNibbleBits, RowOrder::kNatural, {kNibbleBits, 0});
  }

  void prepare(const qc::Call& call, const TileLayout& layout) const {
    const AwqDecoder decoder{view<const uint32_t>(call, "qweight"), view<const uint32_t>(call, "qzeros"),
                             view<const half>(call, "scales"), rows_per_group(call)};
    repack_sorted(call, layout, decoder, sources);
  }
};

struct ExllamaLayer : AwqLayer {
  using AwqLayer::AwqLayer;

  static TileLayout layout(const qc::Call& call) {
    return uniform_tiles<Kind>(call, kNibbleBits, static_cast<RowOrder>(call.integer("act_order")),
                               gptq_zero_fields(call, kNibbleBits));
  }

  void prepare(const qc::Call& call, const TileLayout& layout) const {
    const GptqScales scales{view<const uint32_t>(call, "qzeros"), view<const half>(call, "scales"),
                            ZeroDecoder(zero_reader(call), kNibbleBits)};
    const int* perm = call.integer("act_order") == 0 ? nullptr : call.data<const int>("perm");
    repack_sorted(call, layout,
                  ExllamaDecoder{view<const uint32_t>(call, "qweight"), scales, rows_per_group(call),
                                 call.integer("version") == 2, perm},
                  sources);
  }
};

}  // namespace kernels
