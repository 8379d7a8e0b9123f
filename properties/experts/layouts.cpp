#include "properties/experts/layouts.hpp"

#include "properties/contracts/common.hpp"
#include "properties/experts/routing.hpp"

namespace quantcheck {
namespace {

constexpr Index kAbsentExperts = 2;  // Beside the rank's own, where there are absent blocks.
constexpr Index kLastRows = 5;

Index global_experts_of(const Scalars& choices) {
  return choices.integer("experts") + (choices.flag("absent_blocks") ? kAbsentExperts : 0);
}

// Any order within an expert is right, so no kernel may rely on the rising one.
void shuffle_within_experts(Random& random, AlignedRoutes& aligned, Index block_size, int padding) {
  Index first = 0;  // Of the current expert's routes.
  for (Index i = 0; i < aligned.used_length; ++i) {
    if (aligned.block_keys[i / block_size] != aligned.block_keys[first / block_size]) first = i;
    if (aligned.sorted[i] != padding) std::swap(aligned.sorted[i], aligned.sorted[first + random.below(i - first + 1)]);
  }
}

// Most of the garbage looks valid, so that a kernel that trusts it computes something.
void fill_tails(Random& random, AlignedRoutes& aligned, const Scalars& choices) {
  constexpr int kWild = 0x7b7b7b7b;
  const auto garbage = [&](Index limit) { return limit == 0 || random.one_in(4) ? kWild : random.below(limit); };
  for (int& route : std::span(aligned.sorted).subspan(aligned.used_length)) route = garbage(choices.integer("routes"));
  for (int& expert : std::span(aligned.block_keys).subspan(aligned.used_length / choices.integer("block_size")))
    expert = garbage(choices.integer("experts"));
}

TensorMap draw_routed(Data& data) {
  const Scalars& choices = data.choices();
  const Index top_k = choices.integer("top_k");
  const Index block_size = choices.integer("block_size");
  const Index global_experts = global_experts_of(choices);
  Indices routes = draw_routes(data, choices.integer("m"), top_k, global_experts);
  if (choices.flag("dropped")) drop_some_routes(data.random, routes, top_k);
  if (choices.contains(kOnlyLastRows))
    std::fill_n(routes.begin(), std::max<Index>(0, std::ssize(routes) - kLastRows), kNoExpert);

  AlignedRoutes aligned = align_routes(routes, block_size, choices.integer("sorted_length"));
  shuffle_within_experts(data.random, aligned, block_size, choices.small("routes"));
  if (choices.flag("absent_blocks")) {
    const Indices map = draw_expert_map(data.random, global_experts, choices.integer("experts"));
    for (int& expert : aligned.block_keys) expert = expert < 0 ? expert : map[expert];
  }
  if (choices.flag("garbage_tail")) fill_tails(data.random, aligned, choices);
  const bool is_exact = choices.text("probe") != "dense" && choices.text("probe") != "one_hot";
  return {{"sorted_token_ids", as_i32(aligned.sorted)},
          {"expert_ids", as_i32(aligned.block_keys)},
          {"num_tokens_post_padded", as_i32(std::vector{aligned.used_length})},
          {"topk_weights", as_f32(draw_router_weights(data.random, std::ssize(routes), is_exact))}};
}

TensorMap draw_contiguous(Data& data) {
  const Scalars& choices = data.choices();
  const Index block_size = choices.integer("block_size");
  const Index blocks = choices.integer("m") / block_size;
  const Index used = choices.flag("dropped") ? blocks - blocks / 3 : blocks;
  Indices of_block = draw_routes(data, used, 1, choices.integer("experts"));
  std::ranges::sort(of_block);
  Indices of_row(choices.integer("m"), kNoExpert);
  for (Index block = choices.contains(kOnlyLastRows) ? std::max<Index>(0, used - 1) : 0; block < used; ++block) {
    const bool is_full = (block + 1 < used && of_block[block + 1] == of_block[block]) || data.random.one_in(4);
    std::fill_n(of_row.begin() + block * block_size, is_full ? block_size : 1 + data.random.below(block_size),
                of_block[block]);
  }
  return {{"m_indices", as_i32(of_row)}};
}

// With routes for three quarters of the rows, some experts are full and most are not.
TensorMap draw_masked(Data& data) {
  const Scalars& choices = data.choices();
  const Index rows = choices.integer("m");
  const Index routes = choices.contains(kOnlyLastRows) ? kLastRows : rows - rows / 4;
  Indices counts(choices.integer("experts"));
  for (const int expert : draw_routes(data, routes, 1, std::ssize(counts)))
    counts[expert] = std::min(counts[expert] + 1, choices.small("capacity"));
  return {{"masked_m", as_i32(counts)}};
}

Indices read_routed(const Scalars& scalars, const TensorMap& inputs) {
  const Indices sorted = indices_in(inputs, "sorted_token_ids");
  const Indices of_block = indices_in(inputs, "expert_ids");
  const Index used = indices_in(inputs, "num_tokens_post_padded").at(0);
  const Index block_size = scalars.integer("block_size");
  require(block_size > 0 && used >= 0 && used % block_size == 0 && used <= std::ssize(sorted) &&
              used / block_size <= std::ssize(of_block),
          "num_tokens_post_padded is {}, and must be whole blocks within sorted_length", used);
  Indices of_row(scalars.integer("routes"), kDroppedRow);
  for (Index i = 0; i < used; ++i) {
    const int route = sorted[i];
    if (route == std::ssize(of_row)) continue;
    require(route >= 0 && route < std::ssize(of_row) && of_row[route] == kDroppedRow,
            "sorted_token_ids[{}] is {}, which is no route, or is there twice", i, route);
    of_row[route] = of_block[i / block_size];
    require(of_row[route] >= kAbsentRow, "expert_ids[{}] is {}", i / block_size, of_row[route]);
  }
  return of_row;
}

}  // namespace

std::vector<ScalarRole> layout_scalars() {
  return joined<ScalarRole>(
      {{"experts", "the first extent of each tensor of the layer"},
       {"layout", "routed (vLLM), or contiguous or masked (DeepGEMM)"},
       {"routed", "1 in that layout"},
       {"contiguous", "likewise"},
       {"masked", "likewise"},
       {"top_k", "route r reads row r / top_k of x; 1 unless routed"},
       {"routes", "the rows of y: m * top_k"},
       {"mul_topk_weights", "if 1, a route's row is multiplied by its weight, after the bias"},
       {"absent_blocks", "if 1, a used block may have the expert -1, and its rows become 0"},
       {"garbage_tail", "if 1, both lists hold garbage past the used length; otherwise `routes` and -1"},
       {"capacity", "the rows of each expert in the masked layout: m / experts"}},
      sorted_list_scalars());
}

std::vector<TensorRole> layout_tensors() {
  std::vector<TensorRole> tensors = joined(
      sorted_list_tensors(kInput), {{"topk_weights", kInput, kF32, {"routes"}, "the router's weight of each route"}});
  for (TensorRole& tensor : tensors) tensor.only_if = "routed";
  return joined(tensors,
                {{"m_indices",
                  kInput,
                  kI32,
                  {"m"},
                  "each row's expert, or -1 for padding; an expert starts at a multiple of block_size",
                  "contiguous"},
                 {"masked_m", kInput, kI32, {"experts"}, "how many of each expert's rows are valid", "masked"}});
}

std::vector<Axis> layout_axes() {
  return joined<Axis>({{"experts", {2, 1, 3, 8, 17}, Axis::kSize, {64}},
                       {"layout", {"routed", "contiguous", "masked"}},
                       top_k_axis(),
                       block_size_axis(),
                       {"mul_topk_weights", {0, 1}},
                       {"dropped", {0, 1}},
                       {"absent_blocks", {0, 1}},
                       {"garbage_tail", {0, 1}},
                       {"pad_sorted_ids", {0, 1}}},
                      routing_axes());
}

void derive_layout(Scalars& choices, const Acceptance& rules) {
  constexpr Index kLeastSegments = 3;
  for (const char* layout : {"routed", "contiguous", "masked"})
    choices[layout] = choices.text("layout") == layout ? 1 : 0;
  const Index experts = choices.integer("experts");
  const Index block_size = choices.integer("block_size");
  choices["capacity"] = 0;
  choices["sorted_length"] = 0;
  if (!choices.flag("routed")) {
    choices["top_k"] = 1;
    for (const char* of_routes : {"mul_topk_weights", "absent_blocks", "garbage_tail", "pad_sorted_ids"})
      choices[of_routes] = 0;
  }
  if (choices.flag("contiguous")) {
    // One block would have only one expert.
    if (choices.integer("m") > 1 && !choices.flag("keep_shape"))
      choices["m"] = std::max(choices.integer("m"), block_size * std::min(experts, kLeastSegments));
    rules.round_up(choices, "m", block_size);
  }
  if (choices.flag("masked")) {
    choices["capacity"] = ceil_div(choices.integer("m"), experts);
    choices["m"] = experts * rules.round_up(choices, "capacity", 1);
  }
  const Index routes = choices.integer("m") * choices.integer("top_k");
  choices["routes"] = routes;
  if (choices.flag("routed"))
    choices["sorted_length"] =
        sorted_length(routes, global_experts_of(choices), block_size, choices.flag("pad_sorted_ids"));
  choices["blocks"] = ceil_div(choices.integer("sorted_length"), block_size);
}

TensorMap draw_layout(Data& data) {
  if (data.choices().flag("routed")) return draw_routed(data);
  return data.choices().flag("contiguous") ? draw_contiguous(data) : draw_masked(data);
}

Indices read_layout(const Scalars& scalars, const TensorMap& inputs) {
  const Index rows = scalars.integer("routes");
  require(scalars.integer("top_k") > 0 && rows == scalars.integer("m") * scalars.integer("top_k"),
          "routes must be m * top_k");
  if (scalars.flag("routed")) return read_routed(scalars, inputs);
  require(scalars.integer("top_k") == 1, "only the routed layout has a top_k");
  if (scalars.flag("contiguous")) {
    Indices of_row = indices_in(inputs, "m_indices");
    for (int& expert : of_row) expert = expert < 0 ? kPaddingRow : expert;
    return of_row;
  }
  const Indices counts = indices_in(inputs, "masked_m");
  const Index capacity = scalars.integer("capacity");
  require(rows == capacity * std::ssize(counts), "m must be experts * capacity");
  Indices of_row(rows, kPaddingRow);
  for (int expert = 0; expert < std::ssize(counts); ++expert) {
    require(counts[expert] >= 0 && counts[expert] <= capacity, "masked_m[{}] is {}, and the capacity {}", expert,
            counts[expert], capacity);
    std::fill_n(of_row.begin() + expert * capacity, counts[expert], expert);
  }
  return of_row;
}

}  // namespace quantcheck
