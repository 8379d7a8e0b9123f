// For adapters of launchers that take torch::Tensor. It needs no PyTorch: see docs/plugins.md.
#pragma once

#include "kernel.hpp"
#include "torch/extension.hpp"

#pragma GCC visibility push(hidden)
namespace qc {

// A call's tensors as PyTorch's. It makes the call's stream the current one.
class TorchCall {
 public:
  explicit TorchCall(const Call& call) : call_(&call) { c10::cuda::current_stream() = call.stream<cudaStream_t>(); }

  // A view of the caller's memory.
  torch::Tensor operator[](std::string_view name) const {
    const qc_tensor& tensor = call_->tensor(name);
    return {tensor.data,
            {tensor.shape, tensor.shape + tensor.rank},
            {tensor.strides, tensor.strides + tensor.rank},
            scalar_type(tensor.dtype)};
  }

  // Copies what a launcher returned to an output of the same type and number of elements.
  void give(std::string_view name, const torch::Tensor& result) const { (*this)[name].copy_(result); }

 private:
  static torch::ScalarType scalar_type(int32_t dtype) {
    if (dtype == QC_F8_E4M3) return torch::kFloat8_e4m3fn;
    if (dtype == QC_F8_E5M2) return torch::kFloat8_e5m2;
    if (dtype == QC_F8_E8M0) return torch::kFloat8_e8m0fnu;
    constexpr torch::ScalarType kTypes[] = {torch::kUInt8,    torch::kInt8,  torch::kInt16,
                                            torch::kInt32,    torch::kInt64, torch::kHalf,
                                            torch::kBFloat16, torch::kFloat, torch::kDouble};
    TORCH_CHECK(dtype >= QC_U8 && dtype <= QC_F64, "this header does not know the qc_dtype ", dtype);
    return kTypes[dtype];
  }

  const Call* call_;
};

}  // namespace qc
#pragma GCC visibility pop
