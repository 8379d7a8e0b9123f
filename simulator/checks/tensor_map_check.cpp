#include "simulator/checks/tensor_map_check.hpp"

#include "simulator/machine/tensor_map.hpp"

namespace quantcheck::sim {

void TensorMapCheck::on_use(std::uint64_t map, const Place& place, const std::array<Epoch, 2>& ends) {
  Map& used = maps_[map];
  used.uses[{ends[0].agent, ends[1].agent}] = {place, ends};
  if (used.state == State::kCurrent) return;
  const auto detail = [&] {
    return fmt::format("its tensor map was changed by {}, and no fence.proxy.tensormap has since {} it",
                       log_->describe(used.change), used.state == State::kChanged ? "released" : "acquired");
  };
  log_->add("missing_proxy_fence", place, map, detail, used.change.statement);
}

void TensorMapCheck::look_for_changes(const Access& access) {
  const std::uint64_t lowest = access.region->base + access.lowest;
  const std::uint64_t end = access.region->base + access.highest + access.size;
  const Clock& clock = order_->view(access.warp).seen.clock;
  for (auto map = maps_.upper_bound(lowest - sizeof(TensorMap)); map != maps_.end() && map->first < end; ++map) {
    const LaneMask lanes =
        access.lanes & lanes_where([&](int lane) { return access.address(lane) - map->first < sizeof(TensorMap); });
    if (lanes == 0) continue;
    Map& changed = map->second;
    changed.state = State::kChanged;
    changed.change = access.place(first_lane(lanes));
    for (const auto& entry : changed.uses) {
      const Use& use = entry.second;
      if (clock.covers(use.ends[0]) || clock.covers(use.ends[1])) continue;
      const auto detail = [&] {
        return fmt::format("it changes a tensor map, and nothing has waited for the copy through it by {}",
                           log_->describe(use.place));
      };
      log_->add("tensor_map_in_use", changed.change, map->first, detail, use.place.statement);
    }
  }
}

void TensorMapCheck::on_release() {
  for (auto& [address, map] : maps_) {
    if (map.state == State::kChanged) map.state = State::kReleased;
  }
}

void TensorMapCheck::on_acquire(std::uint64_t map) {
  const auto found = maps_.find(map);
  if (found != maps_.end() && found->second.state == State::kReleased) found->second.state = State::kCurrent;
}

}  // namespace quantcheck::sim
