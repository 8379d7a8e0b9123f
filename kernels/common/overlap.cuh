// Programmatic dependent launch: from sm_90 on, a launch may start while the one before it in the stream still runs.
// That hides the microseconds between two launches, which are much of a product with few rows.
//
// Such a kernel must not touch global memory before wait_for_earlier_launch(). It may prefetch to L2, which is right
// even if the earlier launch still writes those bytes. In code for older cards, the device functions do nothing.
#pragma once

#include <array>

#include "kernels/common/launch.cuh"

namespace kernels {

// Address and size must be multiples of 16.
__device__ inline void prefetch_to_l2([[maybe_unused]] const void* data, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(data), "r"(bytes));
#endif
}

// It then lets the next launch start, so that no more than one waits on the card.
__device__ inline void wait_for_earlier_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

struct LaunchShape {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
  dim3 cluster{0, 0, 0};  // Zeros for none.
};

// For a kernel that calls wait_for_earlier_launch().
template <class... Parameters, class... Arguments>
void launch_overlapping(const qc::Call& call, void (*kernel)(Parameters...), const LaunchShape& shape,
                        const Arguments&... arguments) {
  constexpr int kFirstArchitecture = 90;
  // A new card may run code that was compiled for an old one, and so has no wait.
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel));
  std::array<cudaLaunchAttribute, 2> attributes{};
  cudaLaunchConfig_t config{shape.grid,      shape.block,       static_cast<size_t>(shape.shared_bytes),
                            stream_of(call), attributes.data(), 0};
  if (compiled.ptxVersion >= kFirstArchitecture) {
    cudaLaunchAttribute& overlap = attributes[config.numAttrs++];
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster.x != 0) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {shape.cluster.x, shape.cluster.y, shape.cluster.z};
  }
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class... Parameters, class... Arguments>
void launch_cells_overlapping(const qc::Call& call, void (*kernel)(Cells, Parameters...), Cells cells,
                              const Arguments&... arguments) {
  launch_overlapping(call, kernel, {cells.grid(), standard_block()}, cells, arguments...);
}

}  // namespace kernels
