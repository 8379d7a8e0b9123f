// y = x W^T on sm_90a, as Hopper's products are usually built, with the mistakes that they usually have.
//
// A block has a producer warpgroup, of which one thread fills a ring of stages with tensor copies, and two consumers,
// each with 64 rows of x. The two blocks of a cluster have the same rows, so each loads half of them for both. Results
// leave through shared memory, half of the columns at a time.
#pragma once

#include "faults/hopper/instructions.cuh"
#include "faults/hopper/variants.hpp"

namespace hopper {

constexpr int kClusterBlocks = 2;
constexpr int kConsumers = 2;
constexpr int kBlockThreads = (1 + kConsumers) * kWarpgroupThreads;
constexpr int kStages = 3;
constexpr int kTileSide = 64;
constexpr int kTileBytes = kTileSide * kSwizzleBytes;
constexpr int kStoredColumns = kTileSide / 2;

// Of a matrix's rows: one for each, one for all, or with null none.
struct RowScales {
  const float* values = nullptr;
  int64_t count = 0;

  [[nodiscard]] __device__ float operator[](int64_t row) const {
    return values == nullptr ? 1 : values[min(row, count - 1)];
  }
};

struct Product {
  CUtensorMap x;
  CUtensorMap weight;
  CUtensorMap y;
  RowScales x_scales;
  RowScales weight_scales;
  int steps;  // Of 128 bytes along K.
  Variant variant;
};

template <class Output>
struct alignas(kSwizzleAlignment) SharedStorage {
  uint8_t x[kStages][kConsumers][kTileBytes];
  uint8_t weight[kStages][kTileBytes];
  Output results[kConsumers][kTileSide][kStoredColumns];
  Barrier full[kStages];
  Barrier empty[kStages];
};

template <int kElementBytes, class Output>
class Pipeline {
 public:
  __device__ Pipeline(const Product& product, SharedStorage<Output>& shared)
      : product_(product),
        shared_(shared),
        consumer_(static_cast<int>(threadIdx.x) / kWarpgroupThreads - 1),
        thread_(static_cast<int>(threadIdx.x) % kWarpgroupThreads) {}

  __device__ void run() {
    constexpr int kProducerRegisters = 40;
    constexpr int kConsumerRegisters = 232;
    if (threadIdx.x < kStages) {
      shared_.full[threadIdx.x].initialise(1);
      shared_.empty[threadIdx.x].initialise(releases());
    }
    is(Variant::kStartsEarly) ? __syncthreads() : sync_cluster();
    if (consumer_ < 0) {
      give_up_registers<kProducerRegisters>();
      if (thread_ == 0) produce();
    } else {
      is(Variant::kTooManyRegisters) ? take_registers<kConsumerRegisters + 8>() : take_registers<kConsumerRegisters>();
      store(consume());
    }
    if (!is(Variant::kExitsEarly) && !is(Variant::kDrainsStages)) sync_cluster();
  }

 private:
  [[nodiscard]] __device__ bool is(Variant variant) const { return product_.variant == variant; }
  [[nodiscard]] __device__ static int first_row(int consumer) {
    return (static_cast<int>(blockIdx.y) * kConsumers + consumer) * kTileSide;
  }
  [[nodiscard]] __device__ static int first_column() { return static_cast<int>(blockIdx.x) * kTileSide; }
  [[nodiscard]] __device__ static uint32_t parity_of(int step) { return step / kStages % 2; }

  // The arrivals that free a stage.
  [[nodiscard]] __device__ int releases() const {
    const int warps = is(Variant::kOneThreadReleases) ? 1 : kWarpgroupThreads / kWarpThreads;
    return warps * (is(Variant::kOneWarpgroupReleases) ? 1 : kConsumers) *
           (is(Variant::kReleasesOwnBlock) ? 1 : kClusterBlocks);
  }

  // On a new barrier, a wait with parity 1 passes at once.
  __device__ void wait_until_empty(int step) {
    uint32_t parity = is(Variant::kProducerParityStuck) ? 1 : parity_of(step) ^ 1;
    if (is(Variant::kProducerParityInverted)) parity ^= 1;
    if (!is(Variant::kNoWaitForEmpty)) shared_.empty[step % kStages].wait(parity);
  }

  __device__ void produce() {
    constexpr uint16_t kBothBlocks = 0b11;
    const auto rank = static_cast<int>(block_rank());
    int tiles = kConsumers + 1;
    if (is(Variant::kTooFewBytes)) --tiles;
    if (is(Variant::kTooManyBytes)) ++tiles;
    for (int step = 0; step < product_.steps; ++step) {
      const int stage = step % kStages;
      Barrier& full = shared_.full[stage];
      wait_until_empty(step);
      if (!is(Variant::kCountsAfterCopies)) full.arrive_expecting(tiles * kTileBytes);
      multicast_box(shared_.x[stage][rank], product_.x, step * kSwizzleBytes, first_row(rank), full, kBothBlocks);
      load_box(shared_.weight[stage], product_.weight, step * kSwizzleBytes, first_column(), full);
      if (is(Variant::kCountsAfterCopies)) full.arrive_expecting(tiles * kTileBytes);
    }
    // The other block is done with this one once it has released the last stages.
    for (int step = product_.steps; is(Variant::kDrainsStages) && step < product_.steps + kStages; ++step)
      wait_until_empty(step);
  }

