// moe.align, in vLLM's forms and in SGLang's.
#include "kernels/experts/route_sort.cuh"

namespace kernels {
namespace {

RouteSort route_sort_of(const qc::Call& call, Workspace& workspace) {
  RouteBuckets buckets{.ids = call.data<const int>("topk_ids"),
                       .routes = static_cast<int>(call.integer("routes")),
                       .experts = static_cast<int>(call.integer("experts")),
                       .absent_first = call.integer("absent_first") != 0};
  if (call.integer("has_expert_map") != 0) {
    buckets.expert_map = call.data<const int>("expert_map");
    buckets.maps_first = call.integer("ignore_invalid_experts") != 0;
  }
  const SortedRoutes sorted{static_cast<int>(call.integer("block_size")), view<int>(call, "sorted_token_ids"),
                            view<int>(call, "expert_ids"), call.data<int>("num_tokens_post_padded")};
  return {buckets, sorted, workspace};
}

qc::Plan plan_align(const qc::Call& call) {
  Workspace workspace(call);
  route_sort_of(call, workspace);
  return workspace.plan();
}

void run_align(const qc::Call& call) {
  Workspace workspace(call);
  route_sort_of(call, workspace).run(call);
}

const qc::Registration kAlign({.name = "moe.align.cuda",
                               .contract = "moe.align",
                               .accepts = "absent_first=0,1",
                               .plan = plan_align,
                               .run = run_align});

}  // namespace
}  // namespace kernels
