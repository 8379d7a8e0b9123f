// A kernel as its author wrote it, with nothing of QuantCheck in it: x times 4-bit GPTQ weights, a warp for each
// output.
#include <cuda_fp16.h>

#include <cstdint>

constexpr int kLanes = 32;

__global__ void gptq_gemv_kernel(const half* x, const uint32_t* qweight, const uint32_t* qzeros, const half* scales,
                                 const int* g_idx, half* y, int k, int n) {
  const int64_t row = blockIdx.y;
  const int64_t column = blockIdx.x;
  float sum = 0;
  for (auto i = static_cast<int>(threadIdx.x); i < k; i += kLanes) {
    const int64_t group = g_idx[i];
    const int code = static_cast<int>(qweight[int64_t{i / 8} * n + column] >> i % 8 * 4 & 15);
    const int zero = static_cast<int>(qzeros[(group * n + column) / 8] >> column % 8 * 4 & 15) + 1;
    const half weight = __hmul(scales[group * n + column], __int2half_rn(code - zero));
    sum += __half2float(x[row * k + i]) * __half2float(weight);
  }
  for (int distance = kLanes / 2; distance > 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (threadIdx.x == 0) y[row * n + column] = __float2half(sum);
}

void gptq_gemv(const half* x, const uint32_t* qweight, const uint32_t* qzeros, const half* scales, const int* g_idx,
               half* y, int m, int k, int n, cudaStream_t stream) {
  if (m > 0) gptq_gemv_kernel<<<dim3(n, m), kLanes, 0, stream>>>(x, qweight, qzeros, scales, g_idx, y, k, n);
}
