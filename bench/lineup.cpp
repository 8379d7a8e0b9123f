#include "bench/lineup.hpp"

#include <algorithm>

namespace quantcheck::bench {

std::string Lineup::add(Contender contender, SuiteKernel* owner) {
  std::string name = contender.row.name;
  if (std::ranges::count(contenders, name, [](const Contender& other) { return other.row.name; }) == 0) {
    contenders.push_back(std::move(contender));
    owners.push_back(owner);
  }
  return name;
}

void Lineup::remove(std::size_t contender) {
  contenders.erase(contenders.begin() + static_cast<Index>(contender));
  owners.erase(owners.begin() + static_cast<Index>(contender));
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    const std::string& name = contenders[i].row.name;
    const auto needs_it = [&](const Contender& other) {
      return other.row.dense == name || other.row.floor == name || other.row.peer == name;
    };
    const bool only_serves = owners[i] == nullptr || owners[i]->is_peer;
    if (only_serves && std::ranges::none_of(contenders, needs_it)) return remove(i);
  }
}

}  // namespace quantcheck::bench
