// Launching on the caller's stream, and the two-dimensional thread layout that most kernels use.
#pragma once

#include <cuda_runtime.h>
#include <quantcheck/kernel.hpp>

#include <cstdint>
#include <stdexcept>

namespace kernels {

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xffffffffU;
// A block is one warp wide, so that a warp walks along a row, and this many warps tall.
constexpr int kBlockRows = 8;
constexpr int kBlockThreads = kWarpSize * kBlockRows;

__host__ __device__ constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

// For row and group numbers, which fit 32 bits. A 64-bit division is several times as slow.
__device__ inline int64_t small_quotient(int64_t value, int64_t divisor) {
  return static_cast<uint32_t>(value) / static_cast<uint32_t>(divisor);
}

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

inline cudaStream_t stream_of(const qc::Call& call) { return call.stream<cudaStream_t>(); }

inline int current_device() {
  int device = 0;
  check(cudaGetDevice(&device));
  return device;
}

inline int multiprocessor_count() {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, current_device()));
  return count;
}

inline dim3 grid_of(int64_t x, int64_t y = 1, int64_t z = 1) {
  return {static_cast<unsigned>(x), static_cast<unsigned>(y), static_cast<unsigned>(z)};
}

inline dim3 standard_block() { return {kWarpSize, kBlockRows}; }

// CUDA's limit on a grid's y and z.
constexpr unsigned kTallestGrid = 65535;
constexpr int64_t kMostCellRows = int64_t{kTallestGrid} * kBlockRows;

template <class... Parameters, class... Arguments>
void launch(const qc::Call& call, void (*kernel)(Parameters...), dim3 grid, dim3 block, Arguments... arguments) {
  if (grid.y > kTallestGrid || grid.z > kTallestGrid)
    throw std::length_error("the built-in kernels take at most 524280 rows and 65535 groups");
  kernel<<<grid, block, 0, stream_of(call)>>>(arguments...);
  check(cudaGetLastError());
}

// A rectangle of work with one thread for each cell. What a cell covers is up to the kernel.
struct Cells {
  int64_t rows;
  int64_t columns;

  [[nodiscard]] dim3 grid() const { return grid_of(ceil_div(columns, kWarpSize), ceil_div(rows, kBlockRows)); }

  __device__ static int64_t row() { return int64_t{blockIdx.y} * kBlockRows + threadIdx.y; }
  __device__ static int64_t column() { return int64_t{blockIdx.x} * kWarpSize + threadIdx.x; }
  [[nodiscard]] __device__ bool has_this_thread() const { return row() < rows && column() < columns; }
};

template <class... Parameters, class... Arguments>
void launch_cells(const qc::Call& call, void (*kernel)(Cells, Parameters...), Cells cells, Arguments... arguments) {
  launch(call, kernel, cells.grid(), standard_block(), cells, arguments...);
}

// For one-dimensional launches of kBlockThreads threads a block.
__device__ inline int64_t flat_thread() { return int64_t{blockIdx.x} * kBlockThreads + threadIdx.x; }

template <class... Parameters, class... Arguments>
void launch_flat(const qc::Call& call, void (*kernel)(Parameters...), int64_t threads, Arguments... arguments) {
  launch(call, kernel, grid_of(ceil_div(threads, kBlockThreads)), kBlockThreads, arguments...);
}

}  // namespace kernels
