// Races in global memory, and threads that part ways. Each fault has a correct look-alike.
#include "simulator/tests/races_fixture.hpp"

namespace quantcheck::sim {
namespace {

enum Meeting : std::uint8_t { kNoMeeting, kWarpMeeting, kBlockMeeting };

__global__ void read_neighbour(int* data, unsigned distance, Meeting meeting) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  data[i] = 1;
  if (meeting == kWarpMeeting) __syncwarp();
  if (meeting == kBlockMeeting) __syncthreads();
  data[512 + i] = data[i ^ distance];
}

TEST_F(Races, WithinAWarpBetweenWarpsAndBetweenBlocks) {
  const auto with = [](unsigned distance, Meeting meeting) {
    return kinds_of([&](int* data) { read_neighbour<<<2, 64>>>(data, distance, meeting); });
  };
  EXPECT_EQ(with(0, kNoMeeting), "");
  EXPECT_EQ(with(1, kNoMeeting), "global_race");
  EXPECT_EQ(with(1, kWarpMeeting), "");
  EXPECT_EQ(with(32, kWarpMeeting), "global_race");
  EXPECT_EQ(with(32, kBlockMeeting), "");
  EXPECT_EQ(with(64, kBlockMeeting), "global_race");
}

__global__ void overwrite_late(int* data, unsigned target) {
  if (blockIdx.x == 0) __stcg(&data[1000], data[7]);
  if (blockIdx.x == gridDim.x - 1) data[target] = 1;
}

TEST_F(Races, WithABlockThatEndedLongAgo) {
  EXPECT_EQ(kinds_of([](int* data) { overwrite_late<<<500, 1>>>(data, 8); }), "");
  overwrite_late<<<500, 1>>>(DeviceArray<int>(1024, 0).data(), 7);
  EXPECT_THAT(take_findings(),
              AllOf(HasSubstr("block (499, 0, 0)"), HasSubstr("races with a read by block (0, 0, 0)")));
}

template <class T>
__global__ void write_and_read(T* data, unsigned spacing, unsigned step) {
  data[blockIdx.x * spacing] = 1 + blockIdx.x * step;
  __syncthreads();
  data[512 + blockIdx.x * blockDim.x + threadIdx.x] = data[blockIdx.x * spacing];
}

TEST_F(Races, EqualWritesAndNeighbouringBytesDoNotRace) {
  EXPECT_EQ(kinds_of([](int* data) { write_and_read<<<4, 64>>>(data, 0, 0); }), "");
  EXPECT_EQ(kinds_of([](int* data) { write_and_read<<<4, 64>>>(data, 0, 1); }), "global_race");
  EXPECT_EQ(kinds_of([](int* data) { write_and_read<<<4, 64>>>(reinterpret_cast<char*>(data), 1, 1); }), "");
}

enum Adding : std::uint8_t { kAtomically, kByRetrying, kAfterClearing, kWithinTheBlock, kPlainly };

template <Adding kAdding>
__global__ void add_one(int* sum) {
  if (kAdding == kAfterClearing && blockIdx.x + threadIdx.x == 0) *sum = 0;
  __syncthreads();
  if (kAdding == kAtomically || kAdding == kAfterClearing) atomicAdd(sum, 1);
  if (kAdding == kWithinTheBlock) atomicAdd_block(sum, 1);
  if (kAdding == kPlainly && threadIdx.x == 0) ++*sum;
  if (kAdding != kByRetrying) return;
  int seen = *sum;
  for (int assumed = seen - 1; assumed != seen;) {
    assumed = seen;
    seen = atomicCAS(sum, assumed, assumed + 1);
  }
}

TEST_F(Races, SumsOverBlocks) {
  const auto with = [](void (*kernel)(int*), int blocks) {
    return kinds_of([&](int* sum) { kernel<<<blocks, 4>>>(sum); });
  };
  EXPECT_EQ(with(add_one<kAtomically>, 200), "");
  EXPECT_EQ(with(add_one<kByRetrying>, 3), "");
  EXPECT_EQ(with(add_one<kAfterClearing>, 1), "");
  EXPECT_EQ(with(add_one<kAfterClearing>, 2), "global_race");
  EXPECT_EQ(with(add_one<kWithinTheBlock>, 1), "");
  EXPECT_EQ(with(add_one<kWithinTheBlock>, 2), "global_race");
  EXPECT_EQ(with(add_one<kPlainly>, 2), "global_race");
}

enum Publishing : std::uint8_t {
  kFenceThenBarrier,
  kBarrierThenFence,
  kNoFence,
  kBlockFence,
  kNoBarrier,
  kFenceTooEarly,
  kNoReadersFence
};

// The last block to finish adds up what all have written.
__global__ void sum_in_last_block(int* data, Publishing publishing) {
  __shared__ bool is_last;
  if (publishing == kFenceTooEarly) __threadfence();
  data[2 + blockIdx.x * blockDim.x + threadIdx.x] = 1;
  if (publishing == kFenceThenBarrier || publishing == kNoBarrier || publishing == kNoReadersFence) __threadfence();
  if (publishing == kBlockFence) __threadfence_block();
  if (publishing != kNoBarrier) __syncthreads();
  if (threadIdx.x == 0 && publishing == kBarrierThenFence) __threadfence();
  if (threadIdx.x == 0) is_last = atomicAdd(&data[0], 1) == static_cast<int>(gridDim.x) - 1;
  __syncthreads();
  if (!is_last) return;
  if (publishing != kNoReadersFence) __threadfence();
  for (unsigned block = 0; block < gridDim.x; ++block) atomicAdd(&data[1], data[2 + block * blockDim.x + threadIdx.x]);
  if (threadIdx.x == 0) data[0] = 0;
}

TEST_F(Races, TheLastBlockNeedsTheOthersFences) {
  const auto with = [](Publishing publishing) {
    return kinds_of([&](int* data) { sum_in_last_block<<<5, 64>>>(data, publishing); });
  };
  for (const Publishing right : {kFenceThenBarrier, kBarrierThenFence}) EXPECT_EQ(with(right), "") << int{right};
  for (const Publishing wrong : {kNoFence, kBlockFence, kNoBarrier, kFenceTooEarly, kNoReadersFence})
    EXPECT_EQ(with(wrong), "global_race") << int{wrong};
}

// Each block waits for the flag of the one before, and reads what the first wrote.
__global__ void pass_along(int* data, unsigned distance) {
  volatile int* flags = data + 512;
  while (blockIdx.x > 0 && flags[blockIdx.x - min(blockIdx.x, distance)] == 0) {
  }
  __threadfence();
  data[blockIdx.x] = blockIdx.x == 0 ? 1 : data[0] + data[blockIdx.x - 1];
  __threadfence();
  flags[blockIdx.x] = 1;
}

TEST_F(Races, AFlagOrdersOnlyThoseWhoReadIt) {
  EXPECT_EQ(kinds_of([](int* data) { pass_along<<<6, 1>>>(data, 1); }), "");
  EXPECT_EQ(kinds_of([](int* data) { pass_along<<<6, 1>>>(data, 2); }), "global_race");
}

// The read-only path keeps its own cache, which no fence brings up to date.
__global__ void read_after_a_flag(int* data, bool is_read_only) {
  volatile int* flag = data + 512;
  if (blockIdx.x == 0) {
    data[0] = 1;
    __threadfence();
    *flag = 1;
    return;
  }
  while (*flag == 0) {
  }
  __threadfence();
  data[1] = is_read_only ? __ldg(data) : data[0];
}

TEST_F(Races, NoFenceOrdersAReadOnlyLoad) {
  EXPECT_EQ(kinds_of([](int* data) { read_after_a_flag<<<2, 1>>>(data, false); }), "");
  EXPECT_EQ(kinds_of([](int* data) { read_after_a_flag<<<2, 1>>>(data, true); }), "global_race");
}

__global__ void keep_latest(int* winner) { atomicExch(winner, static_cast<int>(blockIdx.x)); }

TEST_F(Races, NeighbouringSeedsRunBlocksInOppositeOrders) {
  for (std::uint64_t seed = 0; seed < 16; seed += 2) {
    const DeviceArray<int> winners(2);
    for (int i = 0; i < 2; ++i) {
      qc_sim_set_seed(seed + i);
      keep_latest<<<2, 1>>>(winners.data() + i);
    }
    EXPECT_THAT(winners.read(), testing::UnorderedElementsAre(0, 1));
  }
}

enum Parting : std::uint8_t { kReturnsEarly, kGoesRound, kGoesToTheNext, kTakesAnotherBranch };

template <Parting kParting>
__global__ void part_at_barrier(int* out, unsigned limit) {
  if (threadIdx.x < limit) {
    asm volatile("bar.sync 0; // One.");
  } else if (kParting == kReturnsEarly) {
    return;
  } else if (kParting == kTakesAnotherBranch) {
    asm volatile("bar.sync 0; // Another.");
  }
  if (kParting == kGoesToTheNext) __syncthreads();
  out[threadIdx.x] = 1;
}

TEST_F(Races, DivergentBarriers) {
  const auto with = [](void (*kernel)(int*, unsigned), unsigned limit) {
    return kinds_of([&](int* out) { kernel<<<1, 64>>>(out, limit); });
  };
  for (const unsigned limit : {16, 32}) {
    EXPECT_EQ(with(part_at_barrier<kReturnsEarly>, limit), "");
    EXPECT_EQ(with(part_at_barrier<kGoesRound>, limit), "divergent_barrier");
    EXPECT_EQ(with(part_at_barrier<kGoesToTheNext>, limit), "divergent_barrier");
  }
  EXPECT_EQ(with(part_at_barrier<kGoesRound>, 64), "");
  EXPECT_EQ(with(part_at_barrier<kTakesAnotherBranch>, 32), "");
  EXPECT_EQ(with(part_at_barrier<kTakesAnotherBranch>, 16), "divergent_barrier");
}

// The lanes below `limit` shuffle; the lower and the upper half of the warp each pass their own mask.
template <bool kOthersReturn>
__global__ void shuffle_some(int* out, unsigned limit, uint2 masks, int distance) {
  auto value = static_cast<int>(threadIdx.x);
  if (threadIdx.x < limit) {
    value = __shfl_xor_sync(threadIdx.x < 16 ? masks.x : masks.y, value, distance);
  } else if (kOthersReturn) {
    return;
  }
  out[threadIdx.x] = value;
}

TEST_F(Races, SyncMasks) {
  const auto with = [](bool others_return, unsigned limit, uint2 masks, int distance) {
    return kinds_of([&](int* out) {
      (others_return ? shuffle_some<true> : shuffle_some<false>)<<<1, 32>>>(out, limit, masks, distance);
    });
  };
  constexpr unsigned kLow = 0xffff;
  EXPECT_EQ(with(false, 32, {kLow, ~kLow}, 1), "");
  EXPECT_EQ(with(false, 16, {kLow, 0}, 1), "");
  EXPECT_EQ(with(true, 16, {~0U, 0}, 1), "");
  EXPECT_EQ(with(false, 16, {~0U, 0}, 1), "bad_sync_mask");        // It names lanes that go round.
  EXPECT_EQ(with(false, 32, {kLow, kLow}, 1), "bad_sync_mask");    // It leaves out its own.
  EXPECT_EQ(with(false, 32, {kLow, ~0U}, 1), "bad_sync_mask");     // Its members disagree.
  EXPECT_EQ(with(false, 32, {kLow, ~kLow}, 16), "bad_sync_mask");  // The source is no member.
  EXPECT_EQ(with(true, 16, {~0U, 0}, 16), "bad_sync_mask");        // The source has exited.
}

}  // namespace
}  // namespace quantcheck::sim
