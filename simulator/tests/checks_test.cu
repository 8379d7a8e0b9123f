// Each fault, beside a correct kernel that looks like it.
#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

using Checks = Simulator;

__global__ void fill_below(int* out, unsigned limit) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < limit) out[i] = 1;
}
constexpr int kFillLine = __LINE__ - 2;

TEST_F(Checks, OutOfBoundsNamesKernelThreadAddressAndLine) {
  const DeviceArray<int> out(100);
  fill_below<<<2, 64>>>(out.data(), 100);
  EXPECT_THAT(out.read(), Each(1));
  fill_below<<<2, 64>>>(out.data(), 101);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  ASSERT_EQ(qc_sim_finding_count(), 1);
  const qc_sim_finding& finding = *qc_sim_get_finding(0);
  EXPECT_STREQ(finding.kernel, "fill_below");
  EXPECT_THAT(finding.block, ElementsAre(1, 0, 0));
  EXPECT_THAT(finding.thread, ElementsAre(36, 0, 0));
  EXPECT_EQ(finding.address, reinterpret_cast<std::uintptr_t>(out.data() + 100));
  EXPECT_THAT(finding.source, testing::EndsWith("checks_test.cu:" + std::to_string(kFillLine)));
  EXPECT_THAT(take_findings(), AllOf(StartsWith("out_of_bounds"), HasSubstr("4-byte write to byte 400")));
}

TEST_F(Checks, HostAndNullPointersAreOutOfBounds) {
  int on_host = 0;
  for (int* pointer : {&on_host, static_cast<int*>(nullptr)}) {
    fill_below<<<1, 1>>>(pointer, 1);
    EXPECT_THAT(take_findings(), HasSubstr("outside all device memory"));
  }
}

__global__ void index_arrays(int* out, int shared_index, int local_index) {
  __shared__ int tile[32];
  __shared__ int neighbour[32];
  int own[8];
  for (int i = 0; i < 8; ++i) own[i] = out[0] + i;
  tile[threadIdx.x] = 1;
  neighbour[threadIdx.x] = 2;
  __syncthreads();
  out[1 + threadIdx.x] = tile[shared_index] + neighbour[31 - threadIdx.x] + own[local_index];
}

TEST_F(Checks, SharedAndLocalArraysHaveTheirOwnBounds) {
  const DeviceArray<int> out(33, 10);
  index_arrays<<<1, 32>>>(out.data(), 31, 7);
  EXPECT_EQ(out.read()[5], 20);
  index_arrays<<<1, 32>>>(out.data(), 32, 7);
  EXPECT_THAT(take_findings(), HasSubstr("byte 128 of shared 'tile'"));
  index_arrays<<<1, 32>>>(DeviceArray<int>(33, 0).data(), 0, 8);
  EXPECT_THAT(take_findings(), HasSubstr("local memory"));
}

// The addresses of shared variables are small, so some index leads from each into every other.
__global__ void index_into_neighbour(int* out, int index) {
  __shared__ int tile[32];
  __shared__ int neighbour[32];
  tile[threadIdx.x] = 1;
  neighbour[threadIdx.x] = 2;
  __syncthreads();
  // A search, since a stored difference of two addresses would count as a pointer in memory.
  constexpr int kFarthest = 1 << 14;
  for (int i = -kFarthest; i < kFarthest; ++i) {
    if (__cvta_generic_to_shared(tile + i) == __cvta_generic_to_shared(neighbour)) out[0] = i;
  }
  out[1] = tile[index] + neighbour[threadIdx.x];
}

TEST_F(Checks, AnIndexThatReachesAnotherSharedArrayIsOutOfBounds) {
  const DeviceArray<int> out(2);
  index_into_neighbour<<<1, 32>>>(out.data(), 31);
  const int distance = out.read()[0];
  EXPECT_EQ(out.read()[1], 3);
  index_into_neighbour<<<1, 32>>>(out.data(), distance);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("out_of_bounds"), HasSubstr("of shared 'tile'")));
}

__device__ __noinline__ int read_through(const int* pointer) { return *pointer; }

