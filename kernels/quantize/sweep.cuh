// GPTQ's error feedback: one launch sweeps a block of rows, and one cuBLAS call corrects all rows after it.
//
// Columns are independent, so a thread owns one and never waits for another. It keeps 32 rows in registers, first
// applies the errors of the block's earlier rows to them, and then rounds them one by one.
#pragma once

#include "kernels/common/blas.cuh"
#include "kernels/quantize/column_range.cuh"

namespace kernels {

constexpr int kSweepRows = kWarpSize;

struct Sweep {
  View<float> weights;  // Sorted; the rows after the current block are corrected in place.
  View<float> errors;   // One row for each row of a block.
  View<const float> factor;
};

static __global__ void copy_sorted_rows(Cells cells, WeightRows<float> source, View<float> sorted) {
  if (!cells.has_this_thread()) return;
  sorted.store_quad(Cells::row(), lane_first_column(), source.load(Cells::row(), lane_first_column()));
}

inline void start_sweep(const qc::Call& call, const Sweep& sweep, const WeightRows<float>& source) {
  launch_cells(call, copy_sorted_rows, {sweep.weights.rows, ceil_div(sweep.weights.columns, kQuad)}, source,
               sweep.weights);
}

struct alignas(sizeof(float4)) FactorTile {
  float entries[kSweepRows][kSweepRows];

  // Entries at or past `end` in either direction read as 0.
  __device__ void load(View<const float> factor, int64_t first_row, int64_t first_column, int64_t end) {
    const int64_t column = first_column + threadIdx.x;
    __syncwarp();
#pragma unroll 8
    for (int r = 0; r < kSweepRows; ++r)
      entries[r][threadIdx.x] = first_row + r < end && column < end ? factor(first_row + r, column) : 0;
    __syncwarp();
  }
};

// round(row, column, value) stores a code and returns what it decodes to. A block is a single warp.
template <class Round>
__global__ void __launch_bounds__(kWarpSize) sweep_rows(Sweep sweep, int64_t begin, int64_t end, Round round) {
  __shared__ FactorTile tile;
  const int64_t column = Cells::column();
  const bool live = column < sweep.weights.columns;  // The other lanes only help to load tiles.

  for (int64_t first = begin; first < end; first += kSweepRows) {
    float values[kSweepRows];
#pragma unroll
    for (int r = 0; r < kSweepRows; ++r) values[r] = live && first + r < end ? sweep.weights(first + r, column) : 0;

    for (int64_t done = begin; done < first; done += kSweepRows) {
      tile.load(sweep.factor, done, first, end);
#pragma unroll 4
      for (int r = 0; r < kSweepRows; ++r) {
        const float error = live ? sweep.errors(done - begin + r, column) : 0;
#pragma unroll
        for (int j = 0; j < kSweepRows; ++j) values[j] = fmaf(-tile.entries[r][j], error, values[j]);
      }
    }

    tile.load(sweep.factor, first, first, end);
#pragma unroll
    for (int r = 0; r < kSweepRows; ++r) {
      if (!live || first + r >= end) continue;
      const float error = (values[r] - round(first + r, column, values[r])) / tile.entries[r][r];
      sweep.errors(first - begin + r, column) = error;
#pragma unroll
      for (int j = r + 1; j < kSweepRows; ++j) values[j] = fmaf(-tile.entries[r][j], error, values[j]);
    }
  }
}

inline void correct_later_rows(const qc::Call& call, const Sweep& sweep, int64_t begin, int64_t end) {
  const auto rows = static_cast<int>(sweep.weights.rows);
  const auto columns = static_cast<int>(sweep.weights.columns);
  if (end == rows) return;
  // W[end:] -= U[begin:end, end:]^T E, which column-major cuBLAS sees transposed.
  const float minus_one = -1;
  const float one = 1;
  check(cublasSgemm(blas(call), CUBLAS_OP_N, CUBLAS_OP_T, columns, rows - static_cast<int>(end),
                    static_cast<int>(end - begin), &minus_one, sweep.errors.data, columns, &sweep.factor(begin, end),
                    rows, &one, &sweep.weights(end, 0), columns));
}

template <class Round>
void sweep_block(const qc::Call& call, const Sweep& sweep, int64_t begin, int64_t end, Round round) {
  launch(call, sweep_rows<Round>, grid_of(ceil_div(sweep.weights.columns, kWarpSize)), kWarpSize, sweep, begin, end,
         round);
  correct_later_rows(call, sweep, begin, end);
}

}  // namespace kernels
