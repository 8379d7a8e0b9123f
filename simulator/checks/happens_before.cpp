#include "simulator/checks/happens_before.hpp"

#include <utility>

namespace quantcheck::sim {

void HappensBefore::start(std::uint64_t block) {
  for (int warp = 0; warp < std::ssize(warps_); ++warp) {
    warps_[warp] = {.view = {.warp = warp}};
    std::fill_n(warps_[warp].view.seen.clock.begin(), warps_.size(), 1);
  }
  block_ = block;
  barriers_ = {};
  exited_ = {};
  published_ = {};
  has_waited_ = false;
  has_fenced_ = false;
}

Time HappensBefore::tick(int warp) {
  ++warps_[warp].version;
  return ++warps_[warp].view.seen.clock[warp];
}

void HappensBefore::bring(Meeting& meeting, int warp) const {
  meeting.seen.join(warps_[warp].view.seen);
  if (has_fenced_) meeting.fenced.join(warps_[warp].fenced);
}

void HappensBefore::take(const Meeting& meeting, int warp) {
  ++warps_[warp].version;
  warps_[warp].view.seen.join(meeting.seen);
  if (has_fenced_) warps_[warp].fenced.join(meeting.fenced);
}

void HappensBefore::on_warp_sync(int warp, LaneMask members) {
  WarpView& own = warps_[warp].view;
  const Time time = tick(warp);
  if (members == kAllLanes) {
    own.whole_sync = time;
    own.lane_seen.clear();
    return;
  }
  own.lane_seen.resize(kLanes);
  Lanes<Time> common{};
  for_each_lane(members, [&](int lane) { advance_to(common, own.lane_seen[lane]); });
  for_each_lane(members, [&](int lane) { common[lane] = time; });
  for_each_lane(members, [&](int lane) { own.lane_seen[lane] = common; });
}

void HappensBefore::on_barrier_arrival(int barrier, int warp) {
  on_warp_sync(warp, kAllLanes);
  bring(barriers_[barrier], warp);
}

void HappensBefore::on_barrier_release(int barrier, WarpMask waiting) {
  Meeting& meeting = barriers_[barrier];
  meeting.seen.join(exited_.seen);
  if (has_fenced_) meeting.fenced.join(exited_.fenced);
  for_each_lane(waiting, [&](int warp) { take(meeting, warp); });
  meeting = {};
}

void HappensBefore::on_exit(int warp) {
  tick(warp);
  bring(exited_, warp);
}

void HappensBefore::on_release(int warp, Strength scope) {
  tick(warp);
  has_fenced_ = true;
  WarpState& own = warps_[warp];
  own.fenced.to_block.join(own.view.seen);
  if (scope == Strength::kDevice) own.fenced.to_device.join(own.view.seen);
}

void HappensBefore::on_acquire(int warp) {
  Knowledge& seen = warps_[warp].view.seen;
  // A dependent launch may wait for its predecessor through a flag. Whose flag it read is not known here.
  if (warps_[warp].has_polled) on_dependency_met(warp);
  if (seen.acquired == seen.received) return;
  seen.acquired = seen.received;
  ++warps_[warp].version;
}

void HappensBefore::on_dependency_met(int warp) {
  if (std::exchange(warps_[warp].view.seen.dependency_met, true)) return;
  ++warps_[warp].version;
  if (!has_released_dependents()) has_waited_ = true;
}

// One thread releases them for its whole block.
void HappensBefore::on_dependents_released(int warp) {
  if (has_released_dependents()) return;
  has_waited_ = warps_[warp].view.seen.dependency_met;
  for (WarpState& state : warps_) {
    state.view.dependents_released = true;
    ++state.version;
  }
}

void HappensBefore::on_strong_access(const Access& access) {
  WarpState& own = warps_[access.warp];
  const bool reads = access.kind != AccessKind::kWrite;
  const bool writes = access.kind != AccessKind::kRead;
  if (has_fenced_ && writes) published_.join(own.fenced);
  if (has_fenced_ && reads) {
    take({published_.to_block, published_}, access.warp);
    own.view.whole_sync = std::max(own.view.whole_sync, published_.to_block.clock[access.warp]);
  }
  if (access.strength != Strength::kDevice || access.region->space != Space::kGlobal) return;
  own.has_polled = own.has_polled || access.kind == AccessKind::kRead;
  const bool releases = writes && own.fenced.to_device.clock[access.warp] != 0;
  for_each_lane(access.is_uniform() ? lane_bit(first_lane(access.lanes)) : access.lanes, [&](int lane) {
    if (const Received received = reads ? flags_->receive(access.address(lane)) : nullptr) {
      own.view.seen.received = merged(own.view.seen.received, received);
      ++own.version;
    }
    if (releases) flags_->release(access.address(lane), block_, own.fenced.to_device);
  });
}

}  // namespace quantcheck::sim
