#pragma once

#include <cublas_v2.h>

#include <map>
#include <string>

#include "kernels/common/launch.cuh"

namespace kernels {

inline void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw std::runtime_error("cuBLAS: out of memory");
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS: ") + cublasGetStatusString(status));
}

// This thread's handle for the current device, bound to the caller's stream. Creating it allocates, so `plan` calls
// this first. It is never destroyed: at exit the CUDA runtime may already be gone.
inline cublasHandle_t blas(const qc::Call& call) {
  thread_local std::map<int, cublasHandle_t> handles;
  cublasHandle_t& handle = handles[current_device()];
  if (handle == nullptr) check(cublasCreate(&handle));
  check(cublasSetStream(handle, stream_of(call)));
  return handle;
}

// For `plan`. Otherwise a product with 16-bit outputs may add its slices of K in 16 bits. The setting stays with the
// handle, and means nothing to products with fp32 outputs.
inline void forbid_narrow_reductions(const qc::Call& call) {
  check(cublasSetMathMode(blas(call), CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
}

}  // namespace kernels
