#include "properties/experts/routing.hpp"

#include <numeric>

#include "properties/contracts/common.hpp"

namespace quantcheck {
namespace {

// The experts that can be chosen, the most popular first.
Indices draw_candidates(Random& random, const std::string& routing, Index top_k, Index experts) {
  Indices candidates = random.permutation(experts);
  if (routing == "last_expert") std::ranges::sort(candidates, std::greater());
  if (routing == "last_expert" || routing == "one_expert") candidates.resize(top_k);
  if (routing == "few_experts") candidates.resize(std::min(experts, top_k + 1));
  return candidates;
}

}  // namespace

std::vector<Axis> routing_axes() {
  return {{"routing", {"any", "one_expert", "last_expert", "few_experts"}}, {"skew", {0.0, 2.0}, Axis::kReal}};
}

Axis top_k_axis() { return {"top_k", {1, 2, 3, 8}, Axis::kSize}; }
Axis block_size_axis() { return {"block_size", {16, 8, 32, 48, 64, 128}, Axis::kSize}; }

// The second is for a kernel that takes no more than 256.
std::vector<Variation> many_experts_variations(const Scalars& choices) {
  std::vector<Variation> variations{{"512 experts", {{"experts", 512}, {"routing", "any"}}, 2},
                                    {"the last of 160 experts", {{"experts", 160}, {"routing", "last_expert"}}, 1},
                                    {"the last of 512 experts", {{"experts", 512}, {"routing", "last_expert"}}, 1}};
  for (Variation& variation : variations) variation.choices.insert(choices.begin(), choices.end());
  return variations;
}

// A read past an expert's weights lands in the next one's, so it shows only for the last. Launchers often give a single
// token longer tiles, so drawn cases would need all three by chance.
std::vector<Variation> last_tile_variations(const Contract& dense, const std::vector<std::string>& sizes,
                                            const Scalars& choices) {
  constexpr Index kRaggedSize = 136;
  constexpr Index kLongestTripledGroup = 64;
  std::vector<Variation> variations;
  const auto add = [&](Scalars own, Index size, int cases) {
    for (const std::string& name : sizes) own[name] = size;
    own.insert({{"m", 1}, {"routing", "last_expert"}});
    own.insert(choices.begin(), choices.end());
    variations.push_back({"one token on the last expert", std::move(own), cases});
  };
  add({}, kRaggedSize, 2);
  const auto axis = std::ranges::find(dense.axes, "group_size", &Axis::name);
  if (axis == dense.axes.end()) return variations;
  for (const Scalar& value : axis->values) {
    const Index group_size = std::get<Index>(value);
    if (group_size > 0) add({{"group_size", group_size}}, (group_size <= kLongestTripledGroup ? 3 : 1) * group_size, 1);
  }
  return variations;
}

Indices draw_routes(Data& data, Index tokens, Index top_k, Index experts) {
  constexpr int kTries = 8;
  require(top_k <= experts, "top_k = {} is more than the {} experts", top_k, experts);
  Random& random = data.random;
  const Indices candidates = draw_candidates(random, data.choices().text("routing"), top_k, experts);
  // Zipf's law: the candidate of rank r is chosen in proportion to r^-skew.
  std::vector<double> shares(candidates.size());
  for (std::size_t i = 0; i < shares.size(); ++i)
    shares[i] = std::pow(static_cast<double>(i + 1), -data.choices().real("skew"));
  std::partial_sum(shares.begin(), shares.end(), shares.begin());

  Indices routes;
  for (Index token = 0; token < tokens; ++token) {
    for (Index choice = 0; choice < top_k; ++choice) {
      const auto is_taken = [&](std::size_t rank) {
        return std::count(routes.end() - choice, routes.end(), candidates[rank]) != 0;
      };
      std::size_t rank = 0;
      for (int tries = 0; tries == 0 || (tries < kTries && is_taken(rank)); ++tries)
        rank = std::ranges::lower_bound(shares, random.uniform() * shares.back()) - shares.begin();
      while (is_taken(rank)) rank = (rank + 1) % candidates.size();
      routes.push_back(candidates[rank]);
    }
  }
  return routes;
}

void drop_some_routes(Random& random, Indices& routes, Index top_k) {
  constexpr int kRoutesPerDropped = 4;
  constexpr int kTokensPerDropped = 8;
  for (Index first = 0; first < std::ssize(routes); first += top_k) {
    const bool drops_all = random.one_in(kTokensPerDropped);
    for (int& expert : std::span(routes).subspan(first, top_k)) {
      if (random.one_in(kRoutesPerDropped) || drops_all) expert = kNoExpert;
    }
  }
}

std::vector<float> draw_router_weights(Random& random, Index routes, bool are_short) {
  constexpr int kSteps = 14;  // Eighths up to 15, but for 8: a weight of 1 would show no fault.
  constexpr int kOne = 8;
  constexpr double kLeast = 1.0 / 64;
  std::vector<float> weights(routes);
  int step = 0;
  for (float& weight : weights) {
    step = (step + 1 + random.below(kSteps - 1)) % kSteps;
    const int eighths = step + (step + 1 < kOne ? 1 : 2);
    weight =
        are_short ? static_cast<float>(eighths) / kOne : static_cast<float>(kLeast + (1 - kLeast) * random.uniform());
  }
  return weights;
}

Indices draw_expert_map(Random& random, Index global_experts, Index local_experts) {
  Indices owned = random.permutation(global_experts);
  owned.resize(local_experts);
  if (!random.one_in(3)) {
    const Index step = random.one_in(2) ? 1 : global_experts / local_experts;
    const Index first = random.below(global_experts - (local_experts - 1) * step);
    for (Index local = 0; local < local_experts; ++local) owned[local] = static_cast<int>(first + local * step);
  }
  Indices map(global_experts, kNoExpert);
  for (int local = 0; local < local_experts; ++local) map[owned[local]] = local;
  return map;
}

Indices used_experts(Indices routes) {
  std::erase_if(routes, [](int expert) { return expert < 0; });
  std::ranges::sort(routes);
  routes.erase(std::ranges::unique(routes).begin(), routes.end());
  return routes;
}

std::vector<ScalarRole> sorted_list_scalars() {
  return {{"block_size", "the rows that share an expert: the product's tile height"},
          {"pad_sorted_ids", "if 1, sorted_length is a multiple of block_size"},
          {"sorted_length", "the room for sorted routes, as vLLM allocates it"},
          {"blocks", "sorted_length / block_size, rounded up"}};
}

std::vector<TensorRole> sorted_list_tensors(Role role) {
  return {{"sorted_token_ids",
           role,
           kI32,
           {"sorted_length"},
           "each expert's routes in any order, then `routes` up to a whole block"},
          {"expert_ids", role, kI32, {"blocks"}, "the expert of each used block"},
          {"num_tokens_post_padded", role, kI32, {"1"}, "the used length of sorted_token_ids"}};
}

}  // namespace quantcheck
