// EXL2's scale search for a run of groups, in three launches (docs/formats/exl2.md, section 3).
// Upstream adds its errors with float atomics; here every sum has a fixed order, so the chosen scales repeat.
#pragma once

#include <cuda_fp16.h>

#include "kernels/common/exl2_runs.cuh"
#include "kernels/common/reduce.cuh"
#include "kernels/common/workspace.cuh"
#include "kernels/quantize/column_range.cuh"

namespace kernels {

constexpr int kScoreRows = 32;  // A scoring block takes this many rows of 32 columns.

struct ScaleSearch {
  float error_norm;
  float min_factor;
  float max_factor;
  int search_steps;
  float scale_range;
  float scale_levels;

  View<float> column_peaks;  // [G, N]
  unsigned* group_peaks;     // [G]: bits of non-negative floats, which order as integers do.
  float* scores;             // [groups of one run, candidate scales, scoring blocks]

  View<uint8_t> scale_codes;
  float* scale_max;
  int* best_index;
  View<half> scales;
  Status status;

  [[nodiscard]] __device__ static float base_scale(float peak, int bits) {
    constexpr float kFloor = 1e-12F;
    return (peak + kFloor) / (static_cast<float>((1 << bits) - 1) / 2);
  }
  [[nodiscard]] __device__ float ceiling(const Exl2Run& group) const {
    return base_scale(__uint_as_float(group_peaks[group.first_group]), group.bits) * scale_range;
  }
  [[nodiscard]] __device__ float scale_code(const Exl2Run& group, int64_t column) const {
    const float base = base_scale(column_peaks(group.first_group, column), group.bits);
    return fminf(fmaxf(rintf(scale_levels * sqrtf(base / ceiling(group))), 1), scale_levels);
  }
  [[nodiscard]] __device__ float factor(int point) const {
    const float f = static_cast<float>(point) / static_cast<float>(search_steps);
    return min_factor * (1 - f) + max_factor * f;
  }
  [[nodiscard]] __device__ float* scores_of(int64_t group_in_run, int point, int64_t blocks) const {
    return scores + (group_in_run * (search_steps + 1) + point) * blocks;
  }
};

static __global__ void find_peaks(ScaleSearch search, WeightRows<float> rows, Exl2Run run) {
  const Exl2Run group = run.group(blockIdx.y);
  const ColumnRange range = column_range(rows, group.first_row, group.end_row());
  if (threadIdx.y != 0) return;
  Quad<float> peaks;
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    peaks[i] = fmaxf(fabsf(range.low[i]), fabsf(range.high[i]));
    largest = fmaxf(largest, peaks[i]);
  }
  search.column_peaks.store_quad(group.first_group, lane_first_column(), peaks);
  const unsigned warp_peak = __reduce_max_sync(kAllLanes, __float_as_uint(largest));
  if (threadIdx.x == 0) atomicMax(&search.group_peaks[group.first_group], warp_peak);
}

// A lane keeps 32 weights of one column in registers, so each candidate scale costs it one division. The warps share
// out the candidates. Weights outside the group read as 0, which has no error.
static __global__ void score_candidates(ScaleSearch search, WeightRows<float> rows, Exl2Run run) {
  const Exl2Run group = run.group(blockIdx.z);
  const int64_t column = Cells::column();
  const bool live = column < rows.weights.columns;
  float weights[kScoreRows];
#pragma unroll
  for (int r = 0; r < kScoreRows; ++r) {
    const int64_t row = group.first_row + int64_t{blockIdx.y} * kScoreRows + r;
    weights[r] = live && row < group.end_row() ? rows.weights(rows.stored_row(row), column) : 0;
  }
  const float fraction = live ? search.scale_code(group, column) / search.scale_levels : 1;
  const float trial = fraction * fraction * search.ceiling(group);
  const auto lowest = static_cast<float>(-(1 << (run.bits - 1)));

  for (auto point = static_cast<int>(threadIdx.y); point <= search.search_steps; point += kBlockRows) {
    const float scale = trial * search.factor(point);
    const float reciprocal = 1 / scale;
    float sum = 0;
#pragma unroll
    for (const float weight : weights) {
      const float level = fminf(fmaxf(rintf(weight * reciprocal), lowest), -lowest - 1);
      sum += __powf(fabsf(fmaf(scale, level, -weight)), search.error_norm);
    }
    sum = warp_sum(sum);
    if (threadIdx.x == 0)
      search.scores_of(blockIdx.z, point, int64_t{gridDim.x} * gridDim.y)[blockIdx.y * gridDim.x + blockIdx.x] = sum;
  }
}

