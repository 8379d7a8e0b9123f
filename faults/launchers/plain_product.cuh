// A plain 4-bit GPTQ product, in which a warp computes 32 columns of one row. The launchers in this folder but
// short_grid.cu are correct, and faults.json plants in them faults that only real sizes, cards, call sequences or data
// bring out.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <quantcheck/kernel.hpp>

#include <cstdint>

namespace {

#define PLAIN_PRODUCT "bits=4 zero_reader=plain group_size%32 strided=0 swiglu=0 bias_dtype=none "

constexpr int kLanes = 32;
constexpr int kCodesPerWord = 8;

template <class T>
struct Product {
  explicit Product(const qc::Call& call)
      : x(call.data<T>("x")),
        qweight(call.data<uint32_t>("qweight")),
        qzeros(call.data<uint32_t>("qzeros")),
        scales(call.data<half>("scales")),
        g_idx(call.data<int>("g_idx")),
        y(call.data<T>("y")),
        m(static_cast<int>(call.integer("m"))),
        k(static_cast<int>(call.integer("k"))),
        n(static_cast<int>(call.integer("n"))) {}

  __device__ static int field(uint32_t word, int index) {
    return static_cast<int>(word >> (index % kCodesPerWord * 4) & 15);
  }
  __device__ int zero_point(int64_t group, int column) const {
    return field(qzeros[(group * n + column) / kCodesPerWord], column) + 1;
  }
  __device__ float weight(int channel, int column) const {
    const int64_t group = g_idx[channel];
    const int code = field(qweight[int64_t{channel / kCodesPerWord} * n + column], channel);
    return __half2float(scales[group * n + column]) * static_cast<float>(code - zero_point(group, column));
  }
  __device__ float input(int64_t row, int channel) const { return x[row * k + channel]; }
  __device__ void store(int64_t row, int column, float sum) const { y[row * n + column] = sum; }

  const T* x;
  const uint32_t* qweight;
  const uint32_t* qzeros;
  const half* scales;
  const int* g_idx;
  T* y;
  int m;
  int k;
  int n;
};

__device__ inline int lane() { return static_cast<int>(threadIdx.x); }

// The sum of input(channel) * weight(channel, column). It skips inputs of zero, which keeps sparse probes cheap.
template <class T, class Input>
__device__ float dot(const Product<T>& product, int column, Input input) {
  float sum = 0;
  for (int first = 0; first < product.k; first += kLanes) {
    const float own = input(first + lane());
    for (unsigned live = __ballot_sync(~0U, own != 0); live != 0; live &= live - 1) {
      const int source = __ffs(static_cast<int>(live)) - 1;
      sum = fmaf(__shfl_sync(~0U, own, source), product.weight(first + source, column), sum);
    }
  }
  return sum;
}

inline void expect_success(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

}  // namespace
