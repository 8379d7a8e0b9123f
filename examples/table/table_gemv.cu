// Kernels as their author wrote them, with nothing of QuantCheck in them. A weight is one of eight values, times an
// fp16 scale that 64 input channels share. Ten 3-bit codes fill a word, and each output has a row of such words.
#include <cuda_fp16.h>

#include <cstdint>

constexpr int kLanes = 32;
constexpr int kCodeBits = 3;
constexpr uint32_t kCodeMask = 7;
constexpr int kCodesInWord = 10;
constexpr int kGroupSize = 64;

__host__ __device__ inline int64_t words_in_row(int64_t k) { return (k + kCodesInWord - 1) / kCodesInWord; }

// From codes [k, n] to words [n, words_in_row(k)]. A thread writes one word.
__global__ void table_pack_kernel(const uint8_t* codes, uint32_t* words, int k, int64_t n) {
  const int64_t column = int64_t{blockIdx.x} * kLanes + threadIdx.x;
  if (column >= n) return;
  const int first = static_cast<int>(blockIdx.y) * kCodesInWord;
  uint32_t word = 0;
  for (int i = 0; i < kCodesInWord && first + i < k; ++i) word |= codes[(first + i) * n + column] << (i * kCodeBits);
  words[column * words_in_row(k) + blockIdx.y] = word;
}

// y [m, n] from x [m, k] and scales [k / 64, n]. A warp computes one output.
__global__ void table_gemv_kernel(const half* x, const uint32_t* words, const half* scales, const float* table, half* y,
                                  int k, int64_t n) {
  const int64_t row = blockIdx.y;
  const int64_t column = blockIdx.x;
  float sum = 0;
  for (auto i = static_cast<int>(threadIdx.x); i < k; i += kLanes) {
    const uint32_t word = words[column * words_in_row(k) + i / kCodesInWord];
    const uint32_t code = (word >> (i % kCodesInWord * kCodeBits)) & kCodeMask;
    const float weight = table[code] * __half2float(scales[i / kGroupSize * n + column]);
    sum += __half2float(x[row * k + i]) * weight;
  }
  for (int distance = kLanes / 2; distance > 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (threadIdx.x == 0) y[row * n + column] = __float2half(sum);
}

void table_pack(const uint8_t* codes, uint32_t* words, int k, int n, cudaStream_t stream) {
  table_pack_kernel<<<dim3((n + kLanes - 1) / kLanes, words_in_row(k)), kLanes, 0, stream>>>(codes, words, k, n);
}

void table_gemv(const half* x, const uint32_t* words, const half* scales, const float* table, half* y, int m, int k,
                int n, cudaStream_t stream) {
  if (m > 0) table_gemv_kernel<<<dim3(n, m), kLanes, 0, stream>>>(x, words, scales, table, y, k, n);
}
