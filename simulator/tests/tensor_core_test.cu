// The layouts of mma and ldmatrix, and when cp.async arrives. cli/tests holds mma's arithmetic to real GPUs.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

using TensorCores = Simulator;
using std::uint32_t;

__device__ uint32_t shared_offset(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// d = a b, all row-major: 16 x 16 times 16 x 8. With `shallow`, as two m16n8k8 with fp16 sums.
__global__ void multiply_from_shared(const half* a, const half* b, float* d, bool shallow) {
  __shared__ __align__(16) half tile_a[16][16];
  __shared__ __align__(16) half tile_b[16][8];
  const unsigned lane = threadIdx.x;
  for (unsigned i = lane; i < 256; i += 32) tile_a[i / 16][i % 16] = a[i];
  for (unsigned i = lane; i < 128; i += 32) tile_b[i / 8][i % 8] = b[i];
  __syncwarp();
  uint32_t x[4];
  uint32_t y[2];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(shared_offset(&tile_a[lane % 16][lane / 16 * 8]))
               : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(y[0]), "=r"(y[1])
               : "r"(shared_offset(tile_b[lane % 16]))
               : "memory");
  float sums[4] = {};
  if (shallow) {
    uint32_t halves[2] = {};
    for (int i = 0; i < 2; ++i) {
      asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
                   : "+r"(halves[0]), "+r"(halves[1])
                   : "r"(x[2 * i]), "r"(x[2 * i + 1]), "r"(y[i]));
    }
    for (int i = 0; i < 4; ++i) sums[i] = __half2float(__ushort_as_half(halves[i / 2] >> 16 * (i % 2)));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
        "%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  }
  for (unsigned i = 0; i < 4; ++i) d[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = sums[i];
}

TEST_F(TensorCores, FragmentsAreLaidOutAsTheManualSays) {
  std::vector<half> a(256);
  std::vector<half> b(128);
  for (int i = 0; i < 256; ++i) a[i] = __int2half_rn(i * i % 11 - 5);
  for (int i = 0; i < 128; ++i) b[i] = __int2half_rn(i * i % 13 - 6);
  std::vector<float> expected(128);
  for (int i = 0; i < 128 * 16; ++i)
    expected[i / 16] += __half2float(a[i / 128 * 16 + i % 16]) * __half2float(b[i % 16 * 8 + i / 16 % 8]);
  for (const bool shallow : {false, true}) {
    const DeviceArray<float> d(128);
    multiply_from_shared<<<1, 32>>>(DeviceArray<half>(a).data(), DeviceArray<half>(b).data(), d.data(), shallow);
    EXPECT_EQ(d.read(), expected) << shallow;
  }
  multiply_from_shared<<<1, 16>>>(DeviceArray<half>(a).data(), DeviceArray<half>(b).data(), nullptr, false);
  EXPECT_THAT(take_findings(), StartsWith("partial_warp"));
}

TEST_F(TensorCores, InfinitiesAndNansPassThrough) {
  std::vector<half> a(256, __int2half_rn(1));
  std::vector<half> b(128, __int2half_rn(1));
  a[0] = __ushort_as_half(0x7c00);
  b[1] = __int2half_rn(0);
  const DeviceArray<float> d(128);
  multiply_from_shared<<<1, 32>>>(DeviceArray<half>(a).data(), DeviceArray<half>(b).data(), d.data(), false);
  const std::vector<float> sums = d.read();
  EXPECT_EQ(sums[0], INFINITY);
  EXPECT_TRUE(std::isnan(sums[1]));
  EXPECT_EQ(sums[8], 16);
}

// Two groups of copies; then each thread reads what thread ^ distance copied in the group `read_group`.
template <int kStillPending>
__global__ void copy_and_read(const int* in, int* out, int bytes, unsigned distance, int read_group) {
  __shared__ int tile[2][64];
  for (auto& group : tile) {
    asm volatile(
        "cp.async.ca.shared.global [%0], [%1], 4, %2; cp.async.commit_group;" ::"r"(shared_offset(&group[threadIdx.x])),
        "l"(in + threadIdx.x), "r"(bytes)
        : "memory");
  }
  __syncthreads();
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillPending) : "memory");
  out[threadIdx.x] = tile[read_group][threadIdx.x ^ distance];
}

TEST_F(TensorCores, ACopyArrivesOnlyAtItsWaitAndOnlyForItsThread) {
  const auto run = [](void (*kernel)(const int*, int*, int, unsigned, int), int bytes, unsigned distance, int group) {
    const DeviceArray<int> out(64);
    kernel<<<1, 64>>>(bytes == 0 ? nullptr : DeviceArray<int>(64, 0x04030201).data(), out.data(), bytes, distance,
                      group);
    const int first = out.read()[0];
    return std::pair(first, take_findings());
  };
  using testing::_;
  using testing::Pair;
  EXPECT_THAT(run(copy_and_read<1>, 4, 0, 0), Pair(0x04030201, ""));
  EXPECT_THAT(run(copy_and_read<0>, 3, 0, 1), Pair(0x00030201, ""));
  EXPECT_THAT(run(copy_and_read<0>, 0, 0, 1), Pair(0, ""));
  EXPECT_THAT(run(copy_and_read<1>, 4, 0, 1), Pair(_, StartsWith("missing_wait")));
  EXPECT_THAT(run(copy_and_read<0>, 4, 32, 0), Pair(_, HasSubstr("shared_race")));
}

__global__ void add_halves_atomically(half2* halves, nv_bfloat16* brain) {
  atomicAdd(halves, __floats2half2_rn(1, -2));
  atomicAdd(brain + 1, __float2bfloat16(0.5F));
}

TEST_F(TensorCores, SixteenBitAtomics) {
  const DeviceArray<half2> halves(1, __floats2half2_rn(0, 0));
  const DeviceArray<nv_bfloat16> brain(2, __float2bfloat16(1));
  add_halves_atomically<<<2, 32>>>(halves.data(), brain.data());
  EXPECT_EQ(__low2float(halves.read()[0]), 64);
  EXPECT_EQ(__high2float(halves.read()[0]), -128);
  EXPECT_EQ(__bfloat162float(brain.read()[0]), 1);
  EXPECT_EQ(__bfloat162float(brain.read()[1]), 33);
}

__global__ void with_rare_branch(int* out, int count) {
  if (count > 100) atomicAdd(out, 1);
}
constexpr int kRareLine = __LINE__ - 2;

TEST_F(Simulator, CoverageNamesTheLinesThatDidNotRun) {
  const auto missed_at = [](int count) {
    with_rare_branch<<<1, 1>>>(DeviceArray<int>(1, 0).data(), count);
    qc_sim_collect_coverage();
    std::size_t i = 0;
    while (std::string_view(qc_sim_get_coverage(i)->function).find("with_rare_branch") == std::string::npos) ++i;
    return std::vector<std::string>(qc_sim_get_coverage(i)->missed,
                                    qc_sim_get_coverage(i)->missed + qc_sim_get_coverage(i)->missed_count);
  };
  EXPECT_THAT(missed_at(101), testing::IsEmpty());
  EXPECT_THAT(missed_at(0), ElementsAre(HasSubstr("tensor_core_test.cu:" + std::to_string(kRareLine))));
}

}  // namespace
}  // namespace quantcheck::sim
