// H = keep * H + weight * X^T X on tensor cores, and the activation order that follows from H.
#include <cuda_fp16.h>

#include "kernels/common/blas.cuh"
#include "kernels/common/status.cuh"
#include "kernels/common/view.cuh"

namespace kernels {
namespace {

// Squares of fp16 values cannot overflow fp32, so a diagonal entry is finite exactly if its channel is.
__global__ void check_diagonal(View<const float> hessian, Status status) {
  if (flat_thread() < hessian.rows && !isfinite(hessian(flat_thread(), flat_thread())))
    status.report(QC_DATA_NOT_FINITE);
}

// A channel's position is the number of channels that go before it. Each block compares its own channels with all
// others, a tile at a time: K^2 comparisons in one launch beat a sort's many passes at these sizes.
__global__ void rank_channels(View<const float> hessian, bool revive_dead, int* __restrict__ perm, Status status) {
  __shared__ float others[kBlockThreads];
  const auto key = [&](int64_t channel) {
    const float value = channel < hessian.rows ? hessian(channel, channel) : -INFINITY;
    return revive_dead && value == 0 ? 1.0F : value;
  };
  const int64_t channel = flat_thread();
  const float own = key(channel);
  int position = 0;
  for (int64_t first = 0; first < hessian.rows; first += kBlockThreads) {
    __syncthreads();
    others[threadIdx.x] = key(first + threadIdx.x);
    __syncthreads();
    const auto ties_before = static_cast<int>(channel - first);
#pragma unroll 8
    for (int i = 0; i < kBlockThreads; ++i)
      position += others[i] > own || (others[i] == own && i < ties_before) ? 1 : 0;
  }
  if (channel >= hessian.rows) return;
  if (isfinite(own)) {
    perm[position] = static_cast<int>(channel);
  } else {
    status.report(QC_DATA_NOT_FINITE);
  }
}

qc::Plan plan_accumulate(const qc::Call& call) {
  blas(call);
  return {};
}

void run_accumulate(const qc::Call& call) {
  const auto activations = view<const half>(call, "activations");
  const auto hessian = view<float>(call, "hessian");
  const auto channels = static_cast<int>(activations.columns);
  const auto keep = static_cast<float>(call.real("keep"));
  const auto weight = static_cast<float>(call.real("weight"));
  // To column-major cuBLAS, X is already X^T.
  check(cublasGemmEx(blas(call), CUBLAS_OP_N, CUBLAS_OP_T, channels, channels, static_cast<int>(activations.rows),
                     &weight, activations.data, CUDA_R_16F, channels, activations.data, CUDA_R_16F, channels, &keep,
                     hessian.data, CUDA_R_32F, channels, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  launch_flat(call, check_diagonal, channels, hessian.read_only(), clear_status(call));
}

void run_order(const qc::Call& call) {
  launch_flat(call, rank_channels, call.integer("k"), view<const float>(call, "hessian"),
              call.integer("revive_dead") != 0, call.data<int>("perm"), clear_status(call));
}

const qc::Registration kAccumulate({.name = "hessian.accumulate.cublas",
                                    .contract = "hessian.accumulate",
                                    .plan = plan_accumulate,
                                    .run = run_accumulate});
const qc::Registration kOrder({.name = "hessian.order.cuda", .contract = "hessian.order", .run = run_order});

}  // namespace
}  // namespace kernels
