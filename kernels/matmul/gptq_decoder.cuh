// Single codes and grids of GPTQ's checkpoint tensors.
#pragma once

#include "kernels/layout/zero_points.cuh"
#include "kernels/matmul/grids.cuh"

namespace kernels {

// A plain reader's zero points run from 1 to 2^bits.
inline ZeroFields gptq_zero_fields(const qc::Call& call, int64_t bits) {
  return {bits <= kNibbleBits ? kNibbleBits : 8, zero_reader(call) == ZeroReader::kPlain ? 1 : 0};
}

struct GptqGrids {
  View<const uint32_t> qzeros;
  View<const half> scales;
  ZeroDecoder reader;

  [[nodiscard]] __device__ ColumnGrid at(int group, int column) const {
    const uint32_t field =
        stream_value(column, reader.bits, [&](int word) { return qzeros(group, word) + reader.word_addend; });
    return {__half2float(scales(group, column)), static_cast<int>((field + reader.field_addend) & reader.kept_bits)};
  }
};

struct GptqDecoder {
  using Kind = HalfScales<2, 3, 4, 8>;

  View<const uint32_t> qweight;
  GptqGrids grids;
  const int* g_idx;

  explicit GptqDecoder(const qc::Call& call)
      : qweight(view<const uint32_t>(call, "qweight")),
        grids{view<const uint32_t>(call, "qzeros"), view<const half>(call, "scales"),
              ZeroDecoder(zero_reader(call), static_cast<int>(call.integer("bits")))},
        g_idx(call.data<const int>("g_idx")) {}

  [[nodiscard]] __device__ uint32_t code(int row, int column) const {
    return stream_value(row, grids.reader.bits, [&](int word) { return qweight(word, column); });
  }
  [[nodiscard]] __device__ ColumnGrid grid(int row, int column) const { return grids.at(g_idx[row], column); }
  __device__ static int channel(int row) { return row; }
};

}  // namespace kernels
