// The limits of a card, and what only ptxas knows: registers, and where shared variables lie.
#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

using Cards = Simulator;

constexpr int kLiveValues = 96;

// All its values are live at once, so it needs over 64 registers.
__global__ void keep_many_values(float* data, int rounds) {
  float values[kLiveValues];
#pragma unroll
  for (int i = 0; i < kLiveValues; ++i) values[i] = data[i];
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int i = 0; i < kLiveValues; ++i) values[i] = fmaf(values[i], values[(i + 1) % kLiveValues], 1);
  }
  float sum = 0;
#pragma unroll
  for (const float value : values) sum += value;
  data[kLiveValues + threadIdx.x] = sum;
}

__global__ void __launch_bounds__(128) with_launch_bounds() {}

__global__ void use_a_byte_and_dynamic_memory(int* out) {
  __shared__ volatile char one;
  extern __shared__ __align__(16) char more[];
  one = 1;
  *static_cast<volatile char*>(more) = 2;
  *out = one + *static_cast<volatile char*>(more);
}

template <int kAlignment>
__global__ void read_two_arrays_as_vectors(uint4* out) {
  constexpr int kValues = 17;
  __shared__ __align__(kAlignment) short first[kValues];
  __shared__ __align__(kAlignment) short second[kValues];
  if (threadIdx.x < kValues) first[threadIdx.x] = second[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x < 2) out[threadIdx.x] = *reinterpret_cast<const uint4*>(threadIdx.x == 0 ? first : second);
}

__global__ void keep_an_address_in_16_bits(int* out) {
  __shared__ int value;
  value = 7;
  const auto address = static_cast<unsigned short>(__cvta_generic_to_shared(&value));
  int loaded = 0;
  asm volatile("ld.shared.s32 %0, [%1];" : "=r"(loaded) : "r"(unsigned{address}) : "memory");
  *out = loaded;
}

template <class Kernel>
int occupancy_of(Kernel kernel, int threads, std::size_t shared_bytes = 0) {
  int blocks = -1;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared_bytes);
  return blocks;
}

TEST_F(Cards, EachHasItsMultiprocessorsAndSharedMemory) {
  struct Expected {
    const char* name;
    int architecture;
    int multiprocessors;
    std::size_t shared_kib;
  };
  for (const Expected& card : {Expected{"a100", 80, 108, 163}, {"l4", 89, 58, 99}, {"h100", 90, 132, 227}}) {
    ASSERT_EQ(qc_sim_set_card(card.name, 0), 0);
    cudaDeviceProp properties{};
    cudaGetDeviceProperties(&properties, 0);
    EXPECT_EQ(10 * properties.major + properties.minor, card.architecture);
    EXPECT_EQ(properties.multiProcessorCount, card.multiprocessors);
    EXPECT_EQ(properties.sharedMemPerBlockOptin, card.shared_kib << 10);
    EXPECT_GT(properties.l2CacheSize, 0);
    EXPECT_GT(properties.memoryBusWidth, 0);
  }
}

TEST_F(Cards, ABlocksRegistersMustFit) {
  keep_many_values<<<1, 256>>>(DeviceArray<float>(2048, 0).data(), 1);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  keep_many_values<<<1, 1024>>>(DeviceArray<float>(2048, 0).data(), 1);
  EXPECT_EQ(cudaGetLastError(), cudaErrorLaunchOutOfResources);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("bad_launch"), HasSubstr("registers")));
}

TEST_F(Cards, StaticSharedMemoryIncludesItsPadding) {
  constexpr int kLimit = 48 << 10;
  use_a_byte_and_dynamic_memory<<<1, 1, kLimit - 16>>>(DeviceArray<int>(1).data());
  EXPECT_EQ(take_findings(), "");
  use_a_byte_and_dynamic_memory<<<1, 1, kLimit - 1>>>(DeviceArray<int>(1).data());
  EXPECT_THAT(take_findings(), StartsWith("bad_launch"));
}

TEST_F(Cards, OccupancyKnowsEveryLimit) {
  EXPECT_EQ(occupancy_of(with_launch_bounds, 128), 16);
  EXPECT_EQ(occupancy_of(with_launch_bounds, 256), 0);
  EXPECT_EQ(occupancy_of(keep_many_values, 256), 2);
  EXPECT_EQ(occupancy_of(with_launch_bounds, 32, 100 << 10), 0);
  cudaFuncSetAttribute(with_launch_bounds, cudaFuncAttributeMaxDynamicSharedMemorySize, 100 << 10);
  EXPECT_EQ(occupancy_of(with_launch_bounds, 32, 100 << 10), 1);
}

TEST_F(Cards, SharedVariablesAreAlignedOnlyAsDeclared) {
  read_two_arrays_as_vectors<16><<<1, 32>>>(DeviceArray<uint4>(2).data());
  EXPECT_EQ(take_findings(), "");
  read_two_arrays_as_vectors<2><<<1, 32>>>(DeviceArray<uint4>(2).data());
  EXPECT_THAT(take_findings(), StartsWith("misaligned"));
}

TEST_F(Cards, SharedAddressesAreSmall) {
  const DeviceArray<int> out(1);
  keep_an_address_in_16_bits<<<1, 1>>>(out.data());
  EXPECT_THAT(out.read(), ElementsAre(7));
}

