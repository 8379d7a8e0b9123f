// Stand-ins for PyTorch's checks, streams and guards. The names are PyTorch's.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <sstream>
#include <stdexcept>

#include "scalars.hpp"

// NOLINTBEGIN(readability-identifier-naming)
namespace c10 {

template <class... Parts>
[[noreturn]] void fail_check(const char* condition, const Parts&... parts) {
  std::ostringstream message;
  message << condition << " does not hold";
  ((message << (sizeof...(parts) > 0 ? ": " : "")) << ... << parts);
  throw std::runtime_error(message.str());
}

// A block, as in PyTorch, so that it needs no semicolon.
#define TORCH_CHECK(condition, ...)             \
  if (!(condition)) {                           \
    c10::fail_check(#condition, ##__VA_ARGS__); \
  }
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ERROR(...) TORCH_CHECK(false, __VA_ARGS__)

namespace cuda {

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

#define C10_CUDA_CHECK(call) c10::cuda::check(call)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

// Hidden, so that each plug-in has its own.
__attribute__((visibility("hidden"))) inline cudaStream_t& current_stream() {
  static cudaStream_t stream = nullptr;
  return stream;
}

struct CUDAStream {
  cudaStream_t handle;

  operator cudaStream_t() const { return handle; }
  cudaStream_t stream() const { return handle; }
};

inline CUDAStream getCurrentCUDAStream(int /*device*/ = -1) { return {current_stream()}; }
inline CUDAStream getDefaultCUDAStream(int /*device*/ = -1) { return {nullptr}; }
inline int current_device() { return 0; }

struct CUDAGuard {
  template <class... Anything>
  explicit CUDAGuard(const Anything&... /*device*/) {}
};
using OptionalCUDAGuard = CUDAGuard;

inline cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  if (properties.major == 0) check(cudaGetDeviceProperties(&properties, 0));
  return &properties;
}

inline cublasHandle_t getCurrentCUDABlasHandle() {
  static cublasHandle_t handle = nullptr;
  if (handle == nullptr) TORCH_CHECK(cublasCreate(&handle) == CUBLAS_STATUS_SUCCESS);
  TORCH_CHECK(cublasSetStream(handle, current_stream()) == CUBLAS_STATUS_SUCCESS);
  return handle;
}

}  // namespace cuda
}  // namespace c10
// NOLINTEND(readability-identifier-naming)
