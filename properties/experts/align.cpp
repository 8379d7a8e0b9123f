// moe.align: sorts routes into padded blocks, each of one expert.
#include "properties/contracts/common.hpp"
#include "properties/experts/contracts.hpp"
#include "properties/experts/routing.hpp"
#include "properties/judges/exact.hpp"

namespace quantcheck {
namespace {

constexpr Index kAnyInvalidIds = 2;  // A value of invalid_ids.

// SGLang has a bucket for the absent routes, and stores four entries at a time.
Index length_with_absent_first(Index routes, Index experts, Index block_size) {
  constexpr Index kVector = 4;
  return round_up(routes <= experts ? routes * block_size : routes + (experts + 1) * (block_size - 1), kVector);
}

bool derive_align(Scalars& choices, const Acceptance& rules) {
  Scalars fewer{{"top_k", std::min(choices.integer("top_k"), choices.integer("experts"))}};
  if (!rules.broken_rule(fewer)) choices["top_k"] = fewer.at("top_k");
  const Index routes = choices.integer("m") * choices.integer("top_k");
  const Index experts = choices.integer("experts");
  const Index block_size = choices.integer("block_size");
  const bool has_absent_first = choices.flag("absent_first");
  if (has_absent_first) choices["has_expert_map"] = choices["pad_sorted_ids"] = 0;
  // Without a map the flag means nothing. A kernel that always maps first gets such cases too.
  if (!choices.flag("has_expert_map") && !rules.broken_rule({{"ignore_invalid_experts", 0}}))
    choices["ignore_invalid_experts"] = 0;
  choices["routes"] = routes;
  choices["sorted_length"] = has_absent_first
                                 ? length_with_absent_first(routes, experts, block_size)
                                 : sorted_length(routes, experts, block_size, choices.flag("pad_sorted_ids"));
  choices["blocks"] = ceil_div(choices.integer("sorted_length"), block_size);
  return choices.integer("top_k") <= experts && (!has_absent_first || choices.integer("invalid_ids") != kAnyInvalidIds);
}

TensorMap generate_align(Data& data) {
  const Scalars& choices = data.choices();
  const int experts = choices.small("experts");
  const Index top_k = choices.integer("top_k");
  Indices ids = draw_routes(data, choices.integer("m"), top_k, experts);
  if (choices.flag("invalid_ids")) drop_some_routes(data.random, ids, top_k);
  const std::array invalid{kNoExpert, -2, experts, experts + 1, INT32_MAX, INT32_MIN};
  for (int& id : ids) {
    if (id < 0 && choices.integer("invalid_ids") == kAnyInvalidIds)
      id = invalid.at(data.random.below(std::ssize(invalid)));
  }
  TensorMap inputs{{"topk_ids", as_i32(ids).reshaped({choices.integer("m"), top_k})}};
  if (choices.flag("has_expert_map"))
    inputs["expert_map"] = as_i32(draw_expert_map(data.random, experts, ceil_div(experts, 2 + data.random.below(3))));
  return inputs;
}

// The keys are what the routes are sorted by: global ids, local numbers, or ids plus 1.
AlignedRoutes sort_by_keys(const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  Indices keys = problem.indices("topk_ids");
  require(std::ssize(keys) == scalars.integer("routes"), "routes must be m * top_k");
  const bool maps_first = scalars.flag("has_expert_map") && scalars.flag("ignore_invalid_experts");
  const Indices map = maps_first ? problem.indices("expert_map") : Indices();
  const int experts = scalars.small("experts");
  const int shift = scalars.flag("absent_first") ? 1 : 0;
  for (int& key : keys) {
    if (key < -shift || key >= experts) {
      key = kNoExpert;
    } else {
      key = maps_first ? map.at(key) : key + shift;
    }
  }
  return align_routes(keys, scalars.integer("block_size"), scalars.integer("sorted_length"));
}

Marks mark_tails(const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  const Index used = sort_by_keys(problem).used_length;
  const auto free_from = [](Index first, Index size) {
    std::vector marks(first, Mark::kJudged);
    marks.resize(size, Mark::kFree);
    return marks;
  };
  Marks marks{{"expert_ids", free_from(used / scalars.integer("block_size"), scalars.integer("blocks"))}};
  if (scalars.flag("absent_first")) marks["sorted_token_ids"] = free_from(used, scalars.integer("sorted_length"));
  return marks;
}

TensorMap align_reference(const Problem& problem) {
  const Scalars& scalars = problem.scalars;
  AlignedRoutes aligned = sort_by_keys(problem);
  const bool maps_last = scalars.flag("has_expert_map") && !scalars.flag("ignore_invalid_experts");
  const Indices map = maps_last ? problem.indices("expert_map") : Indices();
  for (int& key : std::span(aligned.block_keys).first(aligned.used_length / scalars.integer("block_size")))
    key = maps_last ? map.at(key) : key - (scalars.flag("absent_first") ? 1 : 0);
  return {{"sorted_token_ids", as_i32(aligned.sorted)},
          {"expert_ids", as_i32(aligned.block_keys)},
          {"num_tokens_post_padded", as_i32(std::vector{aligned.used_length})}};
}

// Calls visit(first position, right routes) for each expert that has any.
template <class Visit>
void for_each_expert(const Problem& problem, Visit visit) {
  const AlignedRoutes right = sort_by_keys(problem);
  const Index block_size = problem.scalars.integer("block_size");
  const Index padding = problem.scalars.integer("routes");
  for (Index first = 0; first < right.used_length;) {
    Index end = first;
    while (end < right.used_length && right.sorted[end] != padding &&
           right.block_keys[end / block_size] == right.block_keys[first / block_size])
      ++end;
    visit(first, std::span(right.sorted).subspan(first, end - first));
    first = round_up(end, block_size);
  }
}

// An expert's routes that are wrong stay as they are, for the message and for diagnosis.
void sort_within_experts(const Problem& problem, TensorMap& outputs) {
  const auto found = outputs.find("sorted_token_ids");
  if (found == outputs.end() || found->second.size() != problem.scalars.integer("sorted_length")) return;
  Indices sorted = to_vector<int>(found->second);
  for_each_expert(problem, [&](Index first, std::span<const int> right) {
    Indices own(sorted.begin() + first, sorted.begin() + first + std::ssize(right));
    std::ranges::sort(own);
    if (std::ranges::equal(own, right)) std::ranges::copy(right, sorted.begin() + first);
  });
  found->second = as_i32(sorted);
}

Certainty judge_align(const Problem& problem, const TensorMap& outputs) {
  TensorMap right = align_reference(problem);
  clear_unjudged(mark_tails(problem), right);
  expect_equal("num_tokens_post_padded", tensor_named(outputs, "num_tokens_post_padded"),
               right.at("num_tokens_post_padded"));
  const Indices sorted = indices_in(outputs, "sorted_token_ids");
  for_each_expert(problem, [&](Index first, std::span<const int> routes) {
    Indices own(sorted.begin() + first, sorted.begin() + first + std::ssize(routes));
    std::ranges::sort(own);
    for (const int route : routes) {
      expect(std::ranges::binary_search(own, route),
             "sorted_token_ids[{}] to [{}] must hold one expert's routes in any order, and lack route {}", first,
             first + std::ssize(routes) - 1, route);
    }
  });
  for (const char* name : {"sorted_token_ids", "expert_ids"})
    expect_equal(name, tensor_named(outputs, name), right.at(name));
  return {};
}

}  // namespace

Contract align_contract() {
  constexpr Index kMostExperts = 992;  // vLLM's limit.
  return {.name = "moe.align",
          .summary = "Sorts routes by expert into padded blocks, as vLLM's moe_align_block_size does.",
          .scalars = joined<ScalarRole>(
              {rows_scalar("tokens, from 0"),
               {"top_k", "the experts of each token"},
               {"routes", "m * top_k; route r is choice r % top_k of token r / top_k"},
               {"experts", "on all ranks together"},
               {"invalid_ids",
                "0: none; 1: some ids are -1; 2: also other negative ones, and from `experts` on. Their routes are "
                "dropped"},
               {"has_expert_map", "if 0, there is none"},
               {"ignore_invalid_experts",
                "1: ids are mapped first, and absent routes dropped; 0: expert_ids is mapped afterwards"},
               {"absent_first",
                "if 1, as in SGLang: routes of id -1 come first, with the expert -1, and the tail is free"}},
              sorted_list_scalars()),
          .tensors = joined<TensorRole>(
              {{"topk_ids", kInput, kI32, {"m", "top_k"}, "global expert numbers"},
               {"expert_map", kInput, kI32, {"experts"}, "each expert's local number, or -1", "has_expert_map"}},
              sorted_list_tensors(kOutput)),
          // Part of a sorted list cannot be judged, so samples check only addresses.
          .axes = joined<Axis>(
              {size_axis("m", {1, 0, 2, 5, 33, 130, 600}, {}, {kMostRows, SizeRange::kOnlyForAddresses, 1, kMostRows}),
               {"experts", {2, 1, 8, 33, 64, 65, 256}, Axis::kSize},
               top_k_axis(),
               block_size_axis(),
               {"pad_sorted_ids", {0, 1}},
               {"invalid_ids", {0, 1, kAnyInvalidIds}},
               {"has_expert_map", {0, 1}},
               {"ignore_invalid_experts", {0, 1}},
               {"absent_first", {0, 1}}},
              routing_axes()),
          .derive = derive_align,
          .generate = generate_align,
          .reference = align_reference,
          .judge = judge_align,
          .marks = mark_tails,
          .settle_order = sort_within_experts,
          .stages = {Stage::kSortsRoutes},
          .variations = many_experts_variations({}),
          .large_cases = {{{"experts", kMostExperts}, {"m", 1000}}},
          .usual_rules = {"absent_first=0"},
          .has_fresh_inputs = true,
          .judged_by = "equality with the reference, but for the order within an expert and the unused expert_ids"};
}

}  // namespace quantcheck
