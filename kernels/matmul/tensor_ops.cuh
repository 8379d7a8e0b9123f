// One small function for each PTX instruction that the product uses.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/common/view.cuh"

namespace kernels {

constexpr int kChunkBytes = 16;  // Of one asynchronous copy, and of one row of a matrix for ldmatrix.

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Bypasses L1 and the registers.
__device__ inline void copy_chunk_async(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// With `read` false it writes zeros, and `from` is not touched.
__device__ inline void copy_chunk_async(uint32_t to, const void* from, bool read) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(read ? kChunkBytes : 0)
               : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kStillPending>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillPending) : "memory");
}

// The compiler keeps a generic pointer beside a shared address otherwise, and moves both along.
template <class T>
__device__ T load_shared(uint32_t address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

// Lane 8i + r gives the address of row r of matrix i.
__device__ inline Quad<uint32_t> load_four_matrices(uint32_t row_address) {
  Quad<uint32_t> m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(row_address)
               : "memory");
  return m;
}

// (value & mask) | bits, which the compiler would otherwise leave as two instructions when both are constants.
__device__ inline uint32_t mask_into(uint32_t value, uint32_t mask, uint32_t bits) {
  constexpr int kAndOr = (0xf0 & 0xcc) | 0xaa;
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(result) : "r"(value), "r"(mask), "r"(bits), "n"(kAndOr));
  return result;
}

// What differs between the two 16-bit formats. A pair of values travels as a 32-bit word.
template <class T>
struct Format;

template <>
struct Format<half> {
  // The power of two whose last place is 1, and its bits twice over: a code in the low bits adds to it.
  static constexpr int kBias = 1024;
  static constexpr uint32_t kBiasBits = 0x64006400;
  static constexpr int kFractionBits = 10;

  __device__ static uint32_t subtract(uint32_t a, uint32_t b) {
    asm("sub.f16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
    return a;
  }
  // sums + a (16 x 16) times b (16 x 8)
  __device__ static Quad<float> multiply(Quad<float> sums, const Quad<uint32_t>& a, uint32_t b_low, uint32_t b_high) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
        : "=f"(sums[0]), "=f"(sums[1]), "=f"(sums[2]), "=f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]),
          "f"(sums[3]));
    return sums;
  }
  __device__ static uint16_t bits(float value) { return __half_as_ushort(__float2half_rn(value)); }
};

template <>
struct Format<nv_bfloat16> {
  static constexpr int kBias = 128;
  static constexpr uint32_t kBiasBits = 0x43004300;
  static constexpr int kFractionBits = 7;

  // sm_80 has only the fused form.
  __device__ static uint32_t subtract(uint32_t a, uint32_t b) {
    constexpr uint32_t kMinusOnes = 0xbf80bf80;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(b), "r"(kMinusOnes), "r"(a));
    return a;
  }
  __device__ static Quad<float> multiply(Quad<float> sums, const Quad<uint32_t>& a, uint32_t b_low, uint32_t b_high) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
        : "=f"(sums[0]), "=f"(sums[1]), "=f"(sums[2]), "=f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]),
          "f"(sums[3]));
    return sums;
  }
  __device__ static uint16_t bits(float value) { return __bfloat16_as_ushort(__float2bfloat16_rn(value)); }
};

}  // namespace kernels
