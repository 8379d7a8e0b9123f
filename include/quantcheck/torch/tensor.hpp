// A stand-in for the part of torch::Tensor that launchers use. New tensors are allocated in the order of the current
// stream.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "context.hpp"

namespace c10 {

struct IntArrayRef : std::vector<int64_t> {
  using std::vector<int64_t>::vector;
  IntArrayRef(std::vector<int64_t> values) : std::vector<int64_t>(std::move(values)) {}

  // A number is one size, and not a count of them as for a vector.
  IntArrayRef(size_t only) : std::vector<int64_t>(1, static_cast<int64_t>(only)) {}
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>  // NOLINT(modernize-use-constraints)
  IntArrayRef(Integer only) : std::vector<int64_t>(1, static_cast<int64_t>(only)) {}
  IntArrayRef(const int64_t* values, size_t count) : std::vector<int64_t>(values, values + count) {}
  template <size_t kCount>
  IntArrayRef(const int64_t (&values)[kCount]) : IntArrayRef(values, kCount) {}
  template <size_t kCount>
  IntArrayRef(const std::array<int64_t, kCount>& values) : IntArrayRef(values.data(), kCount) {}

  bool equals(const IntArrayRef& other) const { return *this == other; }
  std::vector<int64_t> vec() const { return *this; }
};

#ifdef __CUDACC__
// In fp32, as PyTorch adds 16-bit values.
template <class T>
__global__ void sum_slices(const T* slices, int64_t count, int64_t length, T* sums) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= length) return;
  float sum = 0;
  for (int64_t slice = 0; slice < count; ++slice) sum += static_cast<float>(slices[slice * length + i]);
  sums[i] = sum;
}
#endif

class Tensor {
 public:
  Tensor() = default;
  // A view of memory that somebody else owns. Without strides it is dense.
  Tensor(void* data, IntArrayRef sizes, IntArrayRef strides, ScalarType type)
      : data_(data, [](void*) {}),
        sizes_(std::move(sizes)),
        strides_(strides.empty() ? dense_strides() : std::move(strides)),
        type_(type) {}

  static Tensor allocate(IntArrayRef sizes, ScalarType type) {
    Tensor tensor(nullptr, std::move(sizes), {}, type);
    void* data = nullptr;
    cudaStream_t stream = cuda::current_stream();
    if (tensor.nbytes() == 0) return tensor;
    cuda::check(cudaMallocAsync(&data, tensor.nbytes(), stream));
    tensor.data_.reset(data, [stream](void* memory) { cudaFreeAsync(memory, stream); });
    return tensor;
  }

  bool defined() const { return data_.use_count() != 0; }
  int64_t dim() const { return static_cast<int64_t>(sizes_.size()); }
  int64_t ndimension() const { return dim(); }
  const IntArrayRef& sizes() const { return sizes_; }
  const IntArrayRef& strides() const { return strides_; }
  int64_t size(int64_t axis) const { return sizes_[wrap(axis)]; }
  int64_t stride(int64_t axis) const { return strides_[wrap(axis)]; }
  int64_t numel() const { return std::accumulate(sizes_.begin(), sizes_.end(), int64_t{1}, std::multiplies<>()); }
  int64_t element_size() const { return static_cast<int64_t>(elementSize(type_)); }
  size_t nbytes() const { return numel() * element_size(); }
  ScalarType scalar_type() const { return type_; }
  ScalarType dtype() const { return type_; }
  TensorOptions options() const { return type_; }
  static Device device() { return {}; }
  static int get_device() { return 0; }
  static int get_device_index() { return 0; }
  static bool is_cuda() { return true; }
  static bool is_cpu() { return false; }
  static bool is_meta() { return false; }

  bool is_contiguous() const {
    const IntArrayRef dense = dense_strides();
    for (int64_t axis = 0; axis < dim(); ++axis) {
      if (sizes_[axis] > 1 && strides_[axis] != dense[axis]) return numel() == 0;
    }
    return true;
  }

