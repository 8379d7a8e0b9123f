#include "simulator/runtime/graph.hpp"

#include <algorithm>

namespace quantcheck::sim {

std::size_t Graph::add(Task task, NodeSet after) {
  const std::size_t branch = std::ranges::find_first_of(branch_ends, after) - branch_ends.begin();
  branch_ends.resize(std::max(branch_ends.size(), branch + 1));
  branch_ends[branch] = nodes.size();
  nodes.push_back({std::move(task), std::move(after), branch});
  return branch_ends[branch];
}

bool Graph::is_joined(const NodeSet& tails) const {
  std::vector<bool> awaited(nodes.size());
  for (const std::size_t tail : tails) awaited[tail] = true;
  for (const Node& node : nodes) {
    for (const std::size_t earlier : node.after) awaited[earlier] = true;
  }
  return std::ranges::count(awaited, false) == 0;
}

}  // namespace quantcheck::sim
