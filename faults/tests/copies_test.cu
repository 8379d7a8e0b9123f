// Faults of bulk copies, tensor maps and clusters. Each has a correct look-alike.
#include <cooperative_groups.h>

#include "faults/tests/hopper_fixture.cuh"

namespace hopper {
namespace {

constexpr int kWords = 32;
constexpr int kLineBytes = kWords * sizeof(int);
constexpr int kResults = 512;  // Where kernels put what they have read.

__device__ void set_up(Barrier& barrier) {
  if (threadIdx.x == 0) barrier.initialise(1);
  __syncthreads();
}

__global__ void read_one_of_two(int* data, int awaited, int read) {
  __shared__ alignas(16) int lines[2][kWords];
  __shared__ Barrier barriers[2];
  for (int i = 0; i < 2; ++i) {
    set_up(barriers[i]);
    if (threadIdx.x != 0) continue;
    barriers[i].arrive_expecting(kLineBytes);
    load_bytes(lines[i], data + i * kWords, kLineBytes, barriers[i]);
  }
  barriers[awaited].wait(0);
  data[kResults + threadIdx.x] = lines[read][threadIdx.x];
  barriers[1 - awaited].wait(0);
}

TEST_F(Hopper, AWaitCoversOnlyTheCopiesOfItsOwnBarrier) {
  EXPECT_EQ(kinds_of([](int* data) { read_one_of_two<<<1, kWords>>>(data, 1, 1); }), "");
  EXPECT_THAT(kinds_of([](int* data) { read_one_of_two<<<1, kWords>>>(data, 1, 0); }), HasSubstr("missing_wait"));
}

__global__ void count_bytes(int* data, int expected, bool waits) {
  __shared__ alignas(16) int line[kWords];
  __shared__ Barrier barrier;
  set_up(barrier);
  barrier.arrive_expecting(expected);
  load_bytes(line, data, kLineBytes, barrier);
  if (waits) barrier.wait(0);
}

TEST_F(Hopper, ACopyMustBeCountedAndAwaited) {
  const auto with = [](int expected, bool waits) {
    return kinds_of([&](int* data) { count_bytes<<<1, 1>>>(data, expected, waits); });
  };
  EXPECT_EQ(with(kLineBytes, true), "");
  EXPECT_EQ(with(kLineBytes - 16, true), "bad_byte_count");
  EXPECT_EQ(with(kLineBytes + 16, true), "bad_byte_count");
  EXPECT_EQ(with(kLineBytes, false), "absent_block");
}

// It counts its polls, so no state repeats. That is also true of cuda::barrier's wait, which reads the clock.
__device__ int count_polls(Barrier& barrier, uint32_t parity, int most) {
  int polls = 0;
  while (!barrier.has_ended(parity) && ++polls < most) continue;
  return polls;
}

__global__ void poll_between_copies(int* data, int expected, int patience, uint32_t second_parity) {
  __shared__ alignas(16) int lines[2][kWords];
  __shared__ Barrier barrier;
  set_up(barrier);
  barrier.arrive_expecting(expected);
  load_bytes(lines[0], data, kLineBytes, barrier);
  int polls = count_polls(barrier, 0, patience);
  load_bytes(lines[1], data, kLineBytes, barrier);
  polls += count_polls(barrier, second_parity, INT_MAX);
  barrier.wait(0);
  data[kResults] = polls + count_polls(barrier, second_parity, INT_MAX);
}

TEST_F(Hopper, AWaitThatNeverRepeatsItselfStillGetsItsCause) {
  const auto with = [](int expected, uint32_t second_parity) {
    return kinds_of([&](int* data) { poll_between_copies<<<1, 1>>>(data, expected, 100, second_parity); });
  };
  EXPECT_EQ(with(2 * kLineBytes, 0), "");
  EXPECT_EQ(with(3 * kLineBytes, 0), "bad_byte_count");
  qc_sim_set_instruction_budget(1'000'000);
  EXPECT_EQ(with(2 * kLineBytes, 1), "deadlock");
}

enum Handover : uint8_t { kAfterWrite, kAfterRead };

// Block 0 stores a line and then sets a flag, for which block 1 waits.
__global__ void hand_over_a_store(int* data, Handover handover) {
  __shared__ alignas(16) int line[kWords];
  if (blockIdx.x == 1) {
    while (atomicAdd(data, 0) == 0) continue;
    __threadfence();
    data[kResults] = data[kWords];
    return;
  }
  for (int& word : line) word = -1;
  fence_proxy();
  store_bytes(data + kWords, line, kLineBytes);
  commit_stores();
  handover == kAfterWrite ? wait_for_stores() : wait_for_store_sources();
  __threadfence();
  atomicExch(data, 1);
}

TEST_F(Hopper, AWaitForItsSourceDoesNotMakeAStoreVisible) {
  EXPECT_EQ(kinds_of([](int* data) { hand_over_a_store<<<2, 1>>>(data, kAfterWrite); }), "");
  EXPECT_EQ(kinds_of([](int* data) { hand_over_a_store<<<2, 1>>>(data, kAfterRead); }), "global_race");
}

enum Fencer : uint8_t { kNobody, kWriter, kReader, kSharedOnly };

// The first block writes a line, and the last one copies it.
__global__ void copy_what_was_written(int* data, Fencer fencer) {
  __shared__ alignas(16) int line[kWords];
  __shared__ Barrier barrier;
  set_up(barrier);
  if (blockIdx.x == 0) {
    data[kWords] = -1;
    if (fencer == kWriter) fence_proxy();
    __threadfence();
    atomicExch(data, 1);
  }
  if (blockIdx.x != gridDim.x - 1) return;
  while (atomicAdd(data, 0) == 0) continue;
  __threadfence();
  if (fencer == kReader) fence_proxy();
  if (fencer == kSharedOnly) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  barrier.arrive_expecting(kLineBytes);
  load_bytes(line, data + kWords, kLineBytes, barrier);
  barrier.wait(0);
  data[kResults] = line[0];
}

TEST_F(Hopper, GlobalMemoryNeedsAProxyFenceOnEitherSide) {
  for (const int blocks : {1, 2}) {
    const auto with = [&](Fencer fencer) {
      return kinds_of([&](int* data) { copy_what_was_written<<<blocks, 1>>>(data, fencer); });
    };
    EXPECT_EQ(with(kWriter), "");
    EXPECT_EQ(with(kReader), "");
    EXPECT_EQ(with(kNobody), "missing_proxy_fence");
    EXPECT_EQ(with(kSharedOnly), "missing_proxy_fence");
  }
}

enum MapChange : uint8_t { kAfterPhase, kAfterGroup, kUnderCopy, kUnreleased, kUnacquired };

// Loads a line through the map, points that at the next line, and loads again.
__global__ void change_map(CUtensorMap* map, int* data, MapChange change) {
  __shared__ alignas(128) int lines[2][kWords];
  __shared__ Barrier barriers[2];
  const auto load = [&](int i) {
    set_up(barriers[i]);
    barriers[i].arrive_expecting(kLineBytes / 2);
    load_box(lines[i], *map, 0, 0, barriers[i]);
  };
  load(0);
  if (change == kAfterGroup) {
    commit_stores();
    wait_for_store_sources();
  } else if (change != kUnderCopy) {
    barriers[0].wait(0);
  }
  asm volatile("tensormap.replace.tile.global_address.global.b1024.b64 [%0], %1;" ::"l"(map), "l"(data + kWords)
               : "memory");
  if (change != kUnreleased) asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
  if (change != kUnacquired)
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
  load(1);
  for (Barrier& barrier : barriers) barrier.wait(0);
  if (lines[0][1] != 1 || lines[1][1] != kWords + 1) __trap();
}

TEST_F(Hopper, ATensorMapMayChangeOnlyBetweenCopiesAndFences) {
  const auto with = [](MapChange change) {
    return kinds_of([&](int* data) {
      const DeviceArray<CUtensorMap> map(1, map_of(data, 1, kLineBytes, {1, kLineBytes / 2}));
      change_map<<<1, 1>>>(map.data(), data, change);
    });
  };
  EXPECT_EQ(with(kAfterPhase), "");
  EXPECT_EQ(with(kAfterGroup), "");
  EXPECT_THAT(with(kUnderCopy), HasSubstr("tensor_map_in_use"));
  EXPECT_EQ(with(kUnreleased), "missing_proxy_fence");
  EXPECT_EQ(with(kUnacquired), "missing_proxy_fence");
}

struct BoxCopy {
  int column = 0;
  int row = 0;
  int shared_offset = 0;
  uint16_t mask = 1;
  bool stores = false;
};

__global__ void copy_box(const __grid_constant__ CUtensorMap map, BoxCopy copy) {
  __shared__ alignas(128) uint8_t window[2 * kLineBytes];
  __shared__ Barrier barrier;
  set_up(barrier);
  if (copy.stores) return store_box(map, copy.column, copy.row, window);
  barrier.arrive_expecting(kLineBytes / 2);
  multicast_box(window + copy.shared_offset, map, copy.column, copy.row, barrier, copy.mask);
  barrier.wait(0);
}

TEST_F(Hopper, CopiesThatACardRefusesEndTheLaunch) {
  constexpr int kRows = 32;
  const auto with = [](BoxCopy copy, int extra_rows = 0) {
    return kinds_of([&](int* data) {
      copy_box<<<1, 1>>>(map_of(data, kRows + extra_rows, kLineBytes, {1, kLineBytes / 2}), copy);
    });
  };
  EXPECT_EQ(with({.column = -16, .row = kRows, .shared_offset = 128}), "");
  EXPECT_EQ(with({.row = kRows}, 1), "out_of_bounds");
  EXPECT_EQ(with({.shared_offset = 256}), "out_of_bounds");
  EXPECT_EQ(with({.column = 8}), "misaligned");
  EXPECT_EQ(with({.shared_offset = 64}), "misaligned");
  EXPECT_EQ(with({.mask = 0b11}), "bad_copy");
  EXPECT_EQ(with({.column = -16, .stores = true}), "bad_copy");
  EXPECT_EQ(with({.stores = true}), "uninitialised");
  EXPECT_EQ(kinds_of([](int*) { copy_box<<<1, 1>>>(CUtensorMap{}, {}); }), "bad_descriptor");
}

enum Farewell : uint8_t { kFullBarrier, kRelaxedBarrier, kBlockBarrier };

__global__ void read_other_block(int* data, bool greets, Farewell farewell) {
  __shared__ int word;
  word = 1;
  greets ? sync_cluster() : __syncthreads();
  data[blockIdx.x] = *cooperative_groups::this_cluster().map_shared_rank(&word, block_rank() ^ 1);
  if (farewell == kFullBarrier) sync_cluster();
  if (farewell == kRelaxedBarrier) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  if (farewell == kBlockBarrier) __syncthreads();
}

TEST_F(Hopper, ABlockMustOutliveEveryUseOfItsSharedMemory) {
  const auto with = [](bool greets, Farewell farewell) {
    return kinds_of([&](int* data) { launch_pairs(read_other_block, 4, 1, data, greets, farewell); });
  };
  EXPECT_EQ(with(true, kFullBarrier), "");
  EXPECT_EQ(with(true, kRelaxedBarrier), "");
  EXPECT_EQ(with(true, kBlockBarrier), "absent_block");
  EXPECT_THAT(with(false, kFullBarrier), testing::AllOf(HasSubstr("absent_block"), HasSubstr("shared_race")));
}

enum SetupFence : uint8_t { kNoFence, kFenceOfBarriers, kFenceOfAll, kFenceTooEarly };

__device__ void fence_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// As in CUTLASS, the cluster's barrier after the setup is relaxed, and so carries only what a fence has released.
__global__ void use_setup(int* data, SetupFence fence, bool reads_word) {
  __shared__ int word;
  __shared__ Barrier barrier;
  if (fence == kFenceTooEarly) fence_barriers();
  if (threadIdx.x == 0) {
    word = data[kResults];
    barrier.initialise(blockDim.x);
  }
  if (fence == kFenceOfBarriers) fence_barriers();
  if (fence == kFenceOfAll) asm volatile("fence.acq_rel.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
  if (reads_word) data[blockIdx.x * blockDim.x + threadIdx.x] = word;
  barrier.arrive_in(block_rank() ^ 1);
  barrier.wait(0);
}

TEST_F(Hopper, TheFenceForBarriersReleasesTheirSetupAndNothingElse) {
  const auto with = [](SetupFence fence, bool reads_word) {
    return kinds_of([&](int* data) { launch_pairs(use_setup, 2, 2 * kWarpThreads, data, fence, reads_word); });
  };
  EXPECT_EQ(with(kFenceOfBarriers, false), "");
  EXPECT_EQ(with(kFenceOfAll, true), "");
  EXPECT_EQ(with(kFenceOfBarriers, true), "shared_race");
  EXPECT_EQ(with(kNoFence, false), "shared_race");
  EXPECT_EQ(with(kFenceTooEarly, false), "shared_race");
}

__global__ void add_in_scope(int* data, bool within_cluster) {
  if (within_cluster) {
    asm volatile("red.cluster.global.add.s32 [%0], 1;" ::"l"(data) : "memory");
  } else {
    atomicAdd_block(data, 1);
  }
}

TEST_F(Hopper, AnAtomicsScopeMustHoldTheOtherBlock) {
  EXPECT_EQ(kinds_of([](int* data) { launch_pairs(add_in_scope, 2, 1, data, true); }), "");
  EXPECT_EQ(kinds_of([](int* data) { launch_pairs(add_in_scope, 4, 1, data, true); }), "global_race");
  EXPECT_EQ(kinds_of([](int* data) { launch_pairs(add_in_scope, 2, 1, data, false); }), "global_race");
}

__global__ void add_vectors(float* sums) { atomicAdd(reinterpret_cast<float4*>(sums), {1, 2, 3, 4}); }

TEST_F(Hopper, AVectorAtomicAddsEachElementAndMustBeAligned) {
  const DeviceArray<float> sums(6, 0.5F);
  add_vectors<<<3, 2>>>(sums.data());
  EXPECT_THAT(sums.read(), ElementsAre(6.5, 12.5, 18.5, 24.5, 0.5, 0.5));
  add_vectors<<<1, 1>>>(sums.data() + 2);
  EXPECT_EQ(take_kinds(), "misaligned");
}

}  // namespace
}  // namespace hopper
