// WMMA, and mma on integers and TF32, against products worked out on the host.
#include <mma.h>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

namespace wmma = nvcuda::wmma;
using Matrices = Simulator;

// Small enough for every type, and without symmetry.
__host__ __device__ int factor_a(int row, int k) { return (row * 5 + k * 3 + row * k) % 15 - 7; }
__host__ __device__ int factor_b(int k, int column) { return (k * 7 + column * 2 + k / 3 * column) % 13; }

int product_entry(int row, int column, int depth) {
  int sum = row - column;
  for (int k = 0; k < depth; ++k) sum += factor_a(row, k) * factor_b(k, column);
  return sum;
}

constexpr int kStride = 48;

template <int kM, int kN, int kK, class Stored, class Factor, class Sum, class Layout>
__global__ void multiply_fragments(float* out) {
  constexpr bool kByRows = std::is_same_v<Layout, wmma::row_major>;
  constexpr wmma::layout_t kSums = kByRows ? wmma::mem_row_major : wmma::mem_col_major;
  __shared__ Stored a[kStride * kStride];
  __shared__ Stored b[kStride * kStride];
  __shared__ Sum c[kStride * kStride];
  const auto at = [](int row, int column) { return kByRows ? row * kStride + column : column * kStride + row; };
  const auto lane = static_cast<int>(threadIdx.x);
  for (int row = 0; row < 32; ++row) {
    a[at(row, lane)] = factor_a(row, lane);
    b[at(row, lane)] = factor_b(row, lane);
    c[at(row, lane)] = row - lane;
  }
  __syncwarp();
  wmma::fragment<wmma::matrix_a, kM, kN, kK, Factor, Layout> left;
  wmma::fragment<wmma::matrix_b, kM, kN, kK, Factor, Layout> right;
  wmma::fragment<wmma::accumulator, kM, kN, kK, Sum> sums;
  wmma::load_matrix_sync(left, a, kStride);
  wmma::load_matrix_sync(right, b, kStride);
  wmma::load_matrix_sync(sums, c, kStride, kSums);
  wmma::mma_sync(sums, left, right, sums);
  wmma::store_matrix_sync(c, sums, kStride, kSums);
  __syncwarp();
  for (int row = 0; row < 32; ++row) out[row * 32 + lane] = c[at(row, lane)];
}

template <int kM, int kN, int kK, class Stored, class Sum, class Factor = Stored>
void expect_fragment_product() {
  for (const auto kernel : {multiply_fragments<kM, kN, kK, Stored, Factor, Sum, wmma::row_major>,
                            multiply_fragments<kM, kN, kK, Stored, Factor, Sum, wmma::col_major>}) {
    const DeviceArray<float> out(1024);
    kernel<<<1, 32>>>(out.data());
    const std::vector<float> results = out.read();
    for (int i = 0; i < 1024; ++i)
      ASSERT_EQ(results[i], product_entry(i / 32, i % 32, i / 32 < kM && i % 32 < kN ? kK : 0))
          << kM << " x " << kN << ", at " << i;
  }
}

TEST_F(Matrices, WmmaInEveryShapeTypeAndLayout) {
  expect_fragment_product<16, 16, 16, half, float>();
  expect_fragment_product<8, 32, 16, half, half>();
  expect_fragment_product<32, 8, 16, half, half>();
  expect_fragment_product<8, 32, 16, nv_bfloat16, float>();
  expect_fragment_product<32, 8, 16, signed char, int>();
  expect_fragment_product<16, 16, 16, signed char, int>();
  expect_fragment_product<16, 16, 8, float, float, wmma::precision::tf32>();
}

// The fragments are as the PTX manual gives them for m16n8k32 at 8 bits and m16n8k64 at 4.
template <int kBits>
__global__ void multiply_integers(int* out) {
  constexpr int kRun = 32 / kBits;
  const auto group = static_cast<int>(threadIdx.x / 4);
  const auto member = static_cast<int>(threadIdx.x % 4);
  unsigned a[4] = {};
  unsigned b[2] = {};
  int c[4];
  for (int i = 0; i < 4 * kRun; ++i) {
    const int k = member * kRun + i % kRun;
    a[i / kRun] |= (factor_a(group + i / kRun % 2 * 8, k + i / (2 * kRun) * 4 * kRun) & ((1 << kBits) - 1))
                   << i % kRun * kBits;
    if (i < 2 * kRun)
      b[i / kRun] |= static_cast<unsigned>(factor_b(k + i / kRun * 4 * kRun, group)) << i % kRun * kBits;
  }
  for (int i = 0; i < 4; ++i) c[i] = group + i / 2 * 8 - (member * 2 + i % 2);
#define QUANTCHECK_MMA(form)                                                                      \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                                            \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if (kBits == 8) QUANTCHECK_MMA("m16n8k32.row.col.s32.s8.u8.s32");
  if (kBits == 4) QUANTCHECK_MMA("m16n8k64.row.col.satfinite.s32.s4.u4.s32");
#undef QUANTCHECK_MMA
  for (int i = 0; i < 4; ++i) out[(group + i / 2 * 8) * 8 + member * 2 + i % 2] = c[i];
}

TEST_F(Matrices, IntegerMma) {
  for (const auto& [kernel, depth] : {std::pair(&multiply_integers<8>, 32), std::pair(&multiply_integers<4>, 64)}) {
    const DeviceArray<int> out(128);
    kernel<<<1, 32>>>(out.data());
    const std::vector<int> results = out.read();
    for (int i = 0; i < 128; ++i) ASSERT_EQ(results[i], product_entry(i / 8, i % 8, depth)) << depth << ", at " << i;
  }
}

// Kernels dequantize straight into a fragment's x[], so its layout matters too. This one is from wmmae/wmma_extension.
__global__ void show_b_fragment(float* out) {
  __shared__ half matrix[16 * 16];
  for (unsigned i = threadIdx.x; i < 16 * 16; i += 32) matrix[i] = __uint2half_rn(i);
  __syncwarp();
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
  wmma::load_matrix_sync(b, matrix, 16);
  out[threadIdx.x] = b.x[2];
}

TEST_F(Matrices, AFragmentOfBHoldsWhatTheCardsDoes) {
  const DeviceArray<float> out(32);
  show_b_fragment<<<1, 32>>>(out.data());
  EXPECT_EQ(out.read()[5], 10 * 16 + 1);  // k = 10, n = 1.
}

}  // namespace
}  // namespace quantcheck::sim
