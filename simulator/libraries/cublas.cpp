// The stand-in for libcublas: general products and triangular solves, with scalars on the host.
#include <cublas_v2.h>

#include "simulator/libraries/blas_call.hpp"
#include "simulator/libraries/operand.hpp"

struct cublasContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

namespace quantcheck::sim {
namespace {

struct MatrixArgument {
  const void* pointer;
  cudaDataType type;
  int leading;
  cublasOperation_t operation = CUBLAS_OP_N;

  [[nodiscard]] bool transposes() const { return operation != CUBLAS_OP_N; }
  // `rows` and `columns` are those after the operation.
  [[nodiscard]] Operand operand(Device& device, const char* role, int rows, int columns) const {
    return {device, role, pointer, type, transposes() ? columns : rows, transposes() ? rows : columns, leading};
  }
  [[nodiscard]] Dense apply(Dense stored) const { return transposes() ? stored.transposed() : std::move(stored); }
};

struct Gemm {
  int m, n, k;
  float alpha, beta;
  MatrixArgument a, b, c;
  // Where the call allows less than fp32, the stand-in takes the least.
  bool narrows_inputs = false;
  bool sums_in_half = false;

  [[nodiscard]] Dense product(Dense left, Dense right) const {
    if (narrows_inputs) {
      round_to_half(left);
      round_to_half(right);
    }
    return sums_in_half ? multiply_with_half_sums(left, right) : multiply(left, right);
  }

  void run(Device& device, const char* function) const {
    const Operand left = a.operand(device, "A", m, k);
    const Operand right = b.operand(device, "B", k, n);
    const Operand sums = c.operand(device, "C", m, n);
    if (device.rehearsal.is_sample()) return sums.leave_out(static_cast<double>(m) * n * k);
    // As in BLAS, a factor of zero means that its matrices are not read.
    const bool multiplies = alpha != 0 && k != 0;
    const auto evaluate = [&](bool twin) {
      Dense result = multiplies
                         ? product(a.apply(left.read(Part::kWhole, twin)), b.apply(right.read(Part::kWhole, twin)))
                         : Dense{m, n};
      const Dense old = beta != 0 ? sums.read(Part::kWhole, twin) : Dense{m, n};
      for (std::size_t i = 0; i < result.values.size(); ++i)
        result.values[i] = alpha * result.values[i] + beta * old.values[i];
      return result;
    };
    const char* undefined = beta != 0 && !sums.is_known() ? "C" : nullptr;
    if (multiplies && !right.is_known()) undefined = "B";
    if (multiplies && !left.is_known()) undefined = "A";
    if (undefined == nullptr) return sums.write(evaluate(false));
    const Finding origin{
        .kind = "uninitialised",
        .detail = fmt::format("{} holds uninitialised memory, and the result reaches the host", undefined),
        .kernel = function};
    sums.write_guesses(evaluate(false), evaluate(true), std::make_shared<const Finding>(origin));
  }
};

void submit_gemm(Device& device, const char* function, cublasHandle_t handle, Gemm gemm) {
  require_valid(gemm.m >= 0 && gemm.n >= 0 && gemm.k >= 0, "m, n and k are {}, {} and {}", gemm.m, gemm.n, gemm.k);
  require_leading("lda", gemm.a.leading, gemm.a.transposes() ? gemm.k : gemm.m);
  require_leading("ldb", gemm.b.leading, gemm.b.transposes() ? gemm.n : gemm.k);
  require_leading("ldc", gemm.c.leading, gemm.m);
  require_valid(!is_fp8(gemm.a.type), "only cuBLASLt multiplies FP8");
  require_valid(gemm.a.type == gemm.b.type && (gemm.c.type == gemm.a.type || gemm.c.type == CUDA_R_32F),
                "cuBLAS has no product for these matrix types");
  require_valid(!gemm.sums_in_half || (gemm.a.type == CUDA_R_16F && gemm.c.type == CUDA_R_16F),
                "CUBLAS_COMPUTE_16F takes only fp16 matrices");
  const int math = handle->math & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  if (math == CUBLAS_TF32_TENSOR_OP_MATH) unsupported("cuBLAS products in TF32");
  gemm.narrows_inputs = gemm.a.type == CUDA_R_32F && (gemm.narrows_inputs || math == CUBLAS_TENSOR_OP_MATH);
  if (gemm.m != 0 && gemm.n != 0)
    submit_library_work(device, function, handle->stream, [&device, function, gemm] { gemm.run(device, function); });
}

struct Trsm {
  bool from_left, lower, unit_diagonal;
  int m, n;
  float alpha;
  MatrixArgument a, b;

