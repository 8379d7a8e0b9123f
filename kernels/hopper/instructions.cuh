// One small function for each of Hopper's instructions that the products use, but for wgmma.cuh.
#pragma once

#include <cuda.h>

#include "kernels/matmul/tensor_ops.cuh"

namespace kernels::wgmma {

// The blocks of a cluster.

__device__ inline int cluster_rank() {
  int rank = 0;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// The address under which the cluster sees one of that block's shared addresses.
__device__ inline uint32_t address_in_block(int rank, uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(address), "r"(rank));
  return address;
}

__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Leaves the words as they are unless `loads`. Without a branch, several loads can be in flight.
__device__ inline void load_from_cluster_if(bool loads, uint32_t address, uint2& words) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p ld.shared::cluster.v2.b32 {%0, %1}, [%2]; }"
               : "+r"(words.x), "+r"(words.y)
               : "r"(address), "r"(loads ? 1 : 0)
               : "memory");
}

// Warps of one role.

// Barrier 0 is that of __syncthreads.
template <int kThreads>
__device__ void sync_threads_of_role() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

template <int kCount>
__device__ void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// An mbarrier, by its shared address.
struct Barrier {
  uint32_t address;

  __device__ void initialise(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory"); }
  __device__ void arrive_in_block(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(rank, address)) : "memory");
  }
  // The phase then also waits for so many bytes of bulk copies.
  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  // The arrival comes when this thread's cp.async copies so far have landed.
  __device__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }
  // For the phase of this parity to end.
  __device__ void wait(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred p; retry: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra retry; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

__device__ inline void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Lets wgmma read what ordinary stores or cp.async wrote.
__device__ inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Bulk copies, which count their bytes on a barrier.

// Bytes that are read once should be the first to leave L2.
__device__ inline uint64_t cache_policy(bool is_read_once) {
  uint64_t first = 0;
  uint64_t normal = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0; createpolicy.fractional.L2::evict_normal.b64 %1;"
      : "=l"(first), "=l"(normal));
  return is_read_once ? first : normal;
}

__device__ inline void copy_bytes(uint32_t to, const void* from, int bytes, Barrier barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier.address), "l"(policy)
      : "memory");
}

__device__ inline void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

__device__ inline void copy_box(uint32_t to, const CUtensorMap& map, int byte, int row, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          to),
      "l"(&map), "r"(byte), "r"(row), "r"(barrier.address)
      : "memory");
}

// To the same place and barrier in each block whose rank has a bit in `blocks`.
__device__ inline void multicast_box(uint32_t to, const CUtensorMap& map, int byte, int row, Barrier barrier,
                                     uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(byte), "r"(row), "r"(barrier.address), "h"(blocks)
      : "memory");
}

}  // namespace kernels::wgmma
