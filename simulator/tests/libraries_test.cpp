// The cuBLAS and cuSOLVER stand-ins. Matrices are column-major.
#include <cublas_v2.h>
#include <cusolverDn.h>
#include <dlfcn.h>

#include <array>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

using FloatArray = DeviceArray<float>;
using Values = std::vector<float>;

class Libraries : public Simulator {
 protected:
  Libraries() {
    cublasCreate(&blas);
    cusolverDnCreate(&solver);
  }
  ~Libraries() override {
    cublasDestroy(blas);
    cusolverDnDestroy(solver);
  }

  cublasStatus_t multiply(cublasOperation_t op_a, const FloatArray& a, int lda, const FloatArray& b, float beta,
                          const FloatArray& c) const {
    const float alpha = 2;
    return cublasSgemm(blas, op_a, CUBLAS_OP_N, 2, 1, 2, &alpha, a.data(), lda, b.data(), 2, &beta, c.data(), 2);
  }

  cublasHandle_t blas = nullptr;
  cusolverDnHandle_t solver = nullptr;
};

TEST_F(Libraries, ProductsHonourTransposesLeadingDimensionsAndFactors) {
  const FloatArray a(Values{1, 2, 99, 3, 4});
  const FloatArray b(Values{1, 10});
  const FloatArray c(2);
  multiply(CUBLAS_OP_N, a, 3, b, 0, c);
  EXPECT_THAT(c.read(), ElementsAre(62, 84));
  multiply(CUBLAS_OP_T, a, 3, b, -1, c);
  EXPECT_THAT(c.read(), ElementsAre(42 - 62, 86 - 84));
}

// In fp16, 2048 + 1 is 2048, and 1 + 2^-14 is 1.
TEST_F(Libraries, ProductsAreAsNarrowAsCublasMayMakeThem) {
  constexpr int kDepth = 65536;
  constexpr std::uint16_t kHalfOne = 0x3c00;
  const DeviceArray<std::uint16_t> ones(kDepth, kHalfOne);
  std::vector<std::uint16_t> terms(kDepth, 0);
  terms[0] = 0x6800;                                        // 2048.
  for (int i = 1; i <= 8; ++i) terms[i * 4096] = kHalfOne;  // Far apart, so that each meets the sum alone.
  const DeviceArray<std::uint16_t> column(terms);
  const auto sum_in = [&](cublasComputeType_t compute, const void* one, const void* zero) {
    const DeviceArray<std::uint16_t> sum(1);
    cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, 1, 1, kDepth, one, ones.data(), CUDA_R_16F, kDepth, column.data(),
                 CUDA_R_16F, kDepth, zero, sum.data(), CUDA_R_16F, 1, compute, CUBLAS_GEMM_DEFAULT);
    return sum.read()[0];
  };
  const float one = 1;
  const float zero = 0;
  const std::uint16_t half_zero = 0;
  EXPECT_EQ(sum_in(CUBLAS_COMPUTE_32F, &one, &zero), 0x6804);
  EXPECT_EQ(sum_in(CUBLAS_COMPUTE_16F, &kHalfOne, &half_zero), 0x6800);

  const FloatArray a(Values{1 + 0x1p-14F, 0, 0, 0});
  const FloatArray c(2);
  multiply(CUBLAS_OP_N, a, 2, FloatArray(Values{1, 0}), 0, c);
  EXPECT_EQ(c.read()[0], 2 + 0x1p-13F);
  cublasSetMathMode(blas, CUBLAS_TENSOR_OP_MATH);
  multiply(CUBLAS_OP_N, a, 2, FloatArray(Values{1, 0}), 0, c);
  EXPECT_EQ(c.read()[0], 2);
}

