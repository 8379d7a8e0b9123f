// moe.matmul and moe.layer for GPTQ and AWQ. They are one source, so that both contracts share their main loops.
#include "kernels/experts/integer_stacks.cuh"
#include "kernels/experts/integer_steps.cuh"
#include "kernels/experts/route_sort.cuh"

namespace kernels {
namespace {

template <class Experts>
void run_expert_product(const qc::Call& call) {
  const IntegerExperts<Experts> experts(call);
  ExpertRun run = experts.start();
  experts.finish(run);
}

// A cell is four channels of a token. The rows of dropped routes were never written.
//   results   [routes, k], already times their router weights
template <class T>
__global__ void add_routes(Cells cells, RouteBuckets buckets, int top_k, View<const uint16_t> results,
                           View<uint16_t> y) {
  if (!cells.has_this_thread()) return;
  const int first_route = static_cast<int>(Cells::row()) * top_k;
  const int64_t column = Cells::column() * kQuad;
  Quad<float> sums{};
#pragma unroll 1
  for (int route = first_route; route < first_route + top_k; ++route) {
    if (buckets.bucket_of(route) < 0) continue;
    const auto part = *reinterpret_cast<const Quad<T>*>(&results(route, column));
#pragma unroll
    for (int i = 0; i < kQuad; ++i) sums[i] += static_cast<float>(part[i]);
  }
  Quad<uint16_t> rounded;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) rounded[i] = Format<T>::bits(sums[i]);
  y.store(Cells::row(), column, rounded);
}

// The sort, two calls of moe.matmul, and the sum:
//
//   x [m, k] --w13, SwiGLU--> hidden [routes, n] --w2, router weight--> results [routes, k] --sum--> y [m, k]
template <class Experts>
class ExpertLayer {
 public:
  explicit ExpertLayer(const qc::Call& call)
      : call_(&call),
        prepared_(call.prepared<char>()),
        workspace_(call),
        buckets_(buckets_of(call)),
        sorted_(take_lists()),
        sort_(buckets_, sorted_, workspace_),
        results_(workspace_.take<uint16_t>(buckets_.routes, call.integer("k"))),
        up_(call),
        down_(call) {
    const qc_dtype dtype = call.text("dtype") == "bf16" ? QC_BF16 : QC_F16;
    const auto hidden = workspace_.take<uint16_t>(buckets_.routes, call.integer("n"));
    const bool weighs_input = call.integer("router_on_input") != 0;

    up_.set("x", call.tensor("x"));
    up_.set("y", dtype, hidden);
    up_.set("top_k", call.integer("top_k"));
    up_.set("swiglu", 1);
    up_.set("mul_topk_weights", weighs_input ? 1 : 0);
    const size_t up_bytes = complete(up_, "w13_");

    // The hidden values have a row for each route.
    down_.set("x", dtype, hidden);
    down_.set("y", dtype, results_);
    down_.set("top_k", 1);
    down_.set("swiglu", int64_t{0});
    down_.set("mul_topk_weights", weighs_input ? 0 : 1);
    const size_t down_bytes = complete(down_, "w2_");

    char* scratch = workspace_.take<char>(1, static_cast<int64_t>(std::max(up_bytes, down_bytes))).data;
    up_.use_workspace(scratch);
    down_.use_workspace(scratch);
  }

  [[nodiscard]] qc::Plan plan() const { return {prepared_.plan().workspace_bytes, workspace_.plan().workspace_bytes}; }

  void prepare() const {
    IntegerExperts<Experts>(up_.call()).prepare();
    IntegerExperts<Experts>(down_.call()).prepare();
  }

  void run() const {
    const qc::Call& call = *call_;
    if (buckets_.routes == 0) return;
    sort_.run(call);
    run_expert_product<Experts>(up_.call());
    run_expert_product<Experts>(down_.call());
    const auto y = view<uint16_t>(call, "y");
    with_activation_type(call, [&]<class T>(T) {
      launch_cells(call, add_routes<T>, {y.rows, y.columns / kQuad}, buckets_, static_cast<int>(call.integer("top_k")),
                   results_.read_only(), y);
    });
  }

