// moe.route: each token's experts, and their weights from the softmax of the router's logits.
#include <numeric>
#include <vector>

#include "kernels/cpu/halves.hpp"

namespace kernels::cpu {
namespace {

template <class T>
void route_tokens_from(const qc::Call& call) {
  const int64_t experts = call.integer("experts");
  const int64_t top_k = call.integer("top_k");
  const int64_t summed = call.integer("renormalize") != 0 ? top_k : experts;
  const auto all_logits = rows_of<const T>(call, "logits");
  const auto ids = rows_of<int>(call, "topk_ids");
  const auto weights = rows_of<float>(call, "topk_weights");
  for_each_piece(call.integer("m"), rows_in_task(experts), [&](int64_t begin, int64_t end) {
    std::vector<float> logits(experts);
    std::vector<int> order(experts);
    // Among equal logits the lower expert comes first. A NaN comes before all numbers, so that it reaches the weights.
    const auto rank = [&](int expert) {
      return std::pair(std::isnan(logits[expert]) ? -INFINITY : -logits[expert], expert);
    };
    for (int64_t token = begin; token < end; ++token) {
      widen(all_logits[token], experts, logits.data());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::partial_sort(order, order.begin() + top_k, {}, rank);
      const auto power_of = [&](int expert) { return std::exp(logits[expert] - logits[order[0]]); };
      float total = 0;
      for (int64_t i = 0; i < summed; ++i) total += power_of(order[i]);
      for (int64_t choice = 0; choice < top_k; ++choice) {
        ids[token][choice] = order[choice];
        weights[token][choice] = power_of(order[choice]) / total;
      }
    }
  });
}

void route_tokens(const qc::Call& call) {
  if (call.text("dtype") == "f32") return route_tokens_from<float>(call);
  if (call.text("dtype") == "bf16") return route_tokens_from<BFloat>(call);
  route_tokens_from<Half>(call);
}

const qc::Registration kRoute(host_kernel("moe.route.cpu", "moe.route", route_tokens));

}  // namespace
}  // namespace kernels::cpu
