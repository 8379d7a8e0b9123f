// Order belongs to one barrier and phase, or to one flag, and every reader of a location counts.
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline_primitives.h>

#include "simulator/tests/races_fixture.hpp"

namespace quantcheck::sim {
namespace {

constexpr int kWarpThreads = 32;

__device__ void wait_for_parity(__mbarrier_t* barrier, bool parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.test_wait.parity.b64 p, [%0], %1; @!p bra again; }" ::"l"(barrier),
               "r"(parity ? 1 : 0)
               : "memory");
}

// Warp 0 writes a word before each of two arrivals, on two barriers or in two phases of one. Warp 1 waits for the
// first.
__global__ void read_after_first_arrival(int* data, int second_barrier, int read) {
  __shared__ __mbarrier_t barriers[3];
  __shared__ int words[2];
  if (threadIdx.x < 3) __mbarrier_init(&barriers[threadIdx.x], 1);
  __syncthreads();
  if (threadIdx.x == 0) {
    words[0] = read;
    __mbarrier_arrive(&barriers[0]);
    if (second_barrier == 0) wait_for_parity(&barriers[2], false);
    words[1] = -read;
    __mbarrier_arrive(&barriers[second_barrier]);
  } else if (threadIdx.x == kWarpThreads) {
    wait_for_parity(&barriers[0], false);
    __mbarrier_arrive(&barriers[2]);
    data[0] = words[read];
  }
}

TEST_F(Races, AWaitAcquiresOnlyItsOwnBarrierAndPhase) {
  for (const int second_barrier : {0, 1}) {
    EXPECT_EQ(kinds_of([&](int* data) { read_after_first_arrival<<<1, 2 * kWarpThreads>>>(data, second_barrier, 0); }),
              "");
    EXPECT_EQ(kinds_of([&](int* data) { read_after_first_arrival<<<1, 2 * kWarpThreads>>>(data, second_barrier, 1); }),
              "shared_race");
  }
}

enum CopyWait : std::uint8_t { kForPhase, kForGroup, kForNothing };

__global__ void read_after_copies_arrive(int* data, CopyWait wait) {
  __shared__ __mbarrier_t barrier;
  __shared__ int words[2 * kWarpThreads];
  if (threadIdx.x == 0) __mbarrier_init(&barrier, blockDim.x);
  __syncthreads();
  __pipeline_memcpy_async(&words[threadIdx.x], &data[threadIdx.x], sizeof(int));
  __pipeline_arrive_on(&barrier);
  __mbarrier_arrive(&barrier);
  if (wait == kForPhase) wait_for_parity(&barrier, false);
  __pipeline_commit();
  if (wait == kForGroup) __pipeline_wait_prior(0);
  __syncthreads();
  data[blockDim.x + threadIdx.x] = words[threadIdx.x ^ kWarpThreads];
}

TEST_F(Races, CopiesThatArriveAtABarrierStillNeedAWait) {
  const auto with = [](CopyWait wait) {
    return kinds_of([&](int* data) { read_after_copies_arrive<<<1, 2 * kWarpThreads>>>(data, wait); });
  };
  EXPECT_EQ(with(kForPhase), "");
  EXPECT_EQ(with(kForGroup), "");
  EXPECT_EQ(with(kForNothing), "missing_wait");
}

__global__ void read_after_flag(int* data, int awaited) {
  __shared__ int word;
  __shared__ volatile int flags[2];
  if (threadIdx.x < 2) flags[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    flags[0] = 1;
    word = awaited;
    __threadfence_block();
    flags[1] = 1;
  } else if (threadIdx.x == kWarpThreads) {
    while (flags[awaited] == 0) continue;
    data[0] = word;
  }
}

TEST_F(Races, AFlagCarriesOnlyWhatWasReleasedThroughIt) {
  EXPECT_EQ(kinds_of([](int* data) { read_after_flag<<<1, 2 * kWarpThreads>>>(data, 1); }), "");
  EXPECT_EQ(kinds_of([](int* data) { read_after_flag<<<1, 2 * kWarpThreads>>>(data, 0); }), "shared_race");
}

constexpr int kReaders = 6;

// All warps but the last read a word, and all of them but `absent` then tell the last, which overwrites it.
__global__ void overwrite_after_readers(int* data, bool is_shared, int absent) {
  __shared__ __mbarrier_t barrier;
  __shared__ int shared;
  int* word = is_shared ? &shared : data;
  if (threadIdx.x == 0) {
    shared = 0;
    __mbarrier_init(&barrier, absent < 0 ? kReaders : kReaders - 1);
  }
  __syncthreads();
  const int warp = static_cast<int>(threadIdx.x) / kWarpThreads;
  if (threadIdx.x % kWarpThreads != 0) return;
  if (warp < kReaders) {
    data[1 + warp] = *word;
    if (warp != absent) __mbarrier_arrive(&barrier);
  } else {
    wait_for_parity(&barrier, false);
    *word = 1;
  }
}

TEST_F(Races, AWriteMustFollowEveryReader) {
  for (const bool is_shared : {false, true}) {
    const auto without = [&](int absent) {
      return kinds_of(
          [&](int* data) { overwrite_after_readers<<<1, (kReaders + 1) * kWarpThreads>>>(data, is_shared, absent); });
    };
    EXPECT_EQ(without(-1), "");
    EXPECT_EQ(without(2), is_shared ? "shared_race" : "global_race");
  }
}

enum BarrierAbuse : std::uint8_t { kNoAbuse, kOverwritten, kInvalidated, kTooManyArrivals };

__global__ void abuse_barrier(BarrierAbuse abuse) {
  __shared__ __mbarrier_t barrier;
  __mbarrier_init(&barrier, 1);
  if (abuse == kOverwritten) *static_cast<volatile __mbarrier_t*>(&barrier) = 0;
  if (abuse == kInvalidated) __mbarrier_inval(&barrier);
  if (abuse == kTooManyArrivals) __mbarrier_arrive_and_drop(&barrier);
  __mbarrier_arrive(&barrier);
}

TEST_F(Races, ABarrierMustBeWholeAndHaveArrivalsLeft) {
  EXPECT_EQ(kinds_of([](int*) { abuse_barrier<<<1, 1>>>(kNoAbuse); }), "");
  for (const BarrierAbuse abuse : {kOverwritten, kInvalidated, kTooManyArrivals})
    EXPECT_EQ(kinds_of([&](int*) { abuse_barrier<<<1, 1>>>(abuse); }), "bad_barrier");
}

}  // namespace
}  // namespace quantcheck::sim
