// The cuBLASLt stand-in. Matrices are column-major: A is [k, m], B is [k, n] and D is [m, n].
#include <cublasLt.h>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

// Every element of A is 1, and every one of B is 2.
struct Fp8Call {
  static constexpr std::uint8_t kE4m3One = 0x38;
  static constexpr std::uint8_t kTwoInBothTypes = 0x40;

  const char* card = "h100";
  int m = 4, n = 4, k = 16;
  cudaDataType a_type = CUDA_R_8F_E4M3, b_type = CUDA_R_8F_E4M3;
  cublasOperation_t on_a = CUBLAS_OP_T;
  cublasLtMatmulMatrixScale_t a_mode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F, b_mode = a_mode;
  std::vector<float> a_scales{1}, b_scales{1};
  int a_offset = 0;

  struct Result {
    cublasStatus_t heuristic;
    cublasStatus_t product;
    std::vector<float> d;
  };

  [[nodiscard]] Result run() const {
    qc_sim_set_card(card, 0);
    const DeviceArray<std::uint8_t> a(k * m + a_offset, kE4m3One);
    const DeviceArray<std::uint8_t> b(std::size_t{1} * k * n, kTwoInBothTypes);
    const DeviceArray<float> d(std::size_t{1} * m * n, 0);
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    std::array<cublasLtMatrixLayout_t, 3> layouts{};
    auto& [a_layout, b_layout, d_layout] = layouts;
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatrixLayoutCreate(&a_layout, a_type, k, m, k);
    cublasLtMatrixLayoutCreate(&b_layout, b_type, k, n, k);
    cublasLtMatrixLayoutCreate(&d_layout, CUDA_R_32F, m, n, m);
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value), sizeof(decltype(value)));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, on_a);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, a_mode);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, b_mode);
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, DeviceArray<float>(a_scales).data());
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, DeviceArray<float>(b_scales).data());

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const float one = 1;
    const float zero = 0;
    Result result{cublasLtMatmulAlgoGetHeuristic(handle, operation, a_layout, b_layout, d_layout, d_layout, preference,
                                                 1, &best, &found),
                  cublasLtMatmul(handle, operation, &one, a.data() + a_offset, a_layout, b.data(), b_layout, &zero,
                                 d.data(), d_layout, d.data(), d_layout, &best.algo, nullptr, 0, nullptr),
                  d.read()};
    for (cublasLtMatrixLayout_t layout : layouts) cublasLtMatrixLayoutDestroy(layout);
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtMatmulDescDestroy(operation);
    cublasLtDestroy(handle);
    return result;
  }
};

class CublasLt : public Simulator {
 protected:
  static constexpr auto kOuter = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
  static constexpr auto kGroups = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
  static constexpr auto kSquares = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
};

TEST_F(CublasLt, ScalesOfTensorsAndOfRowsMultiply) {
  const Fp8Call tensors{.card = "l4", .n = 1, .b_type = CUDA_R_8F_E5M2, .a_scales = {3}, .b_scales = {5}};
  EXPECT_THAT(tensors.run().d, Each(16 * 2 * 3 * 5));
  const Fp8Call rows{.n = 2, .a_mode = kOuter, .a_scales = {1, 2, 3, 4}, .b_scales = {1, 10}};
  EXPECT_THAT(rows.run().d, ElementsAre(32, 64, 96, 128, 320, 640, 960, 1280));
}

// Two runs of channels. A's scales are K-major in columns of four, and B's are N-major.
TEST_F(CublasLt, BlockScalesHaveTheManualsLayouts) {
  constexpr int kRows = 132;
  const Fp8Call blocks{.m = kRows,
                       .k = 256,
                       .a_mode = kSquares,
                       .b_mode = kGroups,
                       .a_scales = {1, 2, -1, -1, 3, 5, -1, -1},
                       .b_scales = {1, 2, 3, 4, 10, 20, 30, 40}};
  const std::vector<float> d = blocks.run().d;
  EXPECT_EQ(d[127], 256 * (1 * 1 + 2 * 10));
  EXPECT_EQ(d[128], 256 * (3 * 1 + 5 * 10));
  EXPECT_EQ(d[3 * kRows + 128], 256 * (3 * 4 + 5 * 40));
}

TEST_F(CublasLt, WhatTheLibraryHasNoKernelForIsRefused) {
  const std::vector<std::pair<Fp8Call, const char*>> cases{
      {{.card = "a100"}, "needs sm_89"},
      {{.card = "l4", .a_mode = kOuter}, "need sm_90"},
      {{.on_a = CUBLAS_OP_N}, "A must be transposed"},
      {{.k = 24}, "multiple of 16 bytes"},
      {{.m = 6}, "multiple of 16 bytes"},
      {{.a_type = CUDA_R_8F_E5M2, .b_type = CUDA_R_8F_E5M2}, "must be e4m3"},
      {{.a_mode = kSquares}, "do not go together"},
      {{.b_mode = kOuter}, "do not go together"},
      {{.n = 1, .a_mode = kSquares, .b_mode = kGroups}, "multiples of 4"}};
  for (const auto& [call, reason] : cases) {
    const Fp8Call::Result result = call.run();
    EXPECT_EQ(result.heuristic, CUBLAS_STATUS_NOT_SUPPORTED) << reason;
    EXPECT_NE(result.product, CUBLAS_STATUS_SUCCESS) << reason;
    EXPECT_THAT(take_findings(), AllOf(StartsWith("bad_library_call"), HasSubstr(reason)));
  }
}

TEST_F(CublasLt, BadPointersAreFindings) {
  EXPECT_EQ(Fp8Call{.a_offset = 8}.run().product, CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_THAT(take_findings(), HasSubstr("aligned to 16 bytes"));
  static_cast<void>(Fp8Call{.a_mode = kOuter}.run());
  EXPECT_THAT(take_findings(), AllOf(StartsWith("out_of_bounds"), HasSubstr("the scales of A")));
}

TEST_F(CublasLt, WhatItDoesNotModelIsUnsupported) {
  EXPECT_EQ(Fp8Call{.a_type = CUDA_R_16F}.run().product, CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_THAT(take_findings(), StartsWith("unsupported"));
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_RELU;
  EXPECT_EQ(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof(epilogue)),
            CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_THAT(take_findings(), StartsWith("unsupported"));
  cublasLtMatmulDescDestroy(operation);
}

}  // namespace
}  // namespace quantcheck::sim