TEST_F(Libraries, ArgumentsAreChecked) {
  EXPECT_EQ(multiply(CUBLAS_OP_N, FloatArray(4, 1), 1, FloatArray(2, 1), 0, FloatArray(2)),
            CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_THAT(take_findings(), HasSubstr("cublasSgemm: lda is 1"));
  multiply(CUBLAS_OP_N, FloatArray(4, 1), 3, FloatArray(2, 1), 0, FloatArray(2));
  EXPECT_THAT(take_findings(), StartsWith("out_of_bounds: cublasSgemm: A"));
  const FloatArray garbage(2);
  multiply(CUBLAS_OP_N, FloatArray(4, 1), 2, FloatArray(2, 1), 1, garbage);
  garbage.read();
  EXPECT_THAT(take_findings(), StartsWith("uninitialised: cublasSgemm: C"));
  EXPECT_EQ(cublasDasum(blas, 0, nullptr, 1, nullptr), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_THAT(take_findings(), HasSubstr("lacks the function cublasDasum"));
}

TEST_F(Libraries, TriangularSolvesFromBothSides) {
  const FloatArray a(Values{2, 6, 10, 4});
  const auto solve = [&](cublasSideMode_t side, cublasFillMode_t fill, cublasOperation_t operation) {
    const float one = 1;
    const FloatArray b(Values{8, 8});
    const bool left = side == CUBLAS_SIDE_LEFT;
    cublasStrsm(blas, side, fill, operation, CUBLAS_DIAG_NON_UNIT, left ? 2 : 1, left ? 1 : 2, &one, a.data(), 2,
                b.data(), left ? 2 : 1);
    return b.read();
  };
  EXPECT_THAT(solve(CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N), ElementsAre(4, -4));
  EXPECT_THAT(solve(CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_T), ElementsAre(-2, 2));
  EXPECT_THAT(solve(CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER, CUBLAS_OP_N), ElementsAre(-6, 2));
  EXPECT_THAT(solve(CUBLAS_SIDE_RIGHT, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N), ElementsAre(-2, 2));
  EXPECT_THAT(solve(CUBLAS_SIDE_RIGHT, CUBLAS_FILL_MODE_UPPER, CUBLAS_OP_T), ElementsAre(-6, 2));
}

TEST_F(Libraries, CholeskyTouchesOneTriangleAndReportsItsPivot) {
  int floats = 0;
  cusolverDnSpotrf_bufferSize(solver, CUBLAS_FILL_MODE_UPPER, 2, nullptr, 2, &floats);
  const FloatArray workspace(floats);
  const DeviceArray<int> info(1);
  const FloatArray definite(Values{4, 99, 6, 10});
  cusolverDnSpotrf(solver, CUBLAS_FILL_MODE_UPPER, 2, definite.data(), 2, workspace.data(), floats, info.data());
  EXPECT_THAT(definite.read(), ElementsAre(2, 99, 3, 1));
  EXPECT_EQ(info.read()[0], 0);
  cusolverDnSpotrf(solver, CUBLAS_FILL_MODE_LOWER, 2, FloatArray(Values{4, 6, 0, 9}).data(), 2, workspace.data(),
                   floats, info.data());
  EXPECT_EQ(info.read()[0], 2);
}

// `ci/full toolkits` runs what CUDA 12 itself has built.
TEST_F(Libraries, Cuda12ReachesTheSameGpuAndGetsItsOwnStructs) {
  void* const old_runtime = dlopen("libcudart.so.12", RTLD_NOW);
  ASSERT_NE(old_runtime, nullptr) << dlerror();
  const auto find = [&](const char* name) { return dlvsym(old_runtime, name, "libcudart.so.12"); };
  const DeviceArray<int> word(1, 5);
  EXPECT_EQ(reinterpret_cast<decltype(&cudaMemset)>(find("cudaMemset"))(word.data(), 0, sizeof(int)), cudaSuccess);
  EXPECT_THAT(word.read(), ElementsAre(0));

  constexpr int kMajorWord = 90;
  constexpr int kMultiprocessorsWord = 97;
  std::array<int, 258> properties{};
  EXPECT_EQ(reinterpret_cast<cudaError_t (*)(void*, int)>(find("cudaGetDeviceProperties_v2"))(properties.data(), 0),
            cudaSuccess);
  EXPECT_EQ(properties[kMajorWord], 8);
  EXPECT_EQ(properties[kMultiprocessorsWord], 4);
}

}  // namespace
}  // namespace quantcheck::sim