// Each way of choosing between two arrays: by a condition, from a table, by their distance, and as an argument.
__global__ void choose_between_arrays(int* out, int choice) {
  __shared__ int first[32];
  __shared__ int second[32];
  __shared__ int* table[2];
  first[threadIdx.x] = 1;
  second[threadIdx.x] = 2;
  table[0] = first;
  table[1] = second;
  __syncthreads();
  const auto start = reinterpret_cast<std::uintptr_t>(first);
  const std::uintptr_t distance = reinterpret_cast<std::uintptr_t>(second) - start;
  out[0] = (choice == 0 ? first : second)[threadIdx.x];
  out[1] = table[choice][threadIdx.x];
  out[2] = *reinterpret_cast<int*>(start + choice * distance);  // NOLINT(performance-no-int-to-ptr)
  out[3] = read_through(choice == 0 ? first : table[1]);
}

TEST_F(Checks, APointerMayChooseBetweenSharedArrays) {
  const DeviceArray<int> out(4);
  for (const int choice : {0, 1}) {
    choose_between_arrays<<<1, 32>>>(out.data(), choice);
    EXPECT_THAT(out.read(), Each(1 + choice));
  }
  EXPECT_EQ(take_findings(), "");
}

__global__ void copy_quad(const float* in, float* out) {
  *reinterpret_cast<float4*>(out) = *reinterpret_cast<const float4*>(in);
}

TEST_F(Checks, Misalignment) {
  const DeviceArray<float> data(16, 1);
  copy_quad<<<1, 1>>>(data.data() + 4, data.data());
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  copy_quad<<<1, 1>>>(data.data() + 6, data.data());
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorMisalignedAddress);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("misaligned"), HasSubstr("16-byte read of byte 24")));
}

TEST_F(Checks, UseAfterFreeAndDoubleFree) {
  const DeviceArray<int> freed(4);
  cudaFree(freed.data());
  const DeviceArray<int> reuse(4);
  fill_below<<<1, 1>>>(freed.data(), 1);
  EXPECT_THAT(take_findings(), StartsWith("use_after_free: fill_below"));
  EXPECT_EQ(cudaFree(freed.data()), cudaErrorInvalidValue);
  EXPECT_THAT(take_findings(), StartsWith("use_after_free: cudaFree"));
}

TEST_F(Checks, CopiesHaveBoundsToo) {
  std::vector<int> host(5);
  EXPECT_EQ(cudaMemcpy(DeviceArray<int>(4).data(), host.data(), sizeof(int) * 5, cudaMemcpyHostToDevice),
            cudaErrorInvalidValue);
  EXPECT_THAT(take_findings(), StartsWith("out_of_bounds: cudaMemcpy"));
}

enum Use : std::uint8_t { kSelectedAway, kMaskedAway, kTimesZero, kThroughMaximum, kAsIndex, kAsCondition };

template <Use kUse>
__global__ void use_garbage(const float* garbage, float* out, int zero) {
  const float value = garbage[threadIdx.x];
  if (kUse == kSelectedAway) out[threadIdx.x] = __shfl_sync(~0U, static_cast<int>(threadIdx.x) == zero ? 0 : value, 0);
  if (kUse == kMaskedAway) out[threadIdx.x] = __int_as_float(__float_as_int(value) & zero);
  if (kUse == kTimesZero) out[threadIdx.x] = value * static_cast<float>(zero);
  if (kUse == kThroughMaximum) out[threadIdx.x] = fmaxf(value, 1);
  if (kUse == kAsIndex) out[__float_as_int(value) & 1] = 0;
  if (kUse == kAsCondition && value > 1) out[threadIdx.x] = 0;
}

