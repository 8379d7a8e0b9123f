// Faults around one wgmma, and in the budget of registers. Each has a correct look-alike.
#include <cuda_pipeline.h>

#include "faults/tests/hopper_fixture.cuh"

namespace hopper {
namespace {

constexpr int kTileWords = 64 * kSwizzleBytes / sizeof(int);

enum class Slip : uint8_t {
  kNone,
  kNoFence,
  kNoBarrier,
  kOverwritesTile,
  kNoCommit,
  kHalfWritten,
  kCopiedWithoutFence
};

// Squares a tile, and stores the sums of its first `stored_columns` columns.
__global__ void square_tile(int* data, Slip slip, int stored_columns) {
  __shared__ alignas(kSwizzleAlignment) int tile[kTileWords];
  for (unsigned i = threadIdx.x; i < (slip == Slip::kHalfWritten ? kTileWords / 2 : kTileWords); i += blockDim.x) {
    if (slip == Slip::kCopiedWithoutFence) {
      __pipeline_memcpy_async(&tile[i], &data[i % 32], sizeof(int));
    } else {
      tile[i] = data[i % 32];
    }
  }
  __pipeline_commit();
  __pipeline_wait_prior(0);
  if (slip != Slip::kNoFence && slip != Slip::kCopiedWithoutFence) fence_proxy();
  if (slip != Slip::kNoBarrier) __syncthreads();
  Accumulators d;  // With scale-d off they need no value.
  begin_products();
  multiply<2>(d, tile, tile, false);
  if (slip != Slip::kNoCommit) commit_products();
  if (slip == Slip::kOverwritesTile && threadIdx.x == 0) tile[0] = -1;
  wait_for_products<0>();
  d.hold();
  if (slip != Slip::kOverwritesTile && threadIdx.x == 0) tile[0] = -1;
#pragma unroll
  for (int i = 0; i < Accumulators::kCount; ++i) {
    if (i / 4 * 8 < stored_columns && threadIdx.x == 0) data[32 + i] = __float_as_int(d.sums[i]);
  }
}

TEST_F(Hopper, AWgmmaNeedsItsOperandsWrittenFencedAndLeftAlone) {
  const auto with = [](Slip slip, int columns = 64, int threads = kWarpgroupThreads) {
    return kinds_of([&](int* data) { square_tile<<<1, threads>>>(data, slip, columns); });
  };
  EXPECT_EQ(with(Slip::kNone), "");
  EXPECT_EQ(with(Slip::kNoFence), "missing_proxy_fence");
  EXPECT_EQ(with(Slip::kNoBarrier), "shared_race");
  EXPECT_EQ(with(Slip::kOverwritesTile), "wgmma_in_flight");
  EXPECT_EQ(with(Slip::kNoCommit), "wgmma_in_flight");
  EXPECT_EQ(with(Slip::kCopiedWithoutFence), "warning:missing_proxy_fence");
  EXPECT_EQ(with(Slip::kHalfWritten, 32), "");
  EXPECT_EQ(with(Slip::kHalfWritten, 40), "uninitialised");
  EXPECT_EQ(with(Slip::kNone, 64, kWarpgroupThreads - kWarpThreads), "partial_warp");
}

// In PTX, as a compiler would give each new value a new register.
#define TOUCH_IN_FLIGHT(NAME, FORM, BEFORE_COMMIT, BEFORE_WAIT)                                                \
  __global__ void NAME(int* data) {                                                                            \
    __shared__ alignas(kSwizzleAlignment) int tile[kTileWords];                                                \
    for (unsigned i = threadIdx.x; i < kTileWords; i += blockDim.x) tile[i] = 0;                               \
    fence_proxy();                                                                                             \
    __syncthreads();                                                                                           \
    asm volatile(                                                                                              \
        "{ .reg .b32 a<4>, one; .reg .f32 d<4>, copy; mov.b32 one, 1; mov.b32 copy, 0;"                        \
        "mov.b32 a0, one; mov.b32 a1, one; mov.b32 a2, one; mov.b32 a3, one; wgmma.fence.sync.aligned;"        \
        "wgmma.mma_async.sync.aligned." FORM " {d0, d1, d2, d3}, {a0, a1, a2, a3}, %1, 0, 1, 1;" BEFORE_COMMIT \
        "wgmma.commit_group.sync.aligned;" BEFORE_WAIT                                                         \
        "wgmma.wait_group.sync.aligned 0; add.f32 copy, copy, d1; mov.b32 %0, copy; }"                         \
        : "=r"(data[threadIdx.x])                                                                              \
        : "l"(descriptor_of(tile))                                                                             \
        : "memory");                                                                                           \
  }
#define TF32 "m64n8k8.f32.tf32.tf32"
#define FP8 "m64n8k32.f32.e4m3.e4m3"

TOUCH_IN_FLIGHT(move_accumulator, TF32, "", "mov.f32 copy, d0;")
TOUCH_IN_FLIGHT(use_moved_accumulator, TF32, "", "mov.f32 copy, d0; neg.f32 copy, copy;")
TOUCH_IN_FLIGHT(clear_accumulator, TF32, "", "mov.b32 d1, 0;")
TOUCH_IN_FLIGHT(read_operand, TF32, "", "mov.b32 a0, one; cvt.rn.f32.u32 copy, a1;")
TOUCH_IN_FLIGHT(overwrite_operand, TF32, "", "add.u32 a2, a2, 1;")
TOUCH_IN_FLIGHT(add_before_commit, TF32, "add.f32 copy, copy, d0;", "")
TOUCH_IN_FLIGHT(promote_as_triton_does, FP8, "add.f32 copy, copy, d0;", "")
TOUCH_IN_FLIGHT(promote_before_wait, FP8, "", "add.f32 copy, copy, d0;")

TEST_F(Hopper, RegistersBelongToAWgmmaUntilItsWait) {
  const auto of = [](void (*kernel)(int*)) {
    return kinds_of([&](int* data) { kernel<<<1, kWarpgroupThreads>>>(data); });
  };
  EXPECT_EQ(of(move_accumulator), "");
  EXPECT_EQ(of(read_operand), "");
  EXPECT_EQ(of(promote_as_triton_does), "warning:wgmma_in_flight");
  for (const auto kernel :
       {use_moved_accumulator, clear_accumulator, overwrite_operand, add_before_commit, promote_before_wait})
    EXPECT_EQ(of(kernel), "wgmma_in_flight");
}

// A block of three warpgroups starts with 168 registers for each thread.
template <int kKept, int kTaken>
__device__ void trade_registers() {
  threadIdx.x < kWarpgroupThreads ? give_up_registers<kKept>() : take_registers<kTaken>();
}

template <int kKept, int kTaken>
__global__ void __launch_bounds__(3 * kWarpgroupThreads, 1) trade_within_bounds() {
  trade_registers<kKept, kTaken>();
}

__global__ void trade_without_bounds() { trade_registers<40, 240>(); }

TEST_F(Hopper, WarpsCanTakeOnlyTheRegistersThatOthersGiveUp) {
  const auto of = [](void (*kernel)(), int groups = 3) {
    return kinds_of([&](int*) { kernel<<<1, groups * kWarpgroupThreads>>>(); });
  };
  EXPECT_EQ(of(trade_within_bounds<24, 240>), "");
  EXPECT_EQ(of(trade_within_bounds<32, 240>), "register_budget");
  EXPECT_EQ(of(trade_within_bounds<32, 240>, 2), "");
  EXPECT_EQ(of(trade_without_bounds), "");  // ptxas ignores its setmaxnreg.
}

}  // namespace
}  // namespace hopper