  void* data_ptr() const { return data_.get(); }
  void* mutable_data_ptr() const { return data_ptr(); }
  const void* const_data_ptr() const { return data_ptr(); }
  template <class T>
  T* data_ptr() const {
    const bool fits = with_element_type(
        type_, [](auto element) { return std::is_same_v<decltype(element), std::remove_const_t<T>>; });
    TORCH_CHECK(fits, "data_ptr<T> was asked for another type than the tensor's, ", type_);
    return static_cast<T*>(data_ptr());
  }
  template <class T>
  T* mutable_data_ptr() const {
    return data_ptr<T>();
  }
  template <class T>
  const T* const_data_ptr() const {
    return data_ptr<T>();
  }

  Tensor view(IntArrayRef sizes) const {
    TORCH_CHECK(is_contiguous(), "only dense tensors can be viewed here");
    Tensor result = *this;
    result.sizes_ = std::move(sizes);
    const auto open = std::find(result.sizes_.begin(), result.sizes_.end(), -1);  // NOLINT(modernize-use-ranges)
    if (open != result.sizes_.end() && result.numel() != 0) *open = numel() / -result.numel();
    TORCH_CHECK(result.numel() == numel());
    result.strides_ = result.dense_strides();
    return result;
  }
  Tensor reshape(IntArrayRef sizes) const { return contiguous().view(std::move(sizes)); }

  Tensor narrow(int64_t axis, int64_t start, int64_t length) const {
    if (start < 0) start += size(axis);
    TORCH_CHECK(start >= 0 && length >= 0 && start + length <= size(axis));
    Tensor result = *this;
    result.data_ = {data_, static_cast<char*>(data_ptr()) + start * stride(axis) * element_size()};
    result.sizes_[wrap(axis)] = length;
    return result;
  }
  Tensor select(int64_t axis, int64_t index) const { return narrow(axis, index, 1).squeeze(axis); }

  Tensor squeeze(int64_t axis) const {
    Tensor result = *this;
    if (size(axis) != 1) return result;
    result.sizes_.erase(result.sizes_.begin() + wrap(axis));
    result.strides_.erase(result.strides_.begin() + wrap(axis));
    return result;
  }

  Tensor unsqueeze(int64_t axis) const {
    if (axis < 0) axis += dim() + 1;
    Tensor result = *this;
    result.strides_.insert(result.strides_.begin() + axis, axis == dim() ? 1 : size(axis) * stride(axis));
    result.sizes_.insert(result.sizes_.begin() + axis, 1);
    return result;
  }

  Tensor transpose(int64_t one, int64_t other) const {
    Tensor result = *this;
    std::swap(result.sizes_[wrap(one)], result.sizes_[wrap(other)]);
    std::swap(result.strides_[wrap(one)], result.strides_[wrap(other)]);
    return result;
  }

  Tensor t() const {
    TORCH_CHECK(dim() <= 2, "t() takes at most two axes");
    return dim() == 2 ? transpose(0, 1) : *this;
  }

  Tensor flatten(int64_t first = 0, int64_t last = -1) const {
    IntArrayRef sizes(sizes_.begin(), sizes_.begin() + wrap(first) + 1);
    for (int64_t axis = wrap(first) + 1; axis <= wrap(last); ++axis) sizes.back() *= sizes_[axis];
    sizes.insert(sizes.end(), sizes_.begin() + wrap(last) + 1, sizes_.end());
    return reshape(sizes);
  }

  // It uses copies, since a kernel here would count among the plug-in's own.
  Tensor contiguous() const {
    if (is_contiguous()) return *this;
    Tensor result = allocate(sizes_, type_);
    // The last axes make a row, as far as they are dense. One copy takes all rows along the longest other axis.
    int64_t outer_axes = dim();
    int64_t row = 1;
    while (size(outer_axes - 1) == 1 || stride(outer_axes - 1) == row) row *= size(--outer_axes);
    const int64_t longest = std::max_element(sizes_.begin(), sizes_.begin() + outer_axes) - sizes_.begin();
    for (int64_t copy = 0; copy < numel() / row / size(longest); ++copy) {
      Tensor from = *this;
      Tensor to = result;
      int64_t rest = copy;
      for (int64_t axis = 0; axis < outer_axes; ++axis) {
        if (axis == longest) continue;
        from = from.narrow(axis, rest % size(axis), 1);
        to = to.narrow(axis, rest % size(axis), 1);
        rest /= size(axis);
      }
      cuda::check(cudaMemcpy2DAsync(to.data_ptr(), to.stride(longest) * element_size(), from.data_ptr(),
                                    stride(longest) * element_size(), row * element_size(), size(longest),
                                    cudaMemcpyDeviceToDevice, cuda::current_stream()));
    }
    return result;
  }

