// Copying to shared memory what a thread block would otherwise fetch many times, or in parts of sectors.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"

namespace kernels {

constexpr int kLargestBlockThreads = 1024;

inline dim3 largest_block() { return {kWarpSize, kLargestBlockThreads / kWarpSize}; }

// For blocks that are one warp wide.
__device__ inline int thread_in_block() { return static_cast<int>(threadIdx.y * kWarpSize + threadIdx.x); }
__device__ inline int threads_in_block() { return static_cast<int>(blockDim.y * kWarpSize); }

// The part of a matrix from a given corner on. It keeps `columns`, which is also the distance between rows.
template <class T>
__device__ View<T> from_corner(View<T> matrix, int64_t row, int64_t column) {
  return {&matrix(row, column), matrix.rows - row, matrix.columns};
}

// The block copies the first `to.rows` rows by `columns` columns, a Unit at a time. The caller then synchronises.
template <class Unit, class T>
__device__ void stage_rectangle(View<const T> from, int columns, View<T> to) {
  constexpr int kColumnBytes = sizeof(T);
  constexpr int kUnitColumns = sizeof(Unit) / kColumnBytes;
  const int row_units = columns / kUnitColumns;
  for (int i = thread_in_block(); i < to.rows * row_units; i += threads_in_block()) {
    const int row = i / row_units;
    const int column = i % row_units * kUnitColumns;
    *reinterpret_cast<Unit*>(&to(row, column)) = *reinterpret_cast<const Unit*>(&from(row, column));
  }
}

inline int most_shared_bytes() {
  int bytes = 0;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, current_device()));
  return bytes;
}

// For kernels whose shared memory is all dynamic.
template <class... Parameters, class... Arguments>
void launch_staged(const qc::Call& call, void (*kernel)(Parameters...), dim3 grid, dim3 block, int64_t shared_bytes,
                   Arguments... arguments) {
  // Always the same limit, so that threads of the host cannot lower it under each other.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared_bytes()));
  kernel<<<grid, block, shared_bytes, stream_of(call)>>>(arguments...);
  check(cudaGetLastError());
}

}  // namespace kernels