  void run(Device& device, const char* function) const {
    const int size = from_left ? m : n;
    if (device.rehearsal.is_sample()) {
      static_cast<void>(a.operand(device, "A", size, size));
      return b.operand(device, "B", m, n).leave_out(static_cast<double>(m) * n * size);
    }
    const Part strict = lower ? Part::kStrictlyLower : Part::kStrictlyUpper;
    const Part whole = lower ? Part::kLower : Part::kUpper;
    Dense triangle = a.operand(device, "A", size, size).read_known(function, unit_diagonal ? strict : whole);
    for (int i = 0; i < size && unit_diagonal; ++i) triangle(i, i) = 1;
    const Operand target = b.operand(device, "B", m, n);
    Dense sides = target.read_known(function, Part::kWhole);
    for (float& value : sides.values) value *= alpha;
    // X op(A) = B is op(A)^T X^T = B^T.
    const bool flips = a.transposes() == from_left;
    if (!from_left) sides = sides.transposed();
    solve_triangular(flips ? triangle.transposed() : triangle, lower != flips, sides);
    target.write(from_left ? sides : sides.transposed());
  }
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  if (api(__func__, [](Device& device) { device.streams.forbid_in_capture(); }) != cudaSuccess)
    return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = new cublasContext();
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  return blas_call(__func__, handle, [&](Device&) { delete handle; });
}
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return blas_call(__func__, handle, [&](Device&) { handle->stream = stream; });
}
cublasStatus_t cublasGetStream_v2(cublasHandle_t handle, cudaStream_t* stream) {
  return blas_call(__func__, handle, [&](Device&) { give(stream, handle->stream); });
}
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return blas_call(__func__, handle, [&](Device&) { handle->math = mode; });
}
cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes) {
  return blas_call(__func__, handle, [&](Device& device) { require_workspace(device, workspace, bytes); });
}

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "the library was not initialised";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "an argument is invalid";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "the simulator lacks this operation";
    default:
      return "the call failed";
  }
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n,
                              int k, const float* alpha, const float* a, int lda, const float* b, int ldb,
                              const float* beta, float* c, int ldc) {
  return blas_call("cublasSgemm", handle, [&](Device& device) {
    submit_gemm(device, "cublasSgemm", handle,
                {m,
                 n,
                 k,
                 host_scalar(device, alpha),
                 host_scalar(device, beta),
                 {a, CUDA_R_32F, lda, op_a},
                 {b, CUDA_R_32F, ldb, op_b},
                 {c, CUDA_R_32F, ldc}});
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                            const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t arithmetic, cublasGemmAlgo_t algorithm) {
  return blas_call(__func__, handle, [&](Device& device) {
    const bool half_scalars = arithmetic == CUBLAS_COMPUTE_16F || arithmetic == CUBLAS_COMPUTE_16F_PEDANTIC;
    const bool is_fast = arithmetic == CUBLAS_COMPUTE_32F_FAST_16F;
    if (arithmetic != CUBLAS_COMPUTE_32F && arithmetic != CUBLAS_COMPUTE_32F_PEDANTIC && !half_scalars && !is_fast)
      unsupported("the cuBLAS compute type {}", static_cast<int>(arithmetic));
    const bool asks_for_tensor_cores = arithmetic == CUBLAS_COMPUTE_32F && algorithm >= CUBLAS_GEMM_DEFAULT_TENSOR_OP &&
                                       algorithm <= CUBLAS_GEMM_ALGO15_TENSOR_OP;
    submit_gemm(device, "cublasGemmEx", handle,
                {m,
                 n,
                 k,
                 host_scalar(device, alpha, half_scalars),
                 host_scalar(device, beta, half_scalars),
                 {a, a_type, lda, op_a},
                 {b, b_type, ldb, op_b},
                 {c, c_type, ldc},
                 is_fast || asks_for_tensor_cores,
                 half_scalars});
  });
}

cublasStatus_t cublasHgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                           const __half* alpha, const __half* a, int lda, const __half* b, int ldb, const __half* beta,
                           __half* c, int ldc) {
  return cublasGemmEx(handle, op_a, op_b, m, n, k, alpha, a, CUDA_R_16F, lda, b, CUDA_R_16F, ldb, beta, c, CUDA_R_16F,
                      ldc, CUBLAS_COMPUTE_16F, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,
                             const float* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                             cudaDataType b_type, int ldb, const float* beta, void* c, cudaDataType c_type, int ldc) {
  return cublasGemmEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc,
                      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasStrsm_v2(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                              cublasOperation_t operation, cublasDiagType_t diagonal, int m, int n, const float* alpha,
                              const float* a, int lda, float* b, int ldb) {
  static constexpr const char* kName = "cublasStrsm";
  return blas_call(kName, handle, [&](Device& device) {
    const Trsm trsm{side == CUBLAS_SIDE_LEFT,   fill == CUBLAS_FILL_MODE_LOWER,  diagonal == CUBLAS_DIAG_UNIT, m, n,
                    host_scalar(device, alpha), {a, CUDA_R_32F, lda, operation}, {b, CUDA_R_32F, ldb}};
    require_valid(m >= 0 && n >= 0, "m and n are {} and {}", m, n);
    require_valid(fill != CUBLAS_FILL_MODE_FULL, "A must be upper or lower");
    require_leading("lda", lda, trsm.from_left ? m : n);
    require_leading("ldb", ldb, m);
    if (m != 0 && n != 0)
      submit_library_work(device, kName, handle->stream, [&device, trsm] { trsm.run(device, kName); });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
