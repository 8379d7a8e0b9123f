#include "simulator/checks/flags.hpp"

namespace quantcheck::sim {

void Flags::release(std::uint64_t address, std::uint64_t cluster, const Knowledge& released, const Proxied& proxied) {
  Flag& flag = flags_[address];
  flag.carried = merged(flag.carried, released.received);
  std::vector<Release>& own = by_cluster_[cluster][address];
  Clock clock = released.clock;
  if (!own.empty()) clock.join(own.back().clock);
  if (!own.empty() && clock == own.back().clock) return;  // As while it spins on a lock.
  own.push_back({flag.releases++, clock, merged(proxied, own.empty() ? nullptr : own.back().proxied)});
  flag.carried = merged(flag.carried, std::make_shared<const FlagCounts>(FlagCounts{{address, flag.releases}}));
}

Received Flags::receive(std::uint64_t address) const {
  const auto flag = flags_.find(address);
  return flag == flags_.end() ? nullptr : flag->second.carried;
}

Knowledge Flags::knowledge_of(std::uint64_t cluster, const FlagCounts& received) const {
  Knowledge known;
  const auto its = by_cluster_.find(cluster);
  if (its == by_cluster_.end()) return known;
  for (const auto& [address, releases] : its->second) {
    const auto count = std::ranges::lower_bound(received, address, {}, &FlagCounts::value_type::first);
    if (count == received.end() || count->first != address) continue;
    const auto unseen = std::ranges::lower_bound(releases, count->second, {}, &Release::position);
    if (unseen != releases.begin())
      known.join({.clock = std::prev(unseen)->clock, .proxied = std::prev(unseen)->proxied});
  }
  return known;
}

}  // namespace quantcheck::sim
