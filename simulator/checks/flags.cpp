#include "simulator/checks/flags.hpp"

namespace quantcheck::sim {

void Flags::release(std::uint64_t address, std::uint64_t block, const Knowledge& released) {
  Flag& flag = flags_[address];
  flag.carried = merged(flag.carried, released.received);
  std::vector<Release>& own = by_block_[block][address];
  Clock clock = released.clock;
  if (!own.empty()) advance_to(clock, own.back().clock);
  if (!own.empty() && clock == own.back().clock) return;  // As while it spins on a lock.
  own.push_back({flag.releases++, clock});
  flag.carried = merged(flag.carried, std::make_shared<const FlagCounts>(FlagCounts{{address, flag.releases}}));
}

Received Flags::receive(std::uint64_t address) const {
  const auto flag = flags_.find(address);
  return flag == flags_.end() ? nullptr : flag->second.carried;
}

Clock Flags::clock_of(std::uint64_t block, const FlagCounts& received) const {
  Clock clock{};
  const auto its = by_block_.find(block);
  if (its == by_block_.end()) return clock;
  for (const auto& [address, releases] : its->second) {
    const auto count = std::ranges::lower_bound(received, address, {}, &FlagCounts::value_type::first);
    if (count == received.end() || count->first != address) continue;
    const auto unseen = std::ranges::lower_bound(releases, count->second, {}, &Release::position);
    if (unseen != releases.begin()) advance_to(clock, std::prev(unseen)->clock);
  }
  return clock;
}

}  // namespace quantcheck::sim
