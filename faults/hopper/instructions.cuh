// Hopper's instructions, one function for each. Shared addresses are those of shared::cluster.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <array>
#include <cstdint>
#include <stdexcept>

#include "kernels/hopper/wgmma.cuh"

namespace hopper {

constexpr int kWarpThreads = 32;
constexpr int kWarpgroupThreads = 128;
constexpr int kSwizzleBytes = 128;
constexpr int kSwizzleAlignment = 8 * kSwizzleBytes;

__device__ inline uint32_t address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ inline uint32_t block_rank() {
  uint32_t rank = 0;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ inline uint32_t address_in(uint32_t rank, const void* shared) {
  uint32_t address = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(address_of(shared)), "r"(rank));
  return address;
}

__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

__device__ inline void sync_warpgroup(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kWarpgroupThreads) : "memory");
}

__device__ inline void fence_proxy() { asm volatile("fence.proxy.async;" ::: "memory"); }

template <int kCount>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

class Barrier {
 public:
  __device__ void initialise(uint32_t arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address_of(this)), "r"(arrivals) : "memory");
  }
  __device__ void arrive_in(uint32_t rank) {
    asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(address_in(rank, this))
                 : "memory");
  }
  __device__ void arrive_expecting(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address_of(this)), "r"(bytes) : "memory");
  }
  // For the phase of this parity to end.
  __device__ void wait(uint32_t parity) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], %1; @!p bra again; }" ::
            "r"(address_of(this)),
        "r"(parity)
        : "memory");
  }
  __device__ bool has_ended(uint32_t parity) {
    uint32_t ended = 0;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(address_of(this)), "r"(parity)
                 : "memory");
    return ended != 0;
  }

 private:
  [[maybe_unused]] uint64_t state_;
};

__device__ inline void load_bytes(void* shared, const void* global, uint32_t bytes, Barrier& barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   address_of(shared)),
               "l"(global), "r"(bytes), "r"(address_of(&barrier))
               : "memory");
}

__device__ inline void store_bytes(void* global, const void* shared, uint32_t bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(global), "r"(address_of(shared)),
               "r"(bytes)
               : "memory");
}

__device__ inline void load_box(void* shared, const CUtensorMap& map, int column, int row, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          address_of(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(address_of(&barrier))
      : "memory");
}

__device__ inline void multicast_box(void* shared, const CUtensorMap& map, int column, int row, Barrier& barrier,
                                     uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(address_of(shared)),
      "l"(&map), "r"(column), "r"(row), "r"(address_of(&barrier)), "h"(blocks)
      : "memory");
}

__device__ inline void store_box(const CUtensorMap& map, int column, int row, const void* shared) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(column),
               "r"(row), "r"(address_of(shared))
               : "memory");
}

__device__ inline void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
__device__ inline void wait_for_store_sources() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }
__device__ inline void wait_for_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// Of rows that are 128 bytes long, and swizzled.
__device__ inline uint64_t descriptor_of(const void* shared) {
  constexpr uint64_t kSwizzled = uint64_t{1} << 62;
  constexpr uint64_t kEightRows = uint64_t{kSwizzleAlignment / 16} << 32;
  constexpr uint32_t kAddressLimit = 1 << 18;
  return kSwizzled | kEightRows | (address_of(shared) % kAddressLimit / 16);
}

// A thread's part of 64 x 64 sums.
struct Accumulators {
  static constexpr int kCount = 32;
  float sums[kCount];

  // To the compiler a wgmma is over when it is issued. This keeps their uses on their side of a fence or a wait.
  __device__ void hold() {
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
  }
};

using kernels::wgmma::begin_products;
using kernels::wgmma::commit_products;
using kernels::wgmma::wait_for_products;

#define HOPPER_FOUR(i) "+f"(d.sums[i]), "+f"(d.sums[(i) + 1]), "+f"(d.sums[(i) + 2]), "+f"(d.sums[(i) + 3])
#define HOPPER_WGMMA(FORM, REST)                                                                                       \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %34, 0; wgmma.mma_async.sync.aligned." FORM                             \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21," \
               " %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, p, " REST "; }"                          \
               : HOPPER_FOUR(0), HOPPER_FOUR(4), HOPPER_FOUR(8), HOPPER_FOUR(12), HOPPER_FOUR(16), HOPPER_FOUR(20),    \
                 HOPPER_FOUR(24), HOPPER_FOUR(28)                                                                      \
               : "l"(descriptor_of(a)), "l"(descriptor_of(b)), "r"(accumulates ? 1 : 0))

// Over 32 bytes of K: of e4m3 if an element has one byte, and otherwise of fp16.
template <int kElementBytes>
__device__ void multiply(Accumulators& d, const void* a, const void* b, bool accumulates) {
  if constexpr (kElementBytes == 1) {
    HOPPER_WGMMA("m64n64k32.f32.e4m3.e4m3", "1, 1");
  } else {
    HOPPER_WGMMA("m64n64k16.f32.f16.f16", "1, 1, 0, 0");
  }
}

struct Box {
  uint32_t rows;
  uint32_t row_bytes;
};

// A dense matrix, as bytes. A box whose rows have 128 of them is swizzled.
inline CUtensorMap map_of(const void* matrix, uint64_t rows, uint64_t row_bytes, Box box) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, CUDA_VERSION, cudaEnableDefault);
  if (function == nullptr) throw std::runtime_error("the driver has no tensor maps");
  const std::array<cuuint64_t, 2> sizes{row_bytes, rows};
  const std::array<cuuint32_t, 2> sides{box.row_bytes, box.rows};
  const std::array<cuuint32_t, 2> steps{1, 1};
  CUtensorMap map{};
  const CUresult error = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, const_cast<void*>(matrix), sizes.data(), &row_bytes, sides.data(),
      steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      box.row_bytes == kSwizzleBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
      CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (error != CUDA_SUCCESS) throw std::runtime_error("the driver refuses a tensor map");
  return map;
}

}  // namespace hopper
