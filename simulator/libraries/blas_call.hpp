// What the stand-ins for cuBLAS and cuBLASLt share.
#pragma once

#include <cublas_v2.h>

#include "simulator/instructions/float_math.hpp"
#include "simulator/libraries/operand.hpp"

namespace quantcheck::sim {

inline cublasStatus_t blas_call(const char* function, const void* handle, const std::function<void(Device&)>& body) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  switch (api(function, body)) {
    case cudaSuccess:
      return CUBLAS_STATUS_SUCCESS;
    case cudaErrorInvalidValue:
      return CUBLAS_STATUS_INVALID_VALUE;
    case cudaErrorNotSupported:
      return CUBLAS_STATUS_NOT_SUPPORTED;
    default:
      return CUBLAS_STATUS_EXECUTION_FAILED;
  }
}

inline float host_scalar(Device& device, const void* pointer, bool is_half = false) {
  const Region* region = device.memory.find(reinterpret_cast<std::uintptr_t>(pointer));
  require_valid(pointer != nullptr && (region == nullptr || region->host_visible),
                "alpha and beta must point to host memory");
  return is_half ? Half::value(*static_cast<const std::uint16_t*>(pointer)) : *static_cast<const float*>(pointer);
}

inline void require_workspace(Device& device, const void* workspace, std::size_t bytes) {
  constexpr std::uintptr_t kAlignment = 256;
  require_valid(reinterpret_cast<std::uintptr_t>(workspace) % kAlignment == 0,
                "the workspace is not aligned to {} bytes", kAlignment);
  if (bytes != 0) device.span(workspace, bytes, "the workspace");
}

}  // namespace quantcheck::sim
