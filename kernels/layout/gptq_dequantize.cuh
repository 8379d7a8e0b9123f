// From a GPTQ checkpoint's tensors to fp16 weights.
#pragma once

#include "kernels/layout/zero_points.cuh"

namespace kernels {

struct DecodeToHalf {
  __device__ static HalfOctet apply(const OctetScaling& scaling, const HalfOctet& biased_codes) {
    return scaling.decode(biased_codes);
  }
};

// A thread expands eight rows of eight columns. Under activation order each row may be in another group.
template <class Decode>
__global__ void dequantize_gptq(Cells cells, View<const uint32_t> qweight, View<const uint32_t> qzeros,
                                View<const half> scales, const int* __restrict__ g_idx, ZeroDecoder decoder,
                                View<half> weight) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column() * kOctet;
  const CodeTile tile = load_tile(qweight, Cells::row(), column, decoder.bits);
  OctetScaling scaling{};
  int loaded_group = -1;
#pragma unroll
  for (int i = 0; i < kOctet; ++i) {
    const int64_t row = Cells::row() * kOctet + i;
    const int group = g_idx[row];
    if (i == 0 || group != loaded_group) {
      scaling = {decoder.biased_zeros(qzeros, group, Cells::column()), load_octet(scales, group, column)};
      loaded_group = group;
    }
    store_octet(weight, row, column, Decode::apply(scaling, biased_row(tile, i)));
  }
}

// `Decode` may put the bits of another 16-bit type there.
template <class Decode = DecodeToHalf>
void launch_dequantize_gptq(const qc::Call& call, View<half> weight) {
  launch_cells(call, dequantize_gptq<Decode>, {weight.rows / kOctet, weight.columns / kOctet},
               view<const uint32_t>(call, "qweight"), view<const uint32_t>(call, "qzeros"),
               view<const half>(call, "scales"), call.data<const int>("g_idx"),
               ZeroDecoder(zero_reader(call), static_cast<int>(call.integer("bits"))), weight);
}

}  // namespace kernels
