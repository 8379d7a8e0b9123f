// A correct 4-bit GPTQ product in the style of most public ones, for the faults that the built-in kernels leave no
// place for. It splits K over blocks, and adds the slices up in each of the three usual ways.
#include <cuda_bf16.h>

#include <algorithm>

#include "kernels/common/launch.cuh"

namespace kernels {
namespace {

constexpr int kStep = 64;     // Channels in shared memory at a time.
constexpr int kColumns = 64;  // Of a block; a thread has one.
constexpr int kTileRows = 4;
constexpr int kBlockTiles = 2;
constexpr int kMostSlices = 8;

enum Reduction : uint8_t { kPartials, kAtomics, kLocks };

template <class T>
struct SplitProduct {
  const T* x;
  const uint32_t* qweight;
  const uint32_t* qzeros;
  const half* scales;
  const int* g_idx;  // Null without activation order.
  const float* bias;
  T* y;
  float* sums;  // [m, n], or one such for each slice.
  int* turns;   // For each block of y, the slice that may add to it.
  int m, k, n, group_size, steps;

  [[nodiscard]] __device__ float weight(int step, int i, int column) const {
    const int channel = step * kStep + i;
    const int group = g_idx != nullptr ? g_idx[channel] : (step * kStep + i) / group_size;
    const int code = static_cast<int>(qweight[channel / 8 * n + column] >> channel % 8 * 4 & 15);
    const int zero = static_cast<int>(qzeros[(group * n + column) / 8] >> column % 8 * 4 & 15);
    return __half2float(scales[group * n + column]) * static_cast<float>(code - zero);
  }
};

template <class T>
__device__ void add_step(const SplitProduct<T>& p, const int* rows, int step, int column, float (&sums)[kTileRows]) {
  __shared__ float activations[kStep][kTileRows];
  __shared__ float weights[kStep][kColumns];
  const auto thread = static_cast<int>(threadIdx.x);
  const int channels = min(kStep, p.k - step * kStep);
  for (int r = 0; r < kTileRows; ++r)
    activations[thread][r] =
        thread < channels ? static_cast<float>(p.x[int64_t{rows[r]} * p.k + step * kStep + thread]) : 0;
#pragma unroll 1
  for (int i = 0; i < kStep; ++i) weights[i][thread] = i < channels ? p.weight(step, i, column) : 0;
  __syncthreads();
#pragma unroll 1
  for (int i = 0; i < kStep; ++i) {
    for (int r = 0; r < kTileRows; ++r) sums[r] = fmaf(activations[i][r], weights[i][thread], sums[r]);
  }
  __syncthreads();
}

template <class T>
__global__ void multiply_slice(SplitProduct<T> p, Reduction reduction) {
  __shared__ int rows[kTileRows];
  const auto slice = static_cast<int>(blockIdx.z);
  const auto slices = static_cast<int>(gridDim.z);
  const auto column = static_cast<int>(blockIdx.x * kColumns + threadIdx.x);
  const auto first_row = static_cast<int>(blockIdx.y) * kBlockTiles * kTileRows;
  int* turn = p.turns + blockIdx.y * gridDim.x + blockIdx.x;
  while (reduction == kLocks && threadIdx.x == 0 && atomicAdd(turn, 0) != slice) {
  }
  if (reduction == kLocks && threadIdx.x == 0)
    __threadfence();  // The sums of the slice before may not come from the L1 cache.
  for (int top = first_row; top < min(p.m, first_row + kBlockTiles * kTileRows); top += kTileRows) {
    if (threadIdx.x < kTileRows) rows[threadIdx.x] = min(top + static_cast<int>(threadIdx.x), p.m - 1);
    __syncthreads();  // The table of rows is filled.
    float sums[kTileRows] = {};
    for (int step = slice * p.steps / slices; step < (slice + 1) * p.steps / slices; ++step)
      add_step(p, rows, step, min(column, p.n - 1), sums);
    for (int r = 0; r < kTileRows && top + r < p.m && column < p.n; ++r) {
      float* sum = p.sums + int64_t{rows[r]} * p.n + column;
      if (reduction == kPartials) sum[int64_t{slice} * p.m * p.n] = sums[r];
      if (reduction == kAtomics) atomicAdd(sum, sums[r]);
      if (reduction == kLocks) *sum = slice == 0 ? sums[r] : *sum + sums[r];
    }
    __syncthreads();  // Nobody still reads the table.
  }
  if (reduction != kLocks || threadIdx.x != 0) return;
  __threadfence();
  atomicExch(turn, slice + 1);
}

template <class T>
__global__ void finish_slices(SplitProduct<T> p, int slices) {
  const int64_t outputs = int64_t{p.m} * p.n;
  if (flat_thread() >= outputs) return;
  float sum = p.bias == nullptr ? 0 : p.bias[flat_thread() % p.n];
  for (int slice = 0; slice < slices; ++slice) sum += p.sums[slice * outputs + flat_thread()];
  p.y[flat_thread()] = static_cast<T>(sum);
}

struct SplitPlan {
  SplitPlan(const qc::Call& call, Reduction reduction)
      : steps(static_cast<int>(ceil_div(call.integer("k"), kStep))),
        grid(grid_of(ceil_div(call.integer("n"), kColumns), ceil_div(call.integer("m"), kBlockTiles * kTileRows),
                     std::clamp(steps, 1, kMostSlices))),
        copies(reduction == kPartials ? static_cast<int>(grid.z) : 1),
        sums(copies * call.integer("m") * call.integer("n")),
        turns(int64_t{grid.x} * grid.y) {}

