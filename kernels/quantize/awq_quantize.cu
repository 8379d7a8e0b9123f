// AWQ's quantizer, which rounds to fp16 after every operation (docs/formats/gptq-awq.md, section 3).
#include <cuda_fp16.h>

#include "kernels/quantize/column_range.cuh"

namespace kernels {
namespace {

constexpr float kAwqTopCode = 15;
constexpr float kSmallestRange = 1e-5F;

// fp32 has over twice the precision of fp16, so rounding an fp32 result again gives the fp16 operation's result.
__device__ float through_half(float value) { return __half2float(__float2half_rn(value)); }
__device__ float steps_of(float value, float scale) { return rintf(through_half(value / scale)); }
__device__ uint8_t clamp_to_code(float steps) { return static_cast<uint8_t>(fminf(fmaxf(steps, 0), kAwqTopCode)); }

// A block fits and rounds one group of 128 columns.
__global__ void quantize_awq(WeightRows<half> rows, int64_t group_size, View<half> scales, View<uint8_t> zeros,
                             View<uint8_t> codes) {
  const int64_t begin = blockIdx.y * group_size;
  const int64_t column = lane_first_column();
  const ColumnRange range = column_range(rows, begin, begin + group_size);
  Quad<half> scale;
  Quad<uint8_t> zero;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const float width = through_half(range.high[i] - range.low[i]);
    if (isinf(width)) rows.status.report(QC_DATA_OUT_OF_RANGE);
    scale[i] = __float2half_rn(fmaxf(width, through_half(kSmallestRange)) / kAwqTopCode);
    zero[i] = clamp_to_code(-steps_of(range.low[i], __half2float(scale[i])));
  }
  if (threadIdx.y == 0) {
    scales.store_quad(blockIdx.y, column, scale);
    zeros.store_quad(blockIdx.y, column, zero);
  }
  for (int64_t row = begin + threadIdx.y; row < begin + group_size; row += kBlockRows) {
    const Quad<half> weights = rows.weights.load_quad(row, column);
    Quad<uint8_t> code;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      code[i] = clamp_to_code(steps_of(__half2float(weights[i]), __half2float(scale[i])) + static_cast<float>(zero[i]));
    }
    codes.store_quad(row, column, code);
  }
}

void run_awq_rtn(const qc::Call& call) {
  const auto scales = view<half>(call, "scales");
  launch(call, quantize_awq, grid_of(ceil_div(scales.columns, kBlockColumns), scales.rows), standard_block(),
         WeightRows<half>{.weights = view<const half>(call, "weight"), .status = clear_status(call)},
         call.integer("group_size"), scales, view<uint8_t>(call, "zeros"), view<uint8_t>(call, "codes"));
}

const qc::Registration kAwqRtn({.name = "awq.rtn.cuda", .contract = "awq.rtn", .run = run_awq_rtn});

}  // namespace
}  // namespace kernels