 private:
  static RouteBuckets buckets_of(const qc::Call& call) {
    const int64_t routes = call.integer("m") * call.integer("top_k");
    if (routes > kMostCellRows) throw qc::Refusal("more than 524280 routes");
    const bool has_map = call.integer("has_expert_map") != 0;
    return {.ids = call.data<const int>("topk_ids"),
            .routes = static_cast<int>(routes),
            .experts = static_cast<int>(call.integer("global_experts")),
            .expert_map = has_map ? call.data<const int>("expert_map") : nullptr,
            .maps_first = has_map};
  }

  // The height of a block goes by the routes of an average expert.
  SortedRoutes take_lists() {
    const int64_t routes = buckets_.routes;
    const int block_size = block_rows_for(routes / buckets_.experts);
    // At worst, the last block of each expert in use has one route.
    const int64_t used_experts = std::min(routes, call_->integer("experts"));
    const int64_t blocks = used_experts + (routes - used_experts) / block_size;
    return {block_size, workspace_.take<int>(1, blocks * block_size), workspace_.take<int>(1, blocks),
            workspace_.take<int>(1, 1).data};
  }

  // Adds what both products have in common, and the weights whose names have that prefix. Returns the bytes of
  // workspace that the product needs.
  size_t complete(InnerCall& product, const std::string& prefix) {
    const qc::Call& call = *call_;
    Experts::pass_choices(call, product);
    for (const char* name : {"k", "n", "groups"}) product.set(name, call.integer(prefix + name));
    for (const char* name : {"qweight", "qzeros", "scales", "g_idx", "bias"}) {
      if (call.has_tensor(prefix + name)) product.set(name, call.tensor(prefix + name));
    }
    for (const char* name : {"dtype", "bias_dtype"}) product.set(name, call.text(name));
    product.set("experts", call.integer("experts"));
    product.set("m", product.call().tensor("x").shape[0]);
    product.set("layout", "routed");
    product.set("routes", buckets_.routes);
    product.set("block_size", sorted_.block_size);
    product.set("sorted_length", sorted_.routes.columns);
    product.set("sorted_token_ids", QC_I32, sorted_.routes);
    product.set("expert_ids", QC_I32, sorted_.block_experts);
    product.set("num_tokens_post_padded", QC_I32, View<int>{sorted_.used_length, 1, 1});
    product.set("topk_weights", call.tensor("topk_weights"));

    const qc::Plan sizes = IntegerExperts<Experts>(product.call()).plan();
    product.use_prepared(prepared_.take<char>(1, static_cast<int64_t>(sizes.prepared_bytes)).data);
    return sizes.workspace_bytes;
  }

  const qc::Call* call_;
  Workspace prepared_;
  Workspace workspace_;
  RouteBuckets buckets_;
  SortedRoutes sorted_;
  RouteSort sort_;
  View<uint16_t> results_;
  InnerCall up_;
  InnerCall down_;
};

template <class Experts>
qc::Kernel expert_product(const char* name) {
  return {.name = name,
          .contract = "moe.matmul",
          .arithmetic = "accumulator=f32 reduction=f32 zero_point=subtracted weights=exact router_weights=exact",
          .plan = [](const qc::Call& call) { return IntegerExperts<Experts>(call).plan(); },
          .prepare = [](const qc::Call& call) { IntegerExperts<Experts>(call).prepare(); },
          .run = run_expert_product<Experts>,
          .format = Experts::kFormat};
}

template <class Experts>
qc::Kernel expert_layer(const char* name) {
  return {.name = name,
          .contract = "moe.layer",
          .accepts = "router_on_input=0,1",
          .arithmetic =
              "accumulator=f32 reduction=f32 zero_point=subtracted weights=exact swiglu=before_rounding "
              "router_weights=exact routes=rounded",
          .plan = [](const qc::Call& call) { return ExpertLayer<Experts>(call).plan(); },
          .prepare = [](const qc::Call& call) { ExpertLayer<Experts>(call).prepare(); },
          .run = [](const qc::Call& call) { ExpertLayer<Experts>(call).run(); },
          .format = Experts::kFormat};
}

const qc::Registration kGptqExperts(expert_product<GptqExperts>("moe.matmul.gptq"));
const qc::Registration kAwqExperts(expert_product<AwqExperts>("moe.matmul.awq"));
const qc::Registration kGptqLayer(expert_layer<GptqExperts>("moe.layer.gptq"));
const qc::Registration kAwqLayer(expert_layer<AwqExperts>("moe.layer.awq"));

}  // namespace
}  // namespace kernels
