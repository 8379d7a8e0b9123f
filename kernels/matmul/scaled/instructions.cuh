// The PTX instructions that the scaled products use beyond those of tensor_ops.cuh.
#pragma once

#include "kernels/matmul/tensor_ops.cuh"

namespace kernels {

// Through L1, where the rest of the word's sector then waits.
__device__ inline void copy_word_async(uint32_t to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

// a * b + c, for pairs of T.
template <class T>
__device__ uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  if constexpr (std::is_same_v<T, half>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(c));
  }
  return a;
}

// sums + a (16 x 32) times b (32 x 8), for signed bytes. Two bytes lie where Format::multiply has one value.
__device__ inline Quad<int> multiply_signed_bytes(Quad<int> sums, const Quad<uint32_t>& a, uint32_t b_low,
                                                  uint32_t b_high) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
  return sums;
}

}  // namespace kernels
