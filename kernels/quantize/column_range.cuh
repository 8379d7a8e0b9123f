// Reading rows of weights, and finding each column's extremes within a group.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/status.cuh"
#include "kernels/common/view.cuh"

namespace kernels {

// A standard block covers this many columns, four to a lane.
constexpr int kBlockColumns = kWarpSize * kQuad;

__device__ inline int64_t lane_first_column() { return Cells::column() * kQuad; }

template <class T>
struct WeightRows {
  View<const T> weights;
  const int* perm = nullptr;        // If given, row k is the stored row perm[k].
  const float* diagonal = nullptr;  // If given, a stored row whose entry is 0 is dead and reads as zeros.
  Status status{};                  // Told of values that are not finite.

  [[nodiscard]] __device__ int64_t stored_row(int64_t row) const { return perm == nullptr ? row : perm[row]; }

  // Clears `finite` for a value that is not.
  [[nodiscard]] __device__ Quad<float> load(int64_t row, int64_t column, bool& finite) const {
    const int64_t stored = stored_row(row);
    const Quad<T> raw = weights.load_quad(stored, column);
    const bool dead = diagonal != nullptr && diagonal[stored] == 0;
    Quad<float> values;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      finite &= isfinite(static_cast<float>(raw[i]));
      values[i] = dead ? 0.0F : static_cast<float>(raw[i]);
    }
    return values;
  }

  [[nodiscard]] __device__ Quad<float> load(int64_t row, int64_t column) const {
    bool finite = true;
    const Quad<float> values = load(row, column, finite);
    if (!finite) status.report(QC_DATA_NOT_FINITE);
    return values;
  }
};

struct ColumnRange {
  Quad<float> low;
  Quad<float> high;

  __device__ void include(const Quad<float>& lows, const Quad<float>& highs) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      low[i] = fminf(low[i], lows[i]);
      high[i] = fmaxf(high[i], highs[i]);
    }
  }
};

// The warps of a standard block share out rows [begin, end). All its threads must call this, once.
template <class T>
__device__ ColumnRange column_range(const WeightRows<T>& rows, int64_t begin, int64_t end) {
  __shared__ Quad<float> lows[kBlockRows][kWarpSize];
  __shared__ Quad<float> highs[kBlockRows][kWarpSize];
  ColumnRange range{{INFINITY, INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY, -INFINITY}};
  bool finite = true;
#pragma unroll 1
  for (int64_t row = begin + threadIdx.y; row < end; row += kBlockRows) {
    const Quad<float> values = rows.load(row, lane_first_column(), finite);
    range.include(values, values);
  }
  if (!finite) rows.status.report(QC_DATA_NOT_FINITE);
  lows[threadIdx.y][threadIdx.x] = range.low;
  highs[threadIdx.y][threadIdx.x] = range.high;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < kBlockRows; ++warp) range.include(lows[warp][threadIdx.x], highs[warp][threadIdx.x]);
  return range;
}

}  // namespace kernels