  const Tensor& zero_() const {  // NOLINT(readability-identifier-naming)
    TORCH_CHECK(is_contiguous(), "only dense tensors can be cleared here");
    if (nbytes() != 0) cuda::check(cudaMemsetAsync(data_ptr(), 0, nbytes(), cuda::current_stream()));
    return *this;
  }

  const Tensor& copy_(const Tensor& from) const {  // NOLINT(readability-identifier-naming)
    TORCH_CHECK(is_contiguous() && from.type_ == type_ && from.numel() == numel(), from.numel(), " elements of ",
                from.type_, " cannot be copied to ", numel(), " of ", type_);
    const Tensor dense = from.contiguous();
    if (nbytes() != 0)
      cuda::check(
          cudaMemcpyAsync(data_ptr(), dense.data_ptr(), nbytes(), cudaMemcpyDeviceToDevice, cuda::current_stream()));
    return *this;
  }
  Tensor clone() const { return allocate(sizes_, type_).copy_(*this); }

#ifdef __CUDACC__
  // Over the first axis, which is how launchers add up the slices of K.
  template <class Axis>
  Tensor sum(Axis axis) const {
    constexpr int kThreads = 256;
    TORCH_CHECK(wrap(axis) == 0 && is_contiguous(), "only the first axis of a dense tensor can be summed here");
    Tensor sums = allocate({sizes_.begin() + 1, sizes_.end()}, type_);
    const auto launch = [&](auto* to) {
      if (sums.numel() == 0) return;
      sum_slices<<<(sums.numel() + kThreads - 1) / kThreads, kThreads, 0, cuda::current_stream()>>>(
          static_cast<const std::remove_pointer_t<decltype(to)>*>(data_ptr()), size(0), sums.numel(), to);
    };
    if (type_ == kHalf) launch(sums.data_ptr<Half>());
    if (type_ == kBFloat16) launch(sums.data_ptr<BFloat16>());
    if (type_ != kHalf && type_ != kBFloat16) launch(sums.data_ptr<float>());
    return sums;
  }
#endif

 private:
  int64_t wrap(int64_t axis) const {
    TORCH_CHECK(axis >= -dim() && axis < dim(), "the axis is ", axis);
    return axis < 0 ? axis + dim() : axis;
  }

  IntArrayRef dense_strides() const {
    IntArrayRef dense(sizes_.size(), 1);
    for (int64_t axis = dim() - 1; axis > 0; --axis) dense[axis - 1] = dense[axis] * sizes_[axis];
    return dense;
  }

  std::shared_ptr<void> data_;
  IntArrayRef sizes_;
  IntArrayRef strides_;
  ScalarType type_ = kFloat;
};

inline Tensor empty(IntArrayRef sizes, TensorOptions options = {}) {
  TORCH_CHECK(options.place.is_cuda(), "only CUDA tensors can be made here");
  return Tensor::allocate(std::move(sizes), options.type);
}
inline Tensor zeros(IntArrayRef sizes, TensorOptions options = {}) { return empty(std::move(sizes), options).zero_(); }
inline Tensor empty_like(const Tensor& other) { return empty(other.sizes(), other.options()); }
inline Tensor zeros_like(const Tensor& other) { return zeros(other.sizes(), other.options()); }
inline Tensor from_blob(void* data, IntArrayRef sizes, TensorOptions options = {}) {
  return {data, std::move(sizes), {}, options.type};
}
inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions device(Device place) { return TensorOptions().device(place); }
inline Device device_of(const Tensor& /*tensor*/) { return {}; }

}  // namespace c10
