#pragma once

#include <cuda_runtime_api.h>

#include "reference/errors.hpp"

namespace quantcheck::recorder {

inline void must(cudaError_t error) { require(error == cudaSuccess, "CUDA: {}", cudaGetErrorString(error)); }

}  // namespace quantcheck::recorder
