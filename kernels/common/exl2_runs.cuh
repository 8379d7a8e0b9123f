// An EXL2 layout as the host sees it: runs of groups that share a width and a size.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/common/launch.cuh"

namespace kernels {

struct Exl2Run {
  int bits;
  int64_t first_group;
  int64_t first_row;
  int64_t rows;  // Of all its groups; the last may be short.
  int64_t group_size;

  [[nodiscard]] __host__ __device__ int64_t groups() const { return ceil_div(rows, group_size); }
  [[nodiscard]] __host__ __device__ int64_t end_row() const { return first_row + rows; }
  [[nodiscard]] __host__ __device__ Exl2Run group(int64_t i) const {
    const int64_t left = rows - i * group_size;
    return {bits, first_group + i, first_row + i * group_size, left < group_size ? left : group_size, group_size};
  }
};

inline std::vector<Exl2Run> exl2_runs(const qc::Call& call) {
  const std::vector<int64_t> bits = call.list("bits");
  const std::vector<int64_t> sizes = call.list("group_sizes");
  const std::vector<int64_t> counts = call.list("group_counts");
  std::vector<Exl2Run> runs;
  int64_t group = 0;
  int64_t row = 0;
  for (size_t i = 0; i < bits.size(); ++i) {
    if (counts[i] == 0) continue;
    const int64_t rows = std::min(counts[i] * sizes[i], call.integer("k") - row);
    runs.push_back({static_cast<int>(bits[i]), group, row, rows, std::min(sizes[i], rows)});
    group += counts[i];
    row += rows;
  }
  return runs;
}

}  // namespace kernels
