// Single codes and scales of MXFP4 and NVFP4, as they are stored.
#pragma once

#include "kernels/cast/scale_layout.cuh"
#include "kernels/matmul/scaled/fp4_warps.cuh"
#include "kernels/matmul/scaled/steps.cuh"

namespace kernels {

// Weights or activations, as they are stored.
struct Fp4Rows {
  OperandRows<uint8_t> codes;  // Two in a byte, the first in the low nibble.
  const uint8_t* scales;
  cast::ScaleLayout layout;  // [rows, blocks]

  Fp4Rows(const qc::Call& call, const std::string& name, int block_channels)
      : codes(call, name),
        scales(call.data<const uint8_t>(name + "_scale")),
        layout{.rows = static_cast<int>(call.tensor(name).shape[0]),
               .columns = static_cast<int>(call.integer("k") / block_channels),
               .is_swizzled = cast::has_swizzled_scales(call)} {}

  __device__ Fp4Rows(View<const uint8_t> own_codes, const uint8_t* own_scales, cast::ScaleLayout own_layout)
      : codes(own_codes), scales(own_scales), layout(own_layout) {}

  [[nodiscard]] __device__ uint32_t nibble(int row, int channel) const {
    const uint32_t byte = codes(row, channel / 2);
    return channel % 2 == 0 ? byte % 16 : byte / 16;
  }

  // 0 past the end of the row, so the padding of swizzled scales is never read.
  [[nodiscard]] __device__ uint32_t scale_code(int row, int block) const {
    return block < layout.columns ? scales[layout.position(row, block)] : 0;
  }
};

struct Mxfp4Scales {
  using Expanded = nv_bfloat16;  // It has fp32's range, and holds the smallest value, 2^-128.
  static constexpr int kBlockChannels = kMxfp4Channels;

  __device__ static uint32_t stored(uint32_t code) { return code; }
  __device__ static float value(uint32_t code) { return cast::e8m0_value(code); }
};

struct Nvfp4Scales {
  using Expanded = half;
  static constexpr int kBlockChannels = kNvfp4Channels;

  __device__ static uint32_t stored(uint32_t code) { return stored_nvfp4_scale(code); }
  __device__ static float value(uint32_t code) { return cast::e4m3_value(code); }
};

template <class Scales>
struct Fp4Weights {
  using Kind = Widths<4>;

  Fp4Rows rows;

  [[nodiscard]] __device__ uint32_t code(int channel, int column) const { return rows.nibble(column, channel); }
  [[nodiscard]] __device__ uint32_t scale_field(int block, int column) const {
    return Scales::stored(rows.scale_code(column, block));
  }
};

}  // namespace kernels