  int steps;
  dim3 grid;
  int copies;
  int64_t sums;
  int64_t turns;
};

template <class T>
void run_split(const qc::Call& call, Reduction reduction) {
  const auto scalar = [&](const char* name) { return static_cast<int>(call.integer(name)); };
  const SplitPlan plan(call, reduction);
  const int group_size = scalar(scalar("group_size") < 0 ? "k" : "group_size");
  if (scalar("act_order") == 0 && scalar("groups") != ceil_div(scalar("k"), group_size))
    throw std::runtime_error("the scales do not fit K");
  if (plan.sums == 0) return;
  auto* sums = call.workspace<float>();
  const SplitProduct<T> p{call.data<T>("x"),
                          call.data<uint32_t>("qweight"),
                          call.data<uint32_t>("qzeros"),
                          call.data<half>("scales"),
                          scalar("act_order") != 0 ? call.data<int>("g_idx") : nullptr,
                          call.has_tensor("bias") ? call.data<float>("bias") : nullptr,
                          call.data<T>("y"),
                          sums,
                          reinterpret_cast<int*>(sums + plan.sums),
                          scalar("m"),
                          scalar("k"),
                          scalar("n"),
                          group_size,
                          plan.steps};
  if (reduction == kAtomics) check(cudaMemsetAsync(p.sums, 0, plan.sums * sizeof(float), stream_of(call)));
  if (reduction == kLocks) check(cudaMemsetAsync(p.turns, 0, plan.turns * sizeof(int), stream_of(call)));
  launch(call, multiply_slice<T>, plan.grid, kColumns, p, reduction);
  launch_flat(call, finish_slices<T>, int64_t{p.m} * p.n, p, plan.copies);
}

template <Reduction kReduction>
qc::Kernel split_kernel(const char* name) {
  return {.name = name,
          .contract = "gptq.matmul",
          .accepts = "bits=4 zero_reader=v2 k<=512 strided=0 swiglu=0 bias_dtype=none,f32",
          .arithmetic = "weights=exact",
          .deterministic = kReduction != kAtomics,
          .plan =
              [](const qc::Call& call) {
                const SplitPlan plan(call, kReduction);
                return qc::Plan{.workspace_bytes = (plan.sums + plan.turns) * sizeof(float)};
              },
          .run =
              [](const qc::Call& call) {
                (call.text("dtype") == "f16" ? run_split<half> : run_split<nv_bfloat16>)(call, kReduction);
              }};
}

const qc::Registration kWithPartials(split_kernel<kPartials>("gptq.matmul.partials"));
const qc::Registration kWithAtomics(split_kernel<kAtomics>("gptq.matmul.atomics"));
const qc::Registration kWithLocks(split_kernel<kLocks>("gptq.matmul.locks"));

}  // namespace
}  // namespace kernels
