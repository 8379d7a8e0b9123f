// Draws which experts the tokens choose, and with which weights.
#pragma once

#include "properties/contract.hpp"
#include "reference/algorithm/routes.hpp"

namespace quantcheck {

// The axes that the functions below read: routing and skew.
std::vector<Axis> routing_axes();
Axis top_k_axis();
Axis block_size_axis();
// A few cases with as many experts as the largest models have. Each also makes these choices.
std::vector<Variation> many_experts_variations(const Scalars& choices);
// One token on the last expert, with an odd number of groups in each of `sizes`. Each also makes these choices.
std::vector<Variation> last_tile_variations(const Contract& dense, const std::vector<std::string>& sizes,
                                            const Scalars& choices);

// The expert of each route. Those of one token differ, so `top_k` may be at most `experts`.
Indices draw_routes(Data& data, Index tokens, Index top_k, Index experts);
// Replaces some with -1, and now and then all of a token's.
void drop_some_routes(Random& random, Indices& routes, Index top_k);
// Neighbours differ. Short ones have four bits, so that exact sums stay exact.
std::vector<float> draw_router_weights(Random& random, Index routes, bool are_short);
// The local number of each global expert, or -1: in one run, dealt out in turns, or in any order.
Indices draw_expert_map(Random& random, Index global_experts, Index local_experts);

// The distinct experts among these, in rising order.
Indices used_experts(Indices routes);
std::vector<ScalarRole> sorted_list_scalars();  // block_size, pad_sorted_ids, sorted_length and blocks.
std::vector<TensorRole> sorted_list_tensors(Role role);

}  // namespace quantcheck