TEST_F(Checks, UninitialisedMemoryCountsOnlyWhereItReachesAResult) {
  const auto findings_of = [](void (*kernel)(const float*, float*, int)) {
    const DeviceArray<float> out(32, 0);
    kernel<<<1, 32>>>(DeviceArray<float>(32).data(), out.data(), 0);
    out.read();
    return take_findings();
  };
  EXPECT_EQ(findings_of(use_garbage<kSelectedAway>), "");
  EXPECT_EQ(findings_of(use_garbage<kMaskedAway>), "");
  EXPECT_THAT(findings_of(use_garbage<kTimesZero>),
              AllOf(StartsWith("uninitialised: use_garbage"), HasSubstr("reaches the host")));
  EXPECT_THAT(findings_of(use_garbage<kThroughMaximum>), HasSubstr("reaches the host"));
  EXPECT_THAT(findings_of(use_garbage<kAsIndex>), HasSubstr("used as an address"));
  EXPECT_THAT(findings_of(use_garbage<kAsCondition>), HasSubstr("decides a branch"));
}

TEST_F(Checks, UninitialisedValuesAreFollowedThroughCopiesUntilOverwritten) {
  const DeviceArray<float> scratch(4);
  const DeviceArray<float> copy(4);
  copy_quad<<<1, 1>>>(DeviceArray<float>(4).data(), scratch.data());
  cudaMemcpy(copy.data(), scratch.data(), sizeof(float4), cudaMemcpyDeviceToDevice);
  copy_quad<<<1, 1>>>(DeviceArray<float>(4, 1).data(), scratch.data());
  scratch.read();
  EXPECT_EQ(qc_sim_finding_count(), 0);
  copy.read();
  EXPECT_THAT(take_findings(), StartsWith("uninitialised: copy_quad"));
}

enum Sync : std::uint8_t { kNone, kWarp, kHalfWarps, kBlock };

__device__ void synchronise(Sync sync) {
  if (sync == kWarp) __syncwarp();
  if (sync == kHalfWarps) __syncwarp(threadIdx.x % 32 < 16 ? 0x0000ffff : 0xffff0000);
  if (sync == kBlock) __syncthreads();
}

template <class T>
__global__ void exchange(int* out, unsigned distance, Sync after_write, Sync after_read) {
  __shared__ T tile[64];
  for (int round = 1; round <= 2; ++round) {
    tile[threadIdx.x] = threadIdx.x + round;
    synchronise(after_write);
    out[threadIdx.x] = tile[threadIdx.x ^ distance];
    synchronise(after_read);
  }
}

TEST_F(Checks, SharedRacesNeedTheRightSynchronisation) {
  const auto races = [](unsigned distance, Sync after_write, Sync after_read) {
    exchange<int><<<1, 64>>>(DeviceArray<int>(64).data(), distance, after_write, after_read);
    return take_findings().find("shared_race") != std::string::npos;
  };
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    qc_sim_set_seed(seed);
    EXPECT_FALSE(races(0, kNone, kNone));
    EXPECT_FALSE(races(1, kHalfWarps, kHalfWarps));
    EXPECT_FALSE(races(16, kWarp, kWarp));
    EXPECT_FALSE(races(32, kBlock, kBlock));
    EXPECT_TRUE(races(1, kNone, kWarp));
    EXPECT_TRUE(races(1, kWarp, kNone));
    EXPECT_TRUE(races(16, kHalfWarps, kWarp));
    EXPECT_TRUE(races(32, kWarp, kBlock));
    EXPECT_TRUE(races(32, kBlock, kWarp));
  }
}

TEST_F(Checks, NeighbouringBytesDoNotRace) {
  exchange<unsigned char><<<1, 64>>>(DeviceArray<int>(64).data(), 0, kNone, kNone);
  EXPECT_EQ(take_findings(), "");
}

__global__ void write_one_word(int* out, int step, bool atomic) {
  __shared__ int word;
  if (threadIdx.x == 0) word = 0;
  __syncthreads();
  if (atomic) {
    atomicAdd(&word, step);
  } else {
    word = 1 + step * static_cast<int>(threadIdx.x);
  }
  __syncthreads();
  *out = word;
}

TEST_F(Checks, EqualWritesAndAtomicsDoNotRace) {
  const DeviceArray<int> out(1);
  write_one_word<<<1, 96>>>(out.data(), 0, false);
  write_one_word<<<1, 96>>>(out.data(), 1, true);
  EXPECT_EQ(out.read()[0], 96);
  EXPECT_EQ(qc_sim_finding_count(), 0);
  write_one_word<<<1, 96>>>(out.data(), 1, false);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("shared_race"), HasSubstr("races with a write by thread")));
}

