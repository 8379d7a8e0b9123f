// Causal attention with a running softmax, so that no matrix of scores exists. It uses no tensor cores.
#include <cuda_fp16.h>

#include "kernels/common/reduce.cuh"
#include "kernels/common/view.cuh"

namespace kernels {
namespace {

constexpr int kLargestHead = 256;
constexpr int kAttentionWarps = 4;

struct AttentionShape {
  int head_size;
  int sharing;  // Heads of the queries for each of the keys.
  int window;
  float scale;
};

__device__ float warp_max(float value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

__device__ float dot_with_key(const float* query, const half* key, int size) {
  float sum = 0;
  for (int i = 0; i < size; i += 2) {
    const float2 pair = __half22float2(*reinterpret_cast<const half2*>(key + i));
    sum = fmaf(query[i + 1], pair.y, fmaf(query[i], pair.x, sum));
  }
  return sum;
}

// A warp takes one head of one query through 32 tokens at a time. First each lane scores a token; then each adds up
// kChannels channels of the values.
template <int kChannels>
__global__ void attend(View<const half> queries, View<const half> keys, View<const half> values, AttentionShape shape,
                       View<half> y) {
  __shared__ float all_queries[kAttentionWarps][kChannels * kWarpSize];
  const int64_t row = int64_t{blockIdx.x} * kAttentionWarps + threadIdx.y;
  if (row >= queries.rows) return;
  const auto lane = static_cast<int>(threadIdx.x);
  const int own_column = static_cast<int>(blockIdx.y) * shape.head_size;
  const int shared_column = static_cast<int>(blockIdx.y) / shape.sharing * shape.head_size;
  float* query = all_queries[threadIdx.y];
  for (int i = lane; i < shape.head_size; i += kWarpSize) query[i] = __half2float(queries(row, own_column + i));
  __syncwarp();

  const auto end = static_cast<int>(keys.rows - queries.rows + row + 1);
  float peak = -INFINITY;
  float total = 0;
  float sums[kChannels] = {};
  for (int first = shape.window == 0 ? 0 : max(0, end - shape.window); first < end; first += kWarpSize) {
    const int count = min(kWarpSize, end - first);
    const float score = lane < count
                            ? shape.scale * dot_with_key(query, &keys(first + lane, shared_column), shape.head_size)
                            : -INFINITY;
    const float new_peak = fmaxf(peak, warp_max(score));
    const float fading = expf(peak - new_peak);
    const float power = expf(score - new_peak);
    peak = new_peak;
    total = fmaf(total, fading, warp_sum(power));
#pragma unroll
    for (float& sum : sums) sum *= fading;
    for (int token = 0; token < count; ++token) {
      const float share = __shfl_sync(kAllLanes, power, token);
      const half* value = &values(first + token, shared_column);
#pragma unroll
      for (int i = 0; i < kChannels; ++i)
        sums[i] = fmaf(share, __half2float(value[min(i * kWarpSize + lane, shape.head_size - 1)]), sums[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < kChannels; ++i) {
    if (i * kWarpSize + lane < shape.head_size)
      y(row, own_column + i * kWarpSize + lane) = __float2half_rn(sums[i] / total);
  }
}

void run_attention(const qc::Call& call) {
  const AttentionShape shape{static_cast<int>(call.integer("head_size")),
                             static_cast<int>(call.integer("k") / call.integer("kv_k")),
                             static_cast<int>(std::min(call.integer("window"), call.integer("length"))),
                             static_cast<float>(call.real("scale"))};
  auto* kernel = shape.head_size <= 2 * kWarpSize ? attend<2> : attend<4>;
  if (shape.head_size > 4 * kWarpSize) kernel = attend<kLargestHead / kWarpSize>;
  launch(call, kernel, grid_of(ceil_div(call.integer("m"), kAttentionWarps), call.integer("k") / shape.head_size),
         dim3(kWarpSize, kAttentionWarps), view<const half>(call, "queries"), view<const half>(call, "keys"),
         view<const half>(call, "values"), shape, view<half>(call, "y"));
}

const qc::Registration kAttention({.name = "model.attention.cuda",
                                   .contract = "model.attention",
                                   .accepts = "head_size%2 head_size<=256",
                                   .run = run_attention});

}  // namespace
}  // namespace kernels