struct Candidate {
  float error;
  int point;

  __device__ void consider(Candidate other) {
    if (other.error < error || (other.error == error && other.point < point)) *this = other;
  }
};

// One block for each group.
static __global__ void choose_scales(ScaleSearch search, Exl2Run run, int64_t scoring_blocks) {
  __shared__ Candidate best_of_warp[kBlockRows];
  Candidate best{INFINITY, 0};
  for (auto point = static_cast<int>(threadIdx.y); point <= search.search_steps; point += kBlockRows) {
    const float* scores = search.scores_of(blockIdx.x, point, scoring_blocks);
    float sum = 0;
    for (int64_t i = threadIdx.x; i < scoring_blocks; i += kWarpSize) sum += scores[i];
    best.consider({warp_sum(sum), point});
  }
  if (threadIdx.x == 0) best_of_warp[threadIdx.y] = best;
  __syncthreads();
  for (const Candidate& candidate : best_of_warp) best.consider(candidate);

  const Exl2Run group = run.group(blockIdx.x);
  const float maximum = search.ceiling(group) * search.factor(best.point);
  const half step =
      __float2half_rn(__half2float(__float2half_rn(maximum)) / (search.scale_levels * search.scale_levels));
  const unsigned thread = threadIdx.y * kWarpSize + threadIdx.x;
  if (thread == 0) {
    search.scale_max[group.first_group] = maximum;
    search.best_index[group.first_group] = best.point;
  }
  for (int64_t column = thread; column < search.scales.columns; column += kBlockThreads) {
    const float code = search.scale_code(group, column);
    const half scale = __float2half_rn(code * code * __half2float(step));
    search.scale_codes(group.first_group, column) = static_cast<uint8_t>(code);
    search.scales(group.first_group, column) = scale;
    if (!isfinite(__half2float(scale))) search.status.report(QC_DATA_OUT_OF_RANGE);
  }
}

inline dim3 scoring_grid(const Exl2Run& run, int64_t columns) {
  return grid_of(ceil_div(columns, kWarpSize), ceil_div(run.group_size, kScoreRows), run.groups());
}

// `whole_runs` says whether the groups of a run will be searched together, or one at a time.
inline ScaleSearch make_scale_search(const qc::Call& call, Workspace& workspace, bool whole_runs) {
  const int64_t groups = call.integer("groups");
  const int64_t columns = call.integer("n");
  const auto steps = static_cast<int>(call.integer("grid_steps"));
  int64_t blocks = 0;
  for (const Exl2Run& run : exl2_runs(call)) {
    const dim3 grid = scoring_grid(run, columns);
    blocks = std::max(blocks, int64_t{grid.x} * grid.y * (whole_runs ? grid.z : 1));
  }
  const auto real = [&](std::string_view name) { return static_cast<float>(call.real(name)); };
  return {.error_norm = real("error_norm"),
          .min_factor = real("min_factor"),
          .max_factor = real("max_factor"),
          .search_steps = steps,
          .scale_range = real("scale_range"),
          .scale_levels = static_cast<float>(1 << call.integer("scale_bits")),
          .column_peaks = workspace.take<float>(groups, columns),
          .group_peaks = workspace.take<unsigned>(1, groups).data,
          .scores = workspace.take<float>(steps + 1, blocks).data,
          .scale_codes = view<uint8_t>(call, "scale_codes"),
          .scale_max = call.data<float>("scale_max"),
          .best_index = call.data<int>("best_index"),
          .scales = view<half>(call, "scales"),
          .status = {call.data<int>("status")}};
}

inline void start_search(const qc::Call& call, const ScaleSearch& search) {
  clear_status(call);
  check(cudaMemsetAsync(search.group_peaks, 0, search.scales.rows * sizeof(unsigned), stream_of(call)));
}

inline void search_run(const qc::Call& call, const ScaleSearch& search, const WeightRows<float>& rows,
                       const Exl2Run& run) {
  const int64_t columns = rows.weights.columns;
  const dim3 scoring = scoring_grid(run, columns);
  launch(call, find_peaks, grid_of(ceil_div(columns, kBlockColumns), run.groups()), standard_block(), search, rows,
         run);
  launch(call, score_candidates, scoring, standard_block(), search, rows, run);
  launch(call, choose_scales, grid_of(run.groups()), standard_block(), search, run, int64_t{scoring.x} * scoring.y);
}

}  // namespace kernels
