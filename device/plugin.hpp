// Loading a plug-in, and calling its kernels through kernel.h.
#pragma once

#include <quantcheck/kernel.h>

#include <deque>

#include "device/subject.hpp"

namespace quantcheck {

struct LoadedKernel {
  KernelInfo info;
  qc_kernel raw;
};

Shape dense_strides(const Shape& shape);
// Sets neither the device nor the plug-in. Throws an InputError if something that a kernel needs is missing.
LoadedKernel read_kernel(const qc_kernel& given);
// `device` is where its CUDA kernels would run.
std::vector<LoadedKernel> load_plugin(const std::string& path, DeviceKind device);

// Owns what a qc_call points to. The job must outlive it.
class CallFrame {
 public:
  explicit CallFrame(const Job& job);
  CallFrame(const CallFrame&) = delete;
  CallFrame& operator=(const CallFrame&) = delete;

  void bind(std::size_t argument, void* data) { tensors_[argument].data = data; }
  [[nodiscard]] std::string message() const { return message_.data(); }

  qc_call call{};

 private:
  static constexpr std::size_t kMessageBytes = 1024;

  std::deque<Shape> strides_;
  std::deque<qc_tensor> tensors_;
  std::deque<qc_scalar> scalars_;
  std::vector<const qc_tensor*> tensor_list_;
  std::vector<const qc_scalar*> scalar_list_;
  std::array<char, kMessageBytes + 1> message_{};
};

}  // namespace quantcheck
