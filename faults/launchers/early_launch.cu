// For sm_90. One kernel copies x. The product may start before that ends, and waits for it inside, unless it is
// built with -DNO_WAIT. With -DTRIGGER the copy releases it at once.
#include "faults/launchers/plain_product.cuh"

#ifndef SIZES
#define SIZES "m<=8 k<=256 n<=256"
#endif

namespace {

__global__ void copy_rows(Product<half> product, half* copy) {
#if defined(TRIGGER) && __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  for (int channel = lane(); channel < product.k; channel += kLanes)
    copy[int64_t{blockIdx.x} * product.k + channel] = product.input(blockIdx.x, channel);
}

__global__ void multiply_copies(Product<half> product) {
#if !defined(NO_WAIT) && __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  const int column = static_cast<int>(blockIdx.y) * kLanes + lane();
  product.store(blockIdx.x, column,
                dot(product, column, [&](int channel) { return product.input(blockIdx.x, channel); }));
}

qc::Plan plan_early(const qc::Call& call) { return {0, sizeof(half) * call.integer("m") * call.integer("k")}; }

void run_early(const qc::Call& call) {
  Product<half> product(call);
  if (product.m == 0) return;
  auto* const stream = call.stream<cudaStream_t>();
  copy_rows<<<product.m, kLanes, 0, stream>>>(product, call.workspace<half>());
  product.x = call.workspace<half>();
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(product.m, product.n / kLanes), kLanes, 0, stream, &early, 1};
  expect_success(cudaLaunchKernelEx(&config, multiply_copies, product));
}

const qc::Registration kEarly({.name = "gptq.matmul.early_launch",
                               .contract = "gptq.matmul",
                               .accepts = PLAIN_PRODUCT "dtype=f16 " SIZES,
                               .arithmetic = "weights=exact",
                               .plan = plan_early,
                               .run = run_early});

}  // namespace
