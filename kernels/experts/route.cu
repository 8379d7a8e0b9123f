// moe.route: each token's experts, and their weights from the softmax of the router's logits.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <climits>

#include "kernels/common/reduce.cuh"
#include "kernels/common/view.cuh"

namespace kernels {
namespace {

// The larger logit comes first, and among equals the lower expert. A NaN comes before all numbers, so that it reaches
// the weights.
struct ExpertRank {
  int order;  // Compares as the logits do.
  int expert;

  __device__ static ExpertRank of(float logit, int expert) {
    const int magnitude = __float_as_int(logit) & INT_MAX;
    return {logit < 0 ? -magnitude : magnitude, expert};
  }
  [[nodiscard]] __device__ bool precedes(const ExpertRank& other) const {
    return order > other.order || (order == other.order && expert < other.expert);
  }
};

// The expert that follows `last`. All lanes get the same.
template <class T>
__device__ ExpertRank next_expert(const T* logits, int experts, const ExpertRank& last) {
  ExpertRank best{INT_MIN, INT_MAX};
#pragma unroll 1
  for (auto expert = static_cast<int>(threadIdx.x); expert < experts; expert += kWarpSize) {
    const ExpertRank rank = ExpertRank::of(static_cast<float>(logits[expert]), expert);
    if (last.precedes(rank) && rank.precedes(best)) best = rank;
  }
  const int order = __reduce_max_sync(kAllLanes, best.order);
  return {order, __reduce_min_sync(kAllLanes, best.order == order ? best.expert : INT_MAX)};
}

// A warp takes a token. Its later passes find the logits in L1.
template <class T>
__global__ void route_tokens(View<const T> all_logits, bool renormalize, View<int> ids, View<float> weights) {
  const int64_t token = int64_t{blockIdx.x} * kBlockRows + threadIdx.y;
  if (token >= all_logits.rows) return;
  const T* logits = &all_logits(token, 0);
  const auto experts = static_cast<int>(all_logits.columns);
  const auto lane = static_cast<int>(threadIdx.x);
  ExpertRank rank{INT_MAX, -1};
  float largest = 0;
#pragma unroll 1
  for (int choice = 0; choice < ids.columns; ++choice) {
    rank = next_expert(logits, experts, rank);
    if (choice == 0) largest = static_cast<float>(logits[rank.expert]);
    if (choice % kWarpSize == lane) ids(token, choice) = rank.expert;
  }

  // A lane reads back only the ids that it wrote.
  const auto power_of = [&](int expert) { return expf(static_cast<float>(logits[expert]) - largest); };
  const int64_t summed = renormalize ? ids.columns : experts;
  float total = 0;
#pragma unroll 1
  for (int i = lane; i < summed; i += kWarpSize) total += power_of(renormalize ? ids(token, i) : i);
  total = warp_sum(total);
#pragma unroll 1
  for (int choice = lane; choice < ids.columns; choice += kWarpSize)
    weights(token, choice) = power_of(ids(token, choice)) / total;
}

template <class T>
void route_from(const qc::Call& call) {
  launch(call, route_tokens<T>, grid_of(ceil_div(call.integer("m"), kBlockRows)), standard_block(),
         view<const T>(call, "logits"), call.integer("renormalize") != 0, view<int>(call, "topk_ids"),
         view<float>(call, "topk_weights"));
}

void run_route(const qc::Call& call) {
  if (call.integer("m") == 0) return;
  if (call.text("dtype") == "f32") return route_from<float>(call);
  if (call.text("dtype") == "bf16") return route_from<nv_bfloat16>(call);
  route_from<half>(call);
}

const qc::Registration kRoute({.name = "moe.route.cuda", .contract = "moe.route", .run = run_route});

}  // namespace
}  // namespace kernels
