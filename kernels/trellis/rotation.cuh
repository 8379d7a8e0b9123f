// The Hadamard rotation of 128 values, four in each lane of a warp.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"

namespace kernels {

constexpr int kRunValues = kWarpSize * kQuad;

// Each bit of a value's index has a stage of its own, so any bits may be the lane's.
__device__ inline Quad<float> rotate_run(const Quad<float>& given) {
  constexpr float kNormaliser = 0.088388347648F;
  const Quad<float> pairs{given[0] + given[1], given[0] - given[1], given[2] + given[3], given[2] - given[3]};
  Quad<float> values{pairs[0] + pairs[2], pairs[1] + pairs[3], pairs[0] - pairs[2], pairs[1] - pairs[3]};
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const float sign = (threadIdx.x & distance) == 0 ? 1 : -1;
#pragma unroll
    for (float& value : values.items) value = fmaf(sign, value, __shfl_xor_sync(kAllLanes, value, distance));
  }
#pragma unroll
  for (float& value : values.items) value *= kNormaliser;
  return values;
}

// The product is exact in fp32, so both round it once, to fp16.
__device__ inline half scaled_input(half x, half scale) { return __hmul(x, scale); }
__device__ inline half scaled_input(nv_bfloat16 x, half scale) {
  return __float2half_rn(__bfloat162float(x) * __half2float(scale));
}

// x' of docs/formats/exl3.md, section 5.
template <class T>
__device__ Quad<half> rotate_scaled(const Quad<T>& x, const Quad<half>& scales) {
  Quad<float> values;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) values[i] = __half2float(scaled_input(x[i], scales[i]));
  values = rotate_run(values);
  return {__float2half_rn(values[0]), __float2half_rn(values[1]), __float2half_rn(values[2]),
          __float2half_rn(values[3])};
}

}  // namespace kernels
