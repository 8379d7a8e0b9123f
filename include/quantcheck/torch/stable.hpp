// What `quantcheck check` puts in the place of <torch/csrc/stable/...> and <torch/headeronly/...>. The names are
// PyTorch's. A torch::stable::Tensor is the same class as a torch::Tensor here, so a qc::TorchCall gives either.
#pragma once

#include "extension.hpp"

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
#define TORCH_VERSION_MAJOR 2
#define TORCH_VERSION_MINOR 10
#define TORCH_VERSION_PATCH 0

#define STD_TORCH_CHECK TORCH_CHECK
#define STD_CUDA_CHECK C10_CUDA_CHECK
#define STD_CUDA_KERNEL_LAUNCH_CHECK C10_CUDA_KERNEL_LAUNCH_CHECK
#define TORCH_ERROR_CODE_CHECK(call) TORCH_CHECK((call) == AOTI_TORCH_SUCCESS)

#define STABLE_TORCH_LIBRARY TORCH_LIBRARY
#define STABLE_TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define STABLE_TORCH_LIBRARY_IMPL TORCH_LIBRARY_IMPL
#define TORCH_BOX(...) (__VA_ARGS__)

#define THO_DISPATCH_SWITCH AT_DISPATCH_SWITCH
#define THO_DISPATCH_CASE AT_DISPATCH_CASE
#define THO_PRIVATE_CASE_TYPE_USING_HINT AT_PRIVATE_CASE_TYPE_USING_HINT

using AOTITorchError = int32_t;
inline constexpr AOTITorchError AOTI_TORCH_SUCCESS = 0;

inline AOTITorchError aoti_torch_get_current_cuda_stream(int32_t /*device*/, void** stream) {
  *stream = c10::cuda::current_stream();
  return AOTI_TORCH_SUCCESS;
}

inline AOTITorchError torch_get_current_cuda_blas_handle(void** handle) {
  *handle = c10::cuda::getCurrentCUDABlasHandle();
  return AOTI_TORCH_SUCCESS;
}

namespace torch::headeronly {
using namespace c10;
using IntHeaderOnlyArrayRef = IntArrayRef;
namespace impl = c10;
}  // namespace torch::headeronly

namespace torch::stable {

using c10::Device;
using c10::DeviceType;
using c10::IntArrayRef;
using c10::Layout;
using c10::MemoryFormat;
using c10::ScalarType;
using c10::Tensor;
using DeviceIndex = int32_t;

namespace accelerator {
using DeviceGuard = c10::cuda::CUDAGuard;
using stable::DeviceIndex;
inline DeviceIndex getCurrentDeviceIndex() { return 0; }
}  // namespace accelerator

inline Tensor empty(IntArrayRef sizes, std::optional<ScalarType> type = {}, std::optional<Layout> /*layout*/ = {},
                    std::optional<Device> device = {}, std::optional<bool> /*pinned*/ = {},
                    std::optional<MemoryFormat> /*format*/ = {}) {
  return c10::empty(std::move(sizes), c10::TensorOptions(type.value_or(kFloat)).device(device.value_or(kCPU)));
}

inline Tensor new_empty(const Tensor& like, IntArrayRef sizes, std::optional<ScalarType> type = {},
                        std::optional<Layout> layout = {}, std::optional<Device> device = {},
                        std::optional<bool> /*pinned*/ = {}) {
  return stable::empty(std::move(sizes), type.value_or(like.scalar_type()), layout, device.value_or(kCUDA));
}

inline Tensor new_zeros(const Tensor& like, IntArrayRef sizes, std::optional<ScalarType> type = {},
                        std::optional<Layout> layout = {}, std::optional<Device> device = {},
                        std::optional<bool> /*pinned*/ = {}) {
  return new_empty(like, std::move(sizes), type, layout, device).zero_();
}

inline Tensor from_blob(void* data, IntArrayRef sizes, IntArrayRef strides, Device /*device*/, ScalarType type,
                        int64_t offset = 0, Layout /*layout*/ = {}) {
  return {static_cast<char*>(data) + offset * c10::elementSize(type), std::move(sizes), std::move(strides), type};
}

using c10::empty_like;

inline Tensor zero_(const Tensor& tensor) { return tensor.zero_(); }
inline Tensor copy_(const Tensor& to, const Tensor& from, std::optional<bool> /*non_blocking*/ = {}) {
  return to.copy_(from);
}
inline Tensor clone(const Tensor& tensor) { return tensor.clone(); }
inline Tensor contiguous(const Tensor& tensor, MemoryFormat /*format*/ = {}) { return tensor.contiguous(); }
inline Tensor view(const Tensor& tensor, IntArrayRef sizes) { return tensor.view(std::move(sizes)); }
inline Tensor reshape(const Tensor& tensor, IntArrayRef sizes) { return tensor.reshape(std::move(sizes)); }
inline Tensor flatten(const Tensor& tensor, int64_t first = 0, int64_t last = -1) {
  return tensor.flatten(first, last);
}
inline Tensor squeeze(const Tensor& tensor, int64_t axis) { return tensor.squeeze(axis); }
inline Tensor unsqueeze(const Tensor& tensor, int64_t axis) { return tensor.unsqueeze(axis); }
inline Tensor select(const Tensor& tensor, int64_t axis, int64_t index) { return tensor.select(axis, index); }
inline Tensor transpose(const Tensor& tensor, int64_t one, int64_t other) { return tensor.transpose(one, other); }
inline Tensor narrow(const Tensor& tensor, int64_t axis, int64_t start, int64_t length) {
  return tensor.narrow(axis, start, length);
}

#ifdef __CUDACC__
// A template, so that only a plug-in that calls it gets its kernels.
template <class Input>
Tensor sum(const Input& tensor, const IntArrayRef& axes, bool keeps_axis = false) {
  TORCH_CHECK(axes.size() == 1, "only one axis can be summed here");
  const Tensor sums = tensor.sum(axes[0]);
  return keeps_axis ? sums.unsqueeze(0) : sums;
}
#endif

}  // namespace torch::stable
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)
