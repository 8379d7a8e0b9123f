// CUDA C++ as other people write it: calls, printf, fp64, CUB and cooperative groups.
#undef NDEBUG
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cuda/barrier>

#include <cassert>
#include <numeric>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

namespace cg = cooperative_groups;
using Language = Simulator;

struct Mixed {
  char small;
  double large;
};

__attribute__((noinline)) __host__ __device__ Mixed grow(Mixed value, short step) {
  return {static_cast<char>(value.small + step), value.large * step};
}

__attribute__((noinline)) __host__ __device__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__attribute__((noinline)) __host__ __device__ int triple(int n) { return 3 * n; }
__attribute__((noinline)) __device__ int descend(int depth) {
  return depth == 0 ? 1 : descend(depth - 1) ^ descend(0) * depth;
}

__device__ int (*operations[])(int) = {triple, fibonacci, nullptr, descend};

__global__ void call_around(int* out, int first_operation) {
  const auto lane = static_cast<int>(threadIdx.x);
  const Mixed mixed = grow(grow({1, 0.5}, 2), static_cast<short>(lane));
  out[lane] = mixed.small + static_cast<int>(mixed.large) + fibonacci(lane % 12) +
              operations[first_operation + lane % 2](lane / 4);
}

__global__ void call_deeply(int* out, int depth) { *out = descend(depth); }

TEST_F(Language, CallsAreDirectRecursiveOrThroughPointers) {
  const DeviceArray<int> out(32);
  call_around<<<1, 32>>>(out.data(), 0);
  const std::vector<int> results = out.read();
  for (int lane = 0; lane < 32; ++lane)
    EXPECT_EQ(results[lane], 3 + 2 * lane + fibonacci(lane % 12) + (lane % 2 == 0 ? triple : fibonacci)(lane / 4))
        << lane;
  call_deeply<<<1, 1>>>(out.data(), 60);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  call_deeply<<<1, 1>>>(out.data(), 70);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("unsupported"), HasSubstr("64 deep")));
  call_around<<<1, 32>>>(DeviceArray<int>(32).data(), 1);
  EXPECT_THAT(take_findings(), StartsWith("bad_call"));
}

__device__ const char* greeting = "hello";
__managed__ int assertion_limit = 2;

__global__ void speak() {
  printf("%s %3u|%-5.2f|%llx|%c%%\n", greeting, threadIdx.x, 1.5, 1ULL << 40, 'z');
  assert(static_cast<int>(threadIdx.x) < assertion_limit);
}

TEST_F(Language, PrintfAssertAndManagedVariables) {
  testing::internal::CaptureStdout();
  speak<<<1, 2>>>();
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  assertion_limit = 0;
  speak<<<1, 1>>>();
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            "hello   0|1.50 |10000000000|z%\nhello   1|1.50 |10000000000|z%\nhello   0|1.50 |10000000000|z%\n");
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorAssert);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("assertion: speak"), HasSubstr("< assertion_limit")));
}

__host__ __device__ double mathematics(int which, double x) {
  const auto wide = static_cast<__uint128_t>(x * 1e15);
  const double values[] = {sin(x * 1e12),
                           pow(x, 2.4),
                           erf(x),
                           log1p(x),
                           cbrt(x),
                           fmod(x * 100, 7.0),
                           static_cast<double>(wide * wide / 12345 % 1000003)};
  return values[which];
}

__global__ void compute_mathematics(double* out, double x) {
  out[threadIdx.x] = mathematics(static_cast<int>(threadIdx.x), x);
}

TEST_F(Language, TheMathematicsLibrary) {
  constexpr int kFunctions = 7;
  const DeviceArray<double> out(kFunctions);
  compute_mathematics<<<1, kFunctions>>>(out.data(), 1.75);
  const std::vector<double> results = out.read();
  for (int i = 0; i < kFunctions; ++i) EXPECT_DOUBLE_EQ(results[i], mathematics(i, 1.75)) << i;
}

TEST_F(Language, CubReducesAndScansOverManyBlocks) {
  constexpr int kCount = 50'000;
  std::vector<int> values(kCount);
  std::iota(values.begin(), values.end(), -kCount / 3);
  std::size_t bytes = 1 << 20;
  const DeviceArray<int> in(values);
  const DeviceArray<int> out(kCount);
  const DeviceArray<char> scratch(bytes);
  std::inclusive_scan(values.begin(), values.end(), values.begin());
  EXPECT_EQ(cub::DeviceScan::InclusiveSum(scratch.data(), bytes, in.data(), out.data(), kCount), cudaSuccess);
  EXPECT_TRUE(out.read() == values);
  EXPECT_EQ(cub::DeviceReduce::Sum(scratch.data(), bytes, in.data(), out.data(), kCount), cudaSuccess);
  EXPECT_EQ(out.read()[0], values.back());
}

