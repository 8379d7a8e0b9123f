// A layer in Marlin's layout (docs/formats/gptq-awq.md, section 5).
#pragma once

#include "kernels/layout/marlin_scales.cuh"
#include "kernels/matmul/repack.cuh"

namespace kernels {

struct MarlinDecoder {
  using Kind = HalfScales<4, 8>;

  View<const uint32_t> qweight;  // [k / 16, n * bits / 2]
  View<const half> scales;       // [groups, n]
  View<const uint32_t> qzeros;   // [groups, n * bits / 32], or null in a symmetric layer.
  const int* perm;               // [k], or null without activation order.
  int bits;
  int group_size;

  // Marlin's tiles are 16 x 64, in the order of its own lanes' fragments.
  [[nodiscard]] __device__ uint32_t code(int row, int column) const {
    const int lane = column % 8 * 4 + row % 8 / 2;
    const int element = column / 8 % 2 * 4 + row / 8 % 2 * 2 + row % 2;
    const int slot = bits == 4 ? interleaved_position(element) : element / 4 * 4 + element % 2 * 2 + element / 2 % 2;
    const int first_bit = ((lane * 4 + column / 16 % 4) * kOctet + slot) * bits;
    const uint32_t word = qweight(row / 16, column / 64 * kWarpSize * bits + first_bit / kWordBits);
    return (word >> (first_bit % kWordBits)) & code_mask(bits);
  }
  [[nodiscard]] __device__ ScaleAndZero scale_and_zero(int row, int column) const {
    const int group = row / group_size;
    return {__half2float(scales(group, scale_position(column, scales.rows > 1))),
            static_cast<int>(marlin_zero(qzeros, group, column, bits))};
  }
  [[nodiscard]] __device__ int channel(int row) const { return perm == nullptr ? row : perm[row]; }
};

struct MarlinLayer : SortedLayer {
  using SortedLayer::SortedLayer;
  using Kind = MarlinDecoder::Kind;

  static TileLayout layout(const qc::Call& call) {
    return uniform_tiles<Kind>(call, call.integer("bits"), static_cast<RowOrder>(call.integer("act_order")),
                               call.has_tensor("marlin_qzeros") ? ZeroFields{kNibbleBits, 0} : kSymmetric);
  }

  void prepare(const qc::Call& call, const TileLayout& layout) const {
    const MarlinDecoder decoder{view<const uint32_t>(call, "marlin_qweight"),
                                view<const half>(call, "marlin_scales"),
                                marlin_qzeros(call),
                                call.integer("act_order") == 0 ? nullptr : call.data<const int>("perm"),
                                layout.runs[0].bits,
                                rows_per_group(call)};
    repack_sorted(call, layout, decoder, sources);
  }
};

}  // namespace kernels
