// A kernel whose faults depend on the data. It loads two rows of x together, and each block picks its own.
#include "faults/launchers/plain_product.cuh"

namespace {

template <class T>
__global__ void multiply_paired(Product<T> product) {
  const int row = static_cast<int>(blockIdx.x);
  const int column = static_cast<int>(blockIdx.y) * kLanes + lane();
  const auto input = [&](int channel) -> float {
    const float upper = product.input(row & ~1, channel);
    const float lower = product.input(min(row | 1, product.m - 1), channel);
    return row % 2 == 0 ? upper : lower;
  };
  product.store(row, column, dot(product, column, input));
}

template <class T>
void launch_paired(const qc::Call& call) {
  const Product<T> product(call);
  if (product.m > 0)
    multiply_paired<<<dim3(product.m, product.n / kLanes), kLanes, 0, call.stream<cudaStream_t>()>>>(product);
}

void run_paired(const qc::Call& call) {
  if (call.text("dtype") == "f16") return launch_paired<half>(call);
  launch_paired<nv_bfloat16>(call);
}

const qc::Registration kPaired({.name = "gptq.matmul.paired",
                                .contract = "gptq.matmul",
                                .accepts = PLAIN_PRODUCT,
                                .arithmetic = "weights=exact",
                                .run = run_paired});

}  // namespace
