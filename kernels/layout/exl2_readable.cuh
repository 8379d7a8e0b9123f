// What every reader of EXL2's stored tensors needs.
#pragma once

#include <cuda_fp16.h>

#include <string>

#include "kernels/common/exl2_runs.cuh"
#include "kernels/layout/bit_stream.cuh"

namespace kernels {

constexpr double kScaleCodeRange = 256;  // The largest scale code, squared.

inline int64_t words_of(const Exl2Run& run) { return run.rows * run.bits / kWordBits; }

inline void refuse_unreadable(const qc::Call& call) {
  constexpr int64_t kMaxRows = 65536;
  if (call.integer("k") > kMaxRows) throw qc::Refusal("EXL2 cannot be read back with more than 65536 rows");
  int previous_bits = kWordBits;
  for (const Exl2Run& run : exl2_runs(call)) {
    const int multiple = run.bits == 2 ? 16 : 32;
    if (run.bits > previous_bits)
      throw qc::Refusal("EXL2 cannot be read back unless the widths are in descending order");
    if (run.rows % multiple != 0 || run.group_size % multiple != 0) {
      throw qc::Refusal("EXL2 cannot be read back unless " + std::to_string(run.bits) +
                        "-bit groups have a multiple of " + std::to_string(multiple) + " rows");
    }
    previous_bits = run.bits;
  }
}

static __global__ void invert_order(const int* __restrict__ order, int64_t size, int* __restrict__ inverse) {
  if (flat_thread() < size) inverse[order[flat_thread()]] = static_cast<int>(flat_thread());
}

inline float exl2_step_ratio(const qc::Call& call) {
  return static_cast<float>(call.real("prescale") / kScaleCodeRange);
}

// The step is often an fp16 subnormal, and must not be flushed.
__device__ inline half exl2_step(half maximum, float ratio) { return __float2half_rn(__half2float(maximum) * ratio); }

__device__ inline half exl2_scale(uint32_t stored, half step) {
  return __hmul(__uint2half_rn((stored + 1) * (stored + 1)), step);
}

}  // namespace kernels
