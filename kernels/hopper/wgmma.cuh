// wgmma: four warps add a [64, 32 bytes] times b [32 bytes, kRows] to their sums, while they go on with other work.
// Here a is 64 columns of the weights, in registers, and b is kRows rows of x, in shared memory. Each warp's part of a
// and of the sums lies in its lanes just as for mma.m16n8k16, so the tiles of matmul/tiles.cuh serve both.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/matmul/tensor_ops.cuh"

namespace kernels::wgmma {

constexpr int kWarpgroupThreads = 4 * kWarpSize;
constexpr int kRowBytes = 128;                // What a row of x has in a stage, which is also the width of its swizzle.
constexpr int kSwizzleBytes = 8 * kRowBytes;  // After which the swizzle repeats. A stage starts on a multiple of it.
constexpr int kStepBytes = 32;

// The operands' type is this, int8_t, half or nv_bfloat16.
struct E4M3 {};

// A lane's sums, as the bits of fp32 or int32. Sum i is in its column i / 2 % 2 and in row lane_row(i).
template <int kRows>
using Sums = uint32_t[kRows / 2];

__device__ inline int lane_row(int i) { return i / kQuad * 8 + static_cast<int>(threadIdx.x) % 4 * 2 + i % 2; }

// To the compiler a wgmma is over when it is issued. This keeps the uses of its registers on their side of a wait.
template <int kCount>
__device__ void hold(uint32_t (&registers)[kCount]) {
#pragma unroll
  for (uint32_t& word : registers) asm volatile("" : "+r"(word)::"memory");
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kStillPending>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillPending) : "memory");
}

// Of one step of the rows at a shared address (PTX manual, "Matrix Descriptor Format").
__device__ inline uint64_t descriptor_of(uint32_t rows, int step) {
  constexpr uint64_t kSwizzleMode = uint64_t{1} << 62;
  constexpr uint64_t kStrideOfEightRows = uint64_t{kSwizzleBytes / kChunkBytes} << 32;
  // In a cluster, a shared address also has the block's rank, above these bits.
  constexpr uint32_t kAddressMask = (1U << 18) - 1;
  return kSwizzleMode | kStrideOfEightRows | ((rows & kAddressMask) / kChunkBytes + step * (kStepBytes / kChunkBytes));
}

// An asm statement must name each of its registers.
#define KERNELS_NAMES_4 "%0, %1, %2, %3"
#define KERNELS_NAMES_8 KERNELS_NAMES_4 ", %4, %5, %6, %7"
#define KERNELS_NAMES_16 KERNELS_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define KERNELS_NAMES_32 \
  KERNELS_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KERNELS_NAMES_64                                                             \
  KERNELS_NAMES_32                                                                   \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KERNELS_NAMES_128                                                                        \
  KERNELS_NAMES_64                                                                               \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define KERNELS_SUMS_4(i) "+r"(sums[i]), "+r"(sums[(i) + 1]), "+r"(sums[(i) + 2]), "+r"(sums[(i) + 3])
#define KERNELS_SUMS_8(i) KERNELS_SUMS_4(i), KERNELS_SUMS_4((i) + 4)
#define KERNELS_SUMS_16(i) KERNELS_SUMS_8(i), KERNELS_SUMS_8((i) + 8)
#define KERNELS_SUMS_32(i) KERNELS_SUMS_16(i), KERNELS_SUMS_16((i) + 16)
#define KERNELS_SUMS_64(i) KERNELS_SUMS_32(i), KERNELS_SUMS_32((i) + 32)
#define KERNELS_SUMS_128(i) KERNELS_SUMS_64(i), KERNELS_SUMS_64((i) + 64)

#define KERNELS_WGMMA(FORM, COUNT, OPERANDS, FLAG, OPTIONS)                                     \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, " FLAG ", 0; wgmma.mma_async.sync.aligned." FORM \
               " {" KERNELS_NAMES_##COUNT "}, " OPERANDS ", p" OPTIONS "; }"                    \
               : KERNELS_SUMS_##COUNT(0)                                                        \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(accumulates ? 1 : 0))

#define KERNELS_WGMMA_OF(ROWS, COUNT, OPERANDS, FLAG)                                                                \
  if constexpr (kRows == (ROWS)) {                                                                                   \
    if constexpr (std::is_same_v<T, half>)                                                                           \
      KERNELS_WGMMA("m64n" #ROWS "k16.f32.f16.f16", COUNT, OPERANDS, FLAG, ", 1, 1, 0");                             \
    if constexpr (std::is_same_v<T, nv_bfloat16>)                                                                    \
      KERNELS_WGMMA("m64n" #ROWS "k16.f32.bf16.bf16", COUNT, OPERANDS, FLAG, ", 1, 1, 0");                           \
    if constexpr (std::is_same_v<T, E4M3>)                                                                           \
      KERNELS_WGMMA("m64n" #ROWS "k32.f32.e4m3.e4m3", COUNT, OPERANDS, FLAG, ", 1, 1");                              \
    if constexpr (std::is_same_v<T, int8_t>) KERNELS_WGMMA("m64n" #ROWS "k32.s32.s8.s8", COUNT, OPERANDS, FLAG, ""); \
  }

// Unless it `accumulates`, the product replaces the sums.
template <class T, int kRows>
__device__ void multiply(Sums<kRows>& sums, const uint32_t* a, uint64_t b, bool accumulates) {
  static_assert(kRows >= 8 && kRows <= 256 && (kRows & (kRows - 1)) == 0);
  KERNELS_WGMMA_OF(8, 4, "{%4, %5, %6, %7}, %8", "%9")
  KERNELS_WGMMA_OF(16, 8, "{%8, %9, %10, %11}, %12", "%13")
  KERNELS_WGMMA_OF(32, 16, "{%16, %17, %18, %19}, %20", "%21")
  KERNELS_WGMMA_OF(64, 32, "{%32, %33, %34, %35}, %36", "%37")
  KERNELS_WGMMA_OF(128, 64, "{%64, %65, %66, %67}, %68", "%69")
  KERNELS_WGMMA_OF(256, 128, "{%128, %129, %130, %131}, %132", "%133")
}

}  // namespace kernels::wgmma
