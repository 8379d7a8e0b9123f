// Single codes, scales and zero points of GPTQ's checkpoint tensors.
#pragma once

#include "kernels/layout/zero_points.cuh"
#include "kernels/matmul/scales.cuh"

namespace kernels {

// A plain reader's zero points run from 1 to 2^bits.
inline ZeroFields gptq_zero_fields(const qc::Call& call, int64_t bits) {
  return {bits <= kNibbleBits ? kNibbleBits : 8, zero_reader(call) == ZeroReader::kPlain ? 1 : 0};
}

struct GptqScales {
  View<const uint32_t> qzeros;  // [groups, n * bits / 32]
  View<const half> scales;      // [groups, n]
  ZeroDecoder reader;

  [[nodiscard]] __device__ ScaleAndZero at(int group, int column) const {
    const uint32_t field =
        stream_value(column, reader.bits, [&](int word) { return qzeros(group, word) + reader.word_addend; });
    return {__half2float(scales(group, column)), static_cast<int>((field + reader.field_addend) & reader.kept_bits)};
  }
};

struct GptqDecoder {
  using Kind = HalfScales<2, 3, 4, 8>;

  View<const uint32_t> qweight;  // [k * bits / 32, n]
  GptqScales scales;
  const int* g_idx;  // [k]

  explicit GptqDecoder(const qc::Call& call)
      : qweight(view<const uint32_t>(call, "qweight")),
        scales{view<const uint32_t>(call, "qzeros"), view<const half>(call, "scales"),
               ZeroDecoder(zero_reader(call), static_cast<int>(call.integer("bits")))},
        g_idx(call.data<const int>("g_idx")) {}

  [[nodiscard]] __device__ uint32_t code(int row, int column) const {
    return stream_value(row, scales.reader.bits, [&](int word) { return qweight(word, column); });
  }
  [[nodiscard]] __device__ ScaleAndZero scale_and_zero(int row, int column) const {
    return scales.at(g_idx[row], column);
  }
  __device__ static int channel(int row) { return row; }
};

}  // namespace kernels
