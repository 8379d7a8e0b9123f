#pragma once

#include <cuda_runtime_api.h>

#include <exception>

namespace quantcheck::sim {

// Ends a runtime call with an error code, and no finding: a program may expect it.
struct ApiError : std::exception {
  explicit ApiError(cudaError_t error) : code(error) {}
  cudaError_t code;
};

inline void require_argument(bool holds, cudaError_t code = cudaErrorInvalidValue) {
  if (!holds) throw ApiError(code);
}

}  // namespace quantcheck::sim