// A value that no thread takes further, as in a pipeline's last fetch. The writers have other values.
enum RacedUse : std::uint8_t { kDropped, kStored, kDecidesABranch, kMultipliedByZero, kMadeOneAndHalved };

__global__ void read_while_another_warp_writes(float* out, RacedUse use, float zero) {
  __shared__ float cell;
  if (threadIdx.x == 0) cell = 1;
  __syncthreads();
  float seen = 0;
  if (threadIdx.x == 0)
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(seen) : "l"(__cvta_generic_to_shared(&cell)) : "memory");
  if (threadIdx.x == 32) cell = 2;
  if (threadIdx.x != 0) return;
  *out = use == kStored ? seen : 0;
  if (use == kDecidesABranch && seen > 5) __trap();
  if (use == kMultipliedByZero) *out = seen * zero;
  if (use == kMadeOneAndHalved) *out = __uint_as_float((__float_as_uint(seen) * __float_as_uint(zero) + 1) >> 1);
}

using HarmlessRaces = Simulator;

TEST_F(HarmlessRaces, OnlyAValueThatReachesNothingIsAWarning) {
  for (const RacedUse use : {kDropped, kStored, kDecidesABranch, kMultipliedByZero, kMadeOneAndHalved}) {
    read_while_another_warp_writes<<<1, 64>>>(DeviceArray<float>(1).data(), use, 0);
    ASSERT_EQ(qc_sim_finding_count(), 1) << int{use};
    EXPECT_EQ(qc_sim_get_finding(0)->severity, use == kDropped ? QC_SIM_WARNING : QC_SIM_FAULT) << int{use};
    EXPECT_THAT(take_findings(), StartsWith("shared_race"));
  }
}

__global__ void number_blocks(int* out) { out[blockIdx.x] = static_cast<int>(blockIdx.x); }

// Each term is unknown where the blocks of the launch before were left out. Under any one guess the two cancel.
__global__ void subtract_neighbours(const int* in, int* out) { *out = in[1] - in[2]; }

// The pointer is in memory, so a launch's arguments do not show where it writes.
__global__ void clear_then_count(int* const* table, bool clears, int steps) {
  int* result = table[0] + blockIdx.x;
  if (clears) *result = 0;
#pragma unroll 1
  for (int i = 0; i < steps; ++i) __syncthreads();
  *result = steps;
}

bool is_known(const int* element) {
  std::array<std::uint8_t, sizeof(int)> undefined{};
  qc_sim_find_undefined(element, sizeof(int), undefined.data());
  return undefined == decltype(undefined){};
}

using Rehearsals = Simulator;

TEST_F(Rehearsals, ADryRunChecksAndListsLaunchesAndWritesNothing) {
  const DeviceArray<int> out(2, 9);
  qc_sim_dry_run(1);
  number_blocks<<<2, 1>>>(out.data());
  ASSERT_NE(qc_sim_get_launch(0), nullptr);
  EXPECT_EQ(qc_sim_get_launch(0)->grid[0], 2);
  with_launch_bounds<<<1, 256>>>();
  qc_sim_dry_run(0);
  EXPECT_THAT(out.read(), Each(9));
  EXPECT_THAT(take_findings(), StartsWith("bad_launch"));
}

TEST_F(Rehearsals, ASampleRunsTheLastBlockAndKnowsWhatItLeftOut) {
  constexpr int kBlocks = 1000;
  const DeviceArray<int> numbers(kBlocks, 0);
  const DeviceArray<int> difference(1, 0);
  qc_sim_sample_blocks(2);
  number_blocks<<<kBlocks, 1>>>(numbers.data());
  subtract_neighbours<<<1, 1>>>(numbers.data(), difference.data());
  EXPECT_TRUE(is_known(numbers.data() + kBlocks - 1));
  EXPECT_FALSE(is_known(numbers.data() + 1));
  EXPECT_FALSE(is_known(difference.data()));
  number_blocks<<<kBlocks + 1, 1>>>(numbers.data());
  EXPECT_THAT(take_findings(), StartsWith("out_of_bounds"));
  qc_sim_sample_blocks(0);
}

TEST_F(Rehearsals, OnlyABlockThatEndsGivesResultsAndTheLastGetsLongest) {
  constexpr int kBlocks = 100;
  constexpr int kSteps = 100'000;
  const DeviceArray<int> counts(kBlocks, 0);
  const DeviceArray<int*> table(1, counts.data());
  qc_sim_set_instruction_budget(8 * kSteps);
  qc_sim_sample_blocks(4);
  clear_then_count<<<kBlocks, 1>>>(table.data(), true, kSteps);
  EXPECT_FALSE(is_known(counts.data()));
  EXPECT_TRUE(is_known(counts.data() + kBlocks - 1));
  qc_sim_sample_blocks(0);
}

TEST_F(Rehearsals, BlocksThatAreCutShortBeforeAnyStoreLeaveNoOldValueKnown) {
  const DeviceArray<int> counts(2, 0);
  const DeviceArray<int*> table(1, counts.data());
  qc_sim_set_instruction_budget(1000);
  qc_sim_sample_blocks(2);
  qc_sim_set_constant(counts.data(), 0);
  clear_then_count<<<2, 1>>>(table.data(), false, 1 << 30);
  EXPECT_FALSE(is_known(counts.data() + 1));
  qc_sim_sample_blocks(0);
}

}  // namespace
}  // namespace quantcheck::sim
