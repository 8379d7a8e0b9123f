// Reductions in a fixed order, so that results repeat bit for bit.
#pragma once

#include "kernels/common/launch.cuh"

namespace kernels {

// Every lane gets the same sum.
__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

}  // namespace kernels
