#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

#include "dequantize.hpp"

namespace {

template <class Scalar>
__global__ void expand(const int* qweight, const int* qzeros, const Scalar* scales, Scalar* weight, int group_size,
                       int n) {
  const int64_t row = blockIdx.x;
  const int64_t group = row / group_size;
  for (auto column = static_cast<int>(threadIdx.x); column < n; column += static_cast<int>(blockDim.x)) {
    const int shift = column % 8 / 2 * 4 + column % 2 * 16;
    const int level =
        (qweight[(row * n + column) / 8] >> shift & 15) - (qzeros[(group * n + column) / 8] >> shift & 15);
    weight[row * n + column] = scales[group * n + column] * static_cast<Scalar>(level);
  }
}

}  // namespace

torch::Tensor awq_dequantize(const torch::Tensor& qweight, const torch::Tensor& qzeros, const torch::Tensor& scales) {
  constexpr int kThreads = 128;
  TORCH_CHECK(qweight.size(1) * 8 == scales.size(1), "the scales have ", scales.size(1), " columns");
  const at::cuda::OptionalCUDAGuard guard(device_of(scales));
  torch::Tensor weight = torch::empty({qweight.size(0), scales.size(1)}, scales.options());
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(scales.scalar_type(), "awq_dequantize", [&] {
    expand<<<qweight.size(0), kThreads, 0, at::cuda::getCurrentCUDAStream()>>>(
        qweight.data_ptr<int>(), qzeros.data_ptr<int>(), scales.data_ptr<scalar_t>(), weight.data_ptr<scalar_t>(),
        qweight.size(0) / scales.size(0), scales.size(1));
  });
  return weight;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("awq_dequantize", &awq_dequantize); }
