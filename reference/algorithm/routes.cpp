#include "reference/algorithm/routes.hpp"

#include <map>

namespace quantcheck {

Index sorted_length(Index routes, Index experts, Index block_size, bool is_whole_blocks) {
  Index length = routes + experts * (block_size - 1);
  if (is_whole_blocks) length = round_up(length, block_size);
  return routes < experts ? std::min(length, routes * block_size) : length;
}

AlignedRoutes align_routes(const Indices& keys, Index block_size, Index length) {
  require(block_size > 0, "block_size must be positive");
  const auto padding = static_cast<int>(keys.size());
  std::map<int, Indices> routes_of_key;
  for (int route = 0; route < padding; ++route) {
    if (keys[route] >= 0) routes_of_key[keys[route]].push_back(route);
  }
  AlignedRoutes aligned;
  for (const auto& [key, routes] : routes_of_key) {
    aligned.sorted.insert(aligned.sorted.end(), routes.begin(), routes.end());
    aligned.used_length = round_up(std::ssize(aligned.sorted), block_size);
    require(aligned.used_length <= length, "the sorted routes need more than sorted_length = {}", length);
    aligned.sorted.resize(aligned.used_length, padding);
    aligned.block_keys.resize(aligned.used_length / block_size, key);
  }
  aligned.sorted.resize(length, padding);
  aligned.block_keys.resize(ceil_div(length, block_size), kNoExpert);
  return aligned;
}

}  // namespace quantcheck
