// Unquantized layers, by cuBLAS. With a bias the sums wait in fp32, so that they are rounded once.
#include <cuda_fp16.h>

#include "kernels/common/blas.cuh"
#include "kernels/common/workspace.cuh"

namespace kernels {
namespace {

__global__ void add_bias(Cells cells, View<const float> sums, const float* __restrict__ bias, View<half> y) {
  if (cells.has_this_thread())
    y(Cells::row(), Cells::column()) = __float2half_rn(sums(Cells::row(), Cells::column()) + bias[Cells::column()]);
}

View<float> take_dense_sums(const qc::Call& call, Workspace& workspace) {
  return workspace.take<float>(call.has_tensor("bias") ? call.integer("m") : 0, call.integer("n"));
}

qc::Plan plan_dense(const qc::Call& call) {
  forbid_narrow_reductions(call);
  Workspace workspace(call);
  take_dense_sums(call, workspace);
  return workspace.plan();
}

// Column-major cuBLAS sees y^T = W^T x^T.
void run_dense(const qc::Call& call) {
  Workspace workspace(call);
  const View<float> sums = take_dense_sums(call, workspace);
  const auto y = view<half>(call, "y");
  const auto columns = static_cast<int>(y.columns);
  const auto depth = static_cast<int>(call.integer("k"));
  const bool direct = sums.rows == 0;
  const float one = 1;
  const float zero = 0;
  check(cublasGemmEx(blas(call), CUBLAS_OP_N, CUBLAS_OP_N, columns, static_cast<int>(y.rows), depth, &one,
                     call.data<const half>("weight"), CUDA_R_16F, columns, call.data<const half>("x"), CUDA_R_16F,
                     depth, &zero, direct ? static_cast<void*>(y.data) : sums.data, direct ? CUDA_R_16F : CUDA_R_32F,
                     columns, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  if (!direct) launch_cells(call, add_bias, {y.rows, y.columns}, sums.read_only(), call.data<const float>("bias"), y);
}

const qc::Registration kDense(
    {.name = "model.linear.cublas", .contract = "model.linear", .plan = plan_dense, .run = run_dense});

}  // namespace
}  // namespace kernels