__global__ void sort_block(int* out) {
  int keys[2] = {static_cast<int>(threadIdx.x * 37 % 64), static_cast<int>(127 - threadIdx.x)};
  cub::BlockRadixSort<int, 64, 2>().Sort(keys);
  for (int i = 0; i < 2; ++i) out[2 * threadIdx.x + i] = keys[i];
}

TEST_F(Language, CubSortsABlock) {
  const DeviceArray<int> out(128);
  std::vector<int> sorted(128);
  std::iota(sorted.begin(), sorted.end(), 0);
  sort_block<<<1, 64>>>(out.data());
  EXPECT_EQ(out.read(), sorted);
}

__global__ void use_groups(const int* in, int* out) {
  __shared__ int tile[64];
  const cg::thread_block block = cg::this_thread_block();
  cg::memcpy_async(block, tile, in, sizeof(tile));
  cg::wait(block);
  int value = cg::reduce(cg::tiled_partition<8>(block), tile[63 - threadIdx.x], cg::plus<int>());
  if (threadIdx.x % 3 == 0) value += 100 * cg::inclusive_scan(cg::coalesced_threads(), 1);
  out[threadIdx.x] = value;
}

TEST_F(Language, TilesAndCoalescedGroups) {
  const DeviceArray<int> out(64);
  use_groups<<<1, 64>>>(DeviceArray<int>(64, 2).data(), out.data());
  const std::vector<int> results = out.read();
  for (int i = 0; i < 64; ++i) EXPECT_EQ(results[i], 16 + (i % 3 == 0 ? 100 * (i % 32 / 3 + 1) : 0)) << i;
}

__global__ void rotate_over_grid(int* data, bool meets) {
  const cg::grid_group grid = cg::this_grid();
  for (int round = 0; round < 3; ++round) {
    const int value = data[(grid.thread_rank() + blockDim.x) % grid.size()];
    grid.sync();
    data[grid.thread_rank()] = value + 1;
    if (meets) grid.sync();
  }
}

TEST_F(Language, AGridSynchronisesOnlyIfItWasLaunchedSo) {
  const auto launch = [](int* data, int blocks, bool meets) {
    void* arguments[] = {static_cast<void*>(&data), &meets};
    return cudaLaunchCooperativeKernel(rotate_over_grid, blocks, 64, static_cast<void**>(arguments));
  };
  const DeviceArray<int> data(256, 0);
  EXPECT_EQ(launch(data.data(), 4, true), cudaSuccess);
  EXPECT_THAT(data.read(), Each(3));
  EXPECT_EQ(qc_sim_finding_count(), 0);
  launch(data.data(), 4, false);
  EXPECT_THAT(take_findings(), StartsWith("global_race"));
  EXPECT_EQ(launch(nullptr, 129, true), cudaErrorCooperativeLaunchTooLarge);
  EXPECT_THAT(take_findings(), StartsWith("grid_too_large"));
  rotate_over_grid<<<4, 64>>>(DeviceArray<int>(256, 0).data(), true);
  EXPECT_THAT(take_findings(), StartsWith("trap"));
}

__global__ void copy_behind_barrier(const int* in, int* out, bool waits) {
  using Barrier = cuda::barrier<cuda::thread_scope_block>;
  alignas(Barrier) __shared__ char storage[sizeof(Barrier)];
  __shared__ int tile[64];
  auto& barrier = *reinterpret_cast<Barrier*>(storage);
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  cuda::memcpy_async(&tile[threadIdx.x], in + threadIdx.x, cuda::aligned_size_t<4>(sizeof(int)), barrier);
  if (waits) barrier.arrive_and_wait();
  out[threadIdx.x] = tile[63 - threadIdx.x];
}

TEST_F(Language, BarriersInSharedMemory) {
  const DeviceArray<int> out(64);
  copy_behind_barrier<<<1, 64>>>(DeviceArray<int>(64, 9).data(), out.data(), true);
  EXPECT_THAT(out.read(), Each(9));
  EXPECT_EQ(qc_sim_finding_count(), 0);
  copy_behind_barrier<<<1, 64>>>(DeviceArray<int>(64, 9).data(), out.data(), false);
  EXPECT_THAT(take_findings(), StartsWith("shared_race"));
}

}  // namespace
}  // namespace quantcheck::sim