  __device__ void wait_until_full(int step) {
    const bool leaves_it_to_one_warp = is(Variant::kOneWarpWaits) || is(Variant::kOneWarpWaitsAndTells);
    if (!is(Variant::kNoWaitForFull) && (!leaves_it_to_one_warp || thread_ < kWarpThreads))
      shared_.full[step % kStages].wait(is(Variant::kConsumerParityStuck) ? 0 : parity_of(step));
    if (is(Variant::kOneWarpWaitsAndTells)) sync_warpgroup(1 + consumer_);
  }

  __device__ void release(int step) {
    if (thread_ % (is(Variant::kOneThreadReleases) ? kWarpgroupThreads : kWarpThreads) != 0) return;
    if (is(Variant::kOneWarpgroupReleases) && consumer_ != 0) return;
    Barrier& empty = shared_.empty[step % kStages];
    empty.arrive_in(block_rank());
    if (!is(Variant::kReleasesOwnBlock)) empty.arrive_in(block_rank() ^ 1);
  }

  // Each step's sums leave the tensor core, which keeps few bits of FP8's.
  __device__ Accumulators consume() {
    constexpr int kInstructionBytes = 32;
    Accumulators total{};
    Accumulators partial{};
    for (int step = 0; step < product_.steps; ++step) {
      const int stage = step % kStages;
      wait_until_full(step);
      partial.hold();
      begin_products();
#pragma unroll
      for (int at = 0; at < kSwizzleBytes; at += kInstructionBytes)
        multiply<kElementBytes>(partial, &shared_.x[stage][consumer_][at], &shared_.weight[stage][at], at != 0);
      commit_products();
      if (is(Variant::kReleasesInFlight)) release(step);
      is(Variant::kPromotesInFlight) ? wait_for_products<1>() : wait_for_products<0>();
      partial.hold();
      if (!is(Variant::kReleasesInFlight)) release(step);
#pragma unroll
      for (int i = 0; i < Accumulators::kCount; ++i) total.sums[i] += partial.sums[i];
    }
    return total;
  }

  __device__ void store(const Accumulators& total) {
    constexpr int kHalf = Accumulators::kCount / 2;
    const int lane = thread_ % kWarpThreads;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int start = first_column() + half * kStoredColumns;
#pragma unroll
      for (int i = 0; i < kHalf; ++i) {
        const int row = thread_ / kWarpThreads * 16 + i / 2 % 2 * 8 + lane / 4;
        const int column = i / 4 * 8 + lane % 4 * 2 + i % 2;
        const float scaled = total.sums[half * kHalf + i] * product_.weight_scales[start + column];
        shared_.results[consumer_][row][column] =
            static_cast<Output>(scaled * product_.x_scales[first_row(consumer_) + row]);
      }
      if (!is(Variant::kNoFenceBeforeStore)) fence_proxy();
      if (!is(Variant::kNoBarrierBeforeStore)) sync_warpgroup(1 + consumer_);
      if (thread_ == 0) {
        store_box(product_.y, start * static_cast<int>(sizeof(Output)), first_row(consumer_),
                  shared_.results[consumer_]);
        commit_stores();
        if (!is(Variant::kNoWaitForStore)) wait_for_store_sources();
      }
      sync_warpgroup(1 + consumer_);
    }
  }

  const Product& product_;
  SharedStorage<Output>& shared_;
  int consumer_;  // -1 for the producer.
  int thread_;    // In its warpgroup.
};

template <int kElementBytes, class Output>
__global__ void __launch_bounds__(kBlockThreads, 1) pipelined_product(const __grid_constant__ Product product) {
  extern __shared__ __align__(kSwizzleAlignment) uint8_t storage[];
  Pipeline<kElementBytes, Output>(product, *reinterpret_cast<SharedStorage<Output>*>(storage)).run();
}

// x is [m, k], the weight [n, k] and y [m, n]. The rows of each must be multiples of 16 bytes.
struct Operands {
  const void* x;
  const void* weight;
  int64_t m, k, n;
  RowScales x_scales;
  RowScales weight_scales;
};

template <int kElementBytes, class Output>
cudaError_t launch_product(const Operands& operands, Output* y, Variant variant, cudaStream_t stream = nullptr) {
  const auto count = [](int64_t all, int64_t each) { return static_cast<unsigned>((all + each - 1) / each); };
  const int64_t row_bytes = operands.k * kElementBytes;
  const Product product{
      map_of(operands.x, operands.m, row_bytes, {kTileSide, kSwizzleBytes}),
      map_of(operands.weight, operands.n, row_bytes, {kTileSide, kSwizzleBytes}),
      map_of(y, operands.m, operands.n * sizeof(Output), {kTileSide, kStoredColumns * sizeof(Output)}),
      operands.x_scales,
      operands.weight_scales,
      static_cast<int>(count(row_bytes, kSwizzleBytes)),
      variant};
  static_assert(kStoredColumns * sizeof(Output) != kSwizzleBytes, "the results are not swizzled");
  const auto kernel = pipelined_product<kElementBytes, Output>;
  if (const cudaError_t error =
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(SharedStorage<Output>)))
    return error;
  cudaLaunchAttribute pairs{.id = cudaLaunchAttributeClusterDimension};
  pairs.val.clusterDim = {kClusterBlocks, 1, 1};
  const dim3 grid(count(operands.n, int64_t{kClusterBlocks} * kTileSide) * kClusterBlocks,
                  count(operands.m, int64_t{kConsumers} * kTileSide));
  const cudaLaunchConfig_t config{grid, kBlockThreads, sizeof(SharedStorage<Output>), stream, &pairs, 1};
  return cudaLaunchKernelEx(&config, kernel, product);
}

}  // namespace hopper
