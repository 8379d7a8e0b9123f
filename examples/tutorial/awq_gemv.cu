// The kernel of docs/tutorial.md: fp16 x times 4-bit AWQ weights, a thread for each output. It has a fault on purpose.
#include <cuda_fp16.h>

#include <cstdint>

constexpr int kThreads = 64;

// A word holds 4 bits for each of eight columns.
__device__ float field_of(const int32_t* words, int64_t row, int column, int n) {
  const int place = column % 8;
  return static_cast<float>((words[row * (n / 8) + column / 8] >> (4 * place)) & 15);
}

__global__ void awq_gemv_kernel(const half* x, const int32_t* qweight, const int32_t* qzeros, const half* scales,
                                half* y, int k, int n, int group_size) {
  const int64_t row = blockIdx.y;
  const auto column = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (column >= n) return;
  float sum = 0;
  for (int64_t group = 0; group < k / group_size; ++group) {
    float dot = 0;
    float total = 0;
    for (int64_t i = group * group_size; i < (group + 1) * group_size; ++i) {
      const float value = __half2float(x[row * k + i]);
      dot += value * field_of(qweight, i, column, n);
      total += value;
    }
    sum += __half2float(scales[group * n + column]) * (dot - field_of(qzeros, group, column, n) * total);
  }
  y[row * n + column] = __float2half(sum);
}

void awq_gemv(const half* x, const int32_t* qweight, const int32_t* qzeros, const half* scales, half* y, int m, int k,
              int n, int group_size, cudaStream_t stream) {
  if (m == 0) return;
  const dim3 grid((n + kThreads - 1) / kThreads, m);
  awq_gemv_kernel<<<grid, kThreads, 0, stream>>>(x, qweight, qzeros, scales, y, k, n, group_size);
}
