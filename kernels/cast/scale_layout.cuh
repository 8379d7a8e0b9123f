// Where the scale of a row and a column lies: row-major, or in tiles of 128 rows by 4 columns. A tile is 32 lines of 16
// bytes, and line l holds the columns of four rows:
//
//   | row l: 0 1 2 3 | row l + 32: 0 1 2 3 | row l + 64: 0 1 2 3 | row l + 96: 0 1 2 3 |
#pragma once

#include "kernels/common/launch.cuh"

namespace kernels::cast {

constexpr int kScaleTileRows = 128;
constexpr int kScaleTileColumns = 4;
constexpr int kScaleTileLines = 32;
constexpr int kRowsInLine = kScaleTileRows / kScaleTileLines;

struct ScaleLayout {
  int rows;
  int columns;
  bool is_swizzled;

  // With any padding.
  [[nodiscard]] __host__ __device__ int stored_rows() const {
    return is_swizzled ? (rows + kScaleTileRows - 1) / kScaleTileRows * kScaleTileRows : rows;
  }
  [[nodiscard]] __host__ __device__ int stored_columns() const {
    return is_swizzled ? (columns + kScaleTileColumns - 1) / kScaleTileColumns * kScaleTileColumns : columns;
  }

  [[nodiscard]] __device__ int64_t position(unsigned row, unsigned column) const {
    if (!is_swizzled) return int64_t{row} * columns + column;
    const int64_t tile =
        int64_t{row / kScaleTileRows} * (stored_columns() / kScaleTileColumns) + column / kScaleTileColumns;
    const unsigned word = row % kScaleTileLines * kRowsInLine + row % kScaleTileRows / kScaleTileLines;
    return (tile * kScaleTileRows + word) * kScaleTileColumns + column % kScaleTileColumns;
  }
};

inline bool has_swizzled_scales(const qc::Call& call) { return call.text("scale_layout") == "128x4"; }

}  // namespace kernels::cast
