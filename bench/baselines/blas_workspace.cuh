#pragma once

#include <cstddef>

namespace kernels {

// What cuBLAS's manual recommends for Hopper, and PyTorch gives it.
constexpr size_t kBlasWorkspaceBytes = size_t{32} << 20;

}  // namespace kernels
