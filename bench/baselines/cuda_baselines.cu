// What a GPU's kernels are measured against: a copy, and cuBLAS in fp16. bench/workload.cpp makes their jobs.
#include <cuda_fp16.h>

#include "bench/baselines/blas_workspace.cuh"
#include "kernels/common/blas.cuh"
#include "kernels/common/view.cuh"

namespace kernels {
namespace {

// Varied values, because a GPU multiplies zeros with less power and so at a higher clock.
__global__ void repeat_pattern(View<const half> pattern, int64_t count, half* weights) {
  if (flat_thread() < count) weights[flat_thread()] = pattern(0, flat_thread() % pattern.columns);
}

int64_t weight_count(const qc::Call& call) { return call.integer("k") * call.integer("n"); }

qc::Plan plan_product(const qc::Call& call) {
  blas(call);
  return {.prepared_bytes = weight_count(call) * sizeof(half), .workspace_bytes = kBlasWorkspaceBytes};
}

void prepare_product(const qc::Call& call) {
  launch_flat(call, repeat_pattern, weight_count(call), view<const half>(call, "pattern"), weight_count(call),
              call.prepared<half>());
}

// The weights are [n, k], as torch.nn.Linear has them.
void run_product(const qc::Call& call) {
  const auto extent = [&](const char* name) { return static_cast<int>(call.integer(name)); };
  const float one = 1;
  const float zero = 0;
  cublasHandle_t handle = blas(call);
  check(cublasSetWorkspace(handle, call.workspace<char>(), kBlasWorkspaceBytes));
  check(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, extent("n"), extent("m"), extent("k"), &one,
                     call.prepared<half>(), CUDA_R_16F, extent("k"), call.data<const half>("x"), CUDA_R_16F,
                     extent("k"), &zero, call.data<half>("y"), CUDA_R_16F, extent("n"), CUBLAS_COMPUTE_32F,
                     CUBLAS_GEMM_DEFAULT));
}

const qc::Registration kProduct({.name = "baseline.product.cuda",
                                 .contract = "",
                                 .plan = plan_product,
                                 .prepare = prepare_product,
                                 .run = run_product});

size_t copied_bytes(const qc::Call& call) { return call.integer("bytes"); }

const qc::Registration kCopy(
    {.name = "baseline.copy.cuda",
     .contract = "",
     .plan = [](const qc::Call& call) { return qc::Plan{copied_bytes(call), copied_bytes(call)}; },
     .prepare =
         [](const qc::Call& call) {
           check(cudaMemsetAsync(call.prepared<char>(), 1, copied_bytes(call), stream_of(call)));
         },
     .run =
         [](const qc::Call& call) {
           check(cudaMemcpyAsync(call.workspace<char>(), call.prepared<char>(), copied_bytes(call),
                                 cudaMemcpyDeviceToDevice, stream_of(call)));
         }});

}  // namespace
}  // namespace kernels