__global__ void hand_over(int* out, int value, bool fenced) {
  __shared__ int message;
  __shared__ volatile int ready;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    while (ready == 0) {
    }
    __threadfence_block();
    *out = message;
  } else if (threadIdx.x == blockDim.x - 1) {
    message = value;
    if (fenced) __threadfence_block();
    ready = 1;
  }
}

TEST_F(Checks, AFenceAndAFlagOrderAccessesEvenWithinAWarp) {
  for (const int threads : {2, 64}) {
    const DeviceArray<int> out(1);
    hand_over<<<1, threads>>>(out.data(), 7, true);
    EXPECT_EQ(out.read()[0], 7);
    EXPECT_EQ(qc_sim_finding_count(), 0);
    hand_over<<<1, threads>>>(out.data(), 7, false);
    EXPECT_THAT(take_findings(), StartsWith("shared_race"));
  }
}

__global__ void __launch_bounds__(128) bounded() {}

TEST_F(Checks, BadLaunchesAreRefusedAndLeaveTheDeviceUsable) {
  const auto refusal = [](dim3 grid, dim3 block, std::size_t shared_bytes) {
    bounded<<<grid, block, shared_bytes>>>();
    EXPECT_EQ(cudaGetLastError() == cudaSuccess, qc_sim_finding_count() == 0);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    return take_findings();
  };
  EXPECT_EQ(refusal(1, 128, 49152), "");
  EXPECT_THAT(refusal(0, 32, 0), AllOf(StartsWith("bad_launch: bounded"), HasSubstr("grid's x")));
  EXPECT_THAT(refusal({1, 65536}, 32, 0), HasSubstr("grid's y"));
  EXPECT_THAT(refusal(1, {1, 1, 65}, 0), HasSubstr("block's z"));
  EXPECT_THAT(refusal(1, 129, 0), HasSubstr("at most 128 threads"));
  EXPECT_THAT(refusal(1, 32, 49153), HasSubstr("cudaFuncSetAttribute"));
  EXPECT_EQ(cudaFuncSetAttribute(bounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000), cudaSuccess);
  EXPECT_EQ(refusal(1, 32, 100000), "");
}

__global__ void meet_at_barriers(int second_barrier) {
  if (threadIdx.x >= 64) return;
  asm volatile("bar.sync %0, 64;" ::"r"(threadIdx.x < 32 ? 1 : second_barrier));
}

__global__ void wait_for_block(int* flags, unsigned distance) {
  if (threadIdx.x != 0) return;
  const unsigned awaited = blockIdx.x + distance;
  while (awaited < gridDim.x && atomicAdd(&flags[awaited], 0) == 0) {
  }
  atomicExch(&flags[blockIdx.x], 1);
}

TEST_F(Checks, Deadlocks) {
  meet_at_barriers<<<1, 96>>>(1);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  meet_at_barriers<<<1, 96>>>(2);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("deadlock"), HasSubstr("wait at barrier 2")));

  // Eight blocks of this size are resident at once.
  const DeviceArray<int> flags(8, 0);
  wait_for_block<<<8, 1024>>>(flags.data(), 1);
  EXPECT_THAT(flags.read(), Each(1));
  wait_for_block<<<9, 1024>>>(DeviceArray<int>(9, 0).data(), 1);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("deadlock: wait_for_block"), HasSubstr("1 more blocks cannot start")));
}

__global__ void count_up(std::uint64_t* out, std::uint64_t limit) {
  std::uint64_t state = 1;
  for (std::uint64_t i = 0; i < limit; ++i) state = state * 3 + i;
  *out = state;
}

TEST_F(Checks, ALongLoopIsNoDeadlockButHasABudget) {
  const DeviceArray<std::uint64_t> out(1);
  count_up<<<1, 1>>>(out.data(), 3'000'000);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  qc_sim_set_instruction_budget(1'000'000);
  count_up<<<1, 1>>>(out.data(), ~std::uint64_t{0});
  EXPECT_THAT(take_findings(), StartsWith("hang: count_up"));
}

}  // namespace
}  // namespace quantcheck::sim
