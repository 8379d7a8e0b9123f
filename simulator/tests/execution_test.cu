// Control flow, collectives, atomics and the runtime, against results worked out on the host.
#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

using Execution = Simulator;

__host__ __device__ int collatz_steps(unsigned value) {
  int steps = 0;
  for (; value > 1; ++steps) {
    if (value % 2 == 0) {
      value /= 2;
      continue;
    }
    if (value % 101 == 0) return -steps;
    value = 3 * value + 1;
  }
  return steps;
}

__global__ void diverge(int* out) {
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const unsigned i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x * blockDim.y * blockDim.z + thread;
  out[i] = collatz_steps(i);
}

TEST_F(Execution, DivergentLoopsInPartialWarpsOfAnyShape) {
  constexpr int kThreads = 3 * 2 * 5 * 3 * 3;
  const DeviceArray<int> out(kThreads);
  diverge<<<dim3(3, 2), dim3(5, 3, 3)>>>(out.data());
  const std::vector<int> steps = out.read();
  for (int i = 0; i < kThreads; ++i) EXPECT_EQ(steps[i], collatz_steps(i)) << i;
}

__global__ void collectives(int4* out) {
  const auto lane = static_cast<int>(threadIdx.x);
  int scan = lane;
  for (int distance = 1; distance < 8; distance *= 2) {
    const int below = __shfl_up_sync(~0U, scan, distance, 8);
    if (lane % 8 >= distance) scan += below;
  }
  const unsigned odd = __ballot_sync(~0U, lane % 2);
  // The odd lanes reach their reduction at different times.
  const int sum = lane % 2 == 1 ? __reduce_add_sync(odd, collatz_steps(lane) > 1000 ? 0 : lane) : -1;
  const auto peers = static_cast<int>(__match_any_sync(~0U, lane / 4));
  out[lane] = {scan, sum, peers, __syncthreads_count(lane < 5 ? 1 : 0)};
}

TEST_F(Execution, CollectivesWaitForTheirMembers) {
  const DeviceArray<int4> out(32);
  collectives<<<1, 32>>>(out.data());
  const std::vector<int4> results = out.read();
  for (int lane = 0; lane < 32; ++lane) {
    EXPECT_EQ(results[lane].x, (lane + lane / 8 * 8) * (lane % 8 + 1) / 2);
    EXPECT_EQ(results[lane].y, lane % 2 == 1 ? 256 : -1);
    EXPECT_EQ(static_cast<unsigned>(results[lane].z), 0xfU << (lane / 4 * 4));
    EXPECT_EQ(results[lane].w, 5);
  }
}

__global__ void add_under_lock(int* lock, int* total) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  __threadfence();
  *total += static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  __threadfence();
  atomicExch(lock, 0);
}

TEST_F(Execution, LanesAndBlocksTakeTurnsAtALock) {
  const DeviceArray<int> state(2, 0);
  add_under_lock<<<3, 5>>>(state.data(), state.data() + 1);
  EXPECT_THAT(state.read(), ElementsAre(0, 105));
}

__global__ void take_tickets(int* next, int* order) { order[atomicAdd(next, 1)] = static_cast<int>(blockIdx.x); }

TEST_F(Execution, TheSeedDecidesTheOrderOfAtomics) {
  const auto order_at = [](std::uint64_t seed) {
    qc_sim_set_seed(seed);
    const DeviceArray<int> order(16);
    take_tickets<<<16, 1>>>(DeviceArray<int>(1, 0).data(), order.data());
    return order.read();
  };
  EXPECT_EQ(order_at(1), order_at(1));
  EXPECT_NE(order_at(1), order_at(2));
  EXPECT_THAT(order_at(2), testing::UnorderedElementsAreArray(order_at(1)));
}

__constant__ int offsets[2] = {10, 20};
__device__ int launches;

__global__ void mix_spaces(int* out, int2 by_value) {
  extern __shared__ int dynamic[];
  dynamic[threadIdx.x] = offsets[threadIdx.x % 2];
  out[threadIdx.x] = by_value.y;
  __syncthreads();
  // One generic load whose lanes go to shared memory, and to this block's own uncommitted stores.
  const int* from = threadIdx.x < 2 ? dynamic : out;
  const int value = from[threadIdx.x];
  out[threadIdx.x] = value + by_value.x;
  if (threadIdx.x == 0) ++launches;
}

TEST_F(Execution, AllAddressSpaces) {
  const int replacement = 30;
  ASSERT_EQ(cudaMemcpyToSymbol(offsets, &replacement, sizeof(int), sizeof(int)), cudaSuccess);
  int* managed = nullptr;
  ASSERT_EQ(cudaMallocManaged(&managed, 4 * sizeof(int)), cudaSuccess);
  mix_spaces<<<1, 4, 4 * sizeof(int)>>>(managed, {1, 50});
  EXPECT_THAT(std::vector(managed, managed + 4), ElementsAre(11, 31, 51, 51));
  int count = 0;
  cudaMemcpyFromSymbol(&count, launches, sizeof(count));
  EXPECT_EQ(count, 1);
}

__global__ void add_to(int* total, int amount) { *total += amount; }

TEST_F(Execution, AGraphHoldsOnlyItsStreamsWork) {
  const DeviceArray<int> total(1, 0);
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  add_to<<<1, 1, 0, stream>>>(total.data(), 10);
  add_to<<<1, 1>>>(total.data(), 1);
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  EXPECT_EQ(total.read()[0], 1);
  cudaGraphInstantiate(&executable, graph);
  for (int i = 0; i < 2; ++i) cudaGraphLaunch(executable, stream);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(total.read()[0], 21);

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

TEST_F(Execution, AMissingFunctionIsNamedAndAHugeAllocationFails) {
  void* pointer = nullptr;
  EXPECT_EQ(cudaMalloc(&pointer, std::size_t{1} << 50), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaIpcCloseMemHandle(nullptr), cudaErrorNotSupported);
  EXPECT_EQ(qc_sim_get_finding(0)->severity, QC_SIM_UNSUPPORTED);
  EXPECT_THAT(take_findings(), HasSubstr("lacks the function cudaIpcCloseMemHandle"));
}

}  // namespace
}  // namespace quantcheck::sim
