#include "simulator/checks/happens_before.hpp"

#include <span>

namespace quantcheck::sim {

HappensBefore::HappensBefore(Launch& launch)
    : warps_per_block_(launch.warps_per_block()),
      warps_(launch.warps_per_cluster()),
      blocks_(launch.blocks_per_cluster()),
      flags_(&launch.flags) {}

void HappensBefore::start(std::uint64_t cluster) {
  // A warp's time starts at 1, so that 0 is before everything.
  WarpState fresh;
  for (int warp = 0; warp < std::ssize(warps_); ++warp) fresh.view.seen.clock.advance(warp, 1);
  for (WarpState& state : warps_) {
    state = fresh;
    ++fresh.view.warp;
  }
  std::ranges::fill(blocks_, BlockState());
  agents_.assign(warps_.size(), AgentKind::kWarp);
  cluster_ = cluster;
  published_.clear();
  has_fenced_ = false;
}

int HappensBefore::add_agent(AgentKind kind) {
  if (agents_.size() == kMostAgents)
    unsupported("clusters with more than {} barriers and copying threads", kMostAgents);
  agents_.push_back(kind);
  return static_cast<int>(agents_.size()) - 1;
}

WarpView HappensBefore::view_of(int warp, const AsyncWork& work) const {
  WarpView view = warps_[warp].view;
  view.work = work;
  return view;
}

Time HappensBefore::tick(int warp) {
  Clock& clock = warps_[warp].view.seen.clock;
  clock.advance(warp, clock[warp] + 1);
  ++warps_[warp].version;
  return clock[warp];
}

void HappensBefore::bring(Meeting& meeting, int warp) const {
  meeting.seen.join(warps_[warp].view.seen);
  if (has_fenced_) meeting.fenced.join(warps_[warp].fenced);
}

void HappensBefore::arrive(Meeting& meeting, int warp, bool is_relaxed) {
  tick(warp);
  if (!is_relaxed) return bring(meeting, warp);
  const WarpState& own = warps_[warp];
  meeting.seen.join(own.fenced.to_cluster);
  meeting.fenced.join(own.fenced);
  // Asynchronous work that has been waited for is over, and needs no fence.
  meeting.seen.dependency_met = meeting.seen.dependency_met || own.view.seen.dependency_met;
  const Clock& clock = own.view.seen.clock;
  for (auto agent = static_cast<int>(warps_.size()); agent < clock.agents(); ++agent)
    meeting.seen.clock.advance(agent, clock[agent]);
}

void HappensBefore::acquire(const Meeting& meeting, int warp) {
  WarpState& own = warps_[warp];
  ++own.version;
  own.view.seen.join(meeting.seen);
  own.view.whole_sync = std::max(own.view.whole_sync, meeting.seen.clock[warp]);
  if (has_fenced_) own.fenced.join(meeting.fenced);
}

void HappensBefore::on_completed(int warp, int agent, Time count) {
  warps_[warp].view.seen.clock.advance(agent, count);
  ++warps_[warp].version;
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
  for_each_lane(members, [&](int member) {
    for (int lane = 0; lane < kLanes; ++lane) common[lane] = std::max(common[lane], own.lane_seen[member][lane]);
  });
  for_each_lane(members, [&](int lane) { common[lane] = time; });
  for_each_lane(members, [&](int lane) { own.lane_seen[lane] = common; });
}

void HappensBefore::on_barrier_arrival(int barrier, int warp) {
  on_warp_sync(warp, kAllLanes);
  std::vector<Meeting>& barriers = block_of(warp).barriers;
  if (barrier >= std::ssize(barriers)) barriers.resize(barrier + 1);
  bring(barriers[barrier], warp);
}

void HappensBefore::on_barrier_release(int block, int barrier, WarpMask waiting) {
  Meeting& meeting = blocks_[block].barriers[barrier];
  const Meeting& exited = blocks_[block].exited;
  meeting.seen.join(exited.seen);
  if (has_fenced_) meeting.fenced.join(exited.fenced);
  for_each_lane(waiting, [&](int warp) { acquire(meeting, block * warps_per_block_ + warp); });
  meeting = {};
}

void HappensBefore::on_exit(int warp) { arrive(block_of(warp).exited, warp); }

void HappensBefore::on_release(int warp, Strength scope) {
  tick(warp);
  has_fenced_ = true;
  WarpState& own = warps_[warp];
  own.fenced.to_cluster.join(own.view.seen);
  if (scope == Strength::kDevice) own.fenced.to_device.join(own.view.seen);
}

void HappensBefore::on_release_of(int warp, int agent, Time count) {
  has_fenced_ = true;
  warps_[warp].fenced.to_cluster.clock.advance(agent, count);
}

void HappensBefore::on_acquire(int warp) {
  Knowledge& seen = warps_[warp].view.seen;
  // A dependent launch may wait for its predecessor through a flag. Whose flag it read is not known here.
  if (warps_[warp].has_polled) on_dependency_met(warp);
  if (seen.acquired == seen.received) return;
  seen.acquired = seen.received;
  ++warps_[warp].version;
}

void HappensBefore::on_proxy_fence(int warp, Space space) {
  tick(warp);
  Knowledge& seen = warps_[warp].view.seen;
  BeforeProxyFence fenced = seen.proxied == nullptr ? BeforeProxyFence() : *seen.proxied;
  if (space != Space::kGlobal) fenced.shared.join(seen.clock);
  if (space == Space::kGlobal || space == Space::kGeneric) {
    fenced.global.join(seen.clock);
    fenced.received = seen.received;
  }
  seen.proxied = std::make_shared<const BeforeProxyFence>(std::move(fenced));
}

bool HappensBefore::has_released_dependents() const { return std::ranges::all_of(blocks_, &BlockState::has_released); }

bool HappensBefore::released_after_wait() const { return std::ranges::all_of(blocks_, &BlockState::has_waited); }

void HappensBefore::on_dependency_met(int warp) {
  if (std::exchange(warps_[warp].view.seen.dependency_met, true)) return;
  ++warps_[warp].version;
  if (!block_of(warp).has_released) block_of(warp).has_waited = true;
}

// One thread releases them for its whole block.
void HappensBefore::on_dependents_released(int warp) {
  BlockState& block = block_of(warp);
  if (std::exchange(block.has_released, true)) return;
  block.has_waited = warps_[warp].view.seen.dependency_met;
  for (WarpState& state : std::span(warps_).subspan(warp - warp % warps_per_block_, warps_per_block_)) {
    state.view.dependents_released = true;
    ++state.version;
  }
}

void HappensBefore::use_flag(const Access& access, std::uint64_t address) {
  WarpState& own = warps_[access.warp];
  const bool reads = access.kind != AccessKind::kWrite;
  const bool writes = access.kind != AccessKind::kRead;
  if (has_fenced_ && writes) published_[address].join(own.fenced);
  if (const auto flag = published_.find(address); reads && flag != published_.end())
    acquire({flag->second.to_cluster, flag->second}, access.warp);

  if (access.strength != Strength::kDevice || access.region->space != Space::kGlobal) return;
  own.has_polled = own.has_polled || access.kind == AccessKind::kRead;
  if (const Received received = reads ? flags_->receive(address) : nullptr) {
    own.view.seen.received = merged(own.view.seen.received, received);
    ++own.version;
  }
  if (writes && own.fenced.to_device.clock[access.warp] != 0)
    flags_->release(address, cluster_, own.fenced.to_device, own.view.seen.proxied);
}

void HappensBefore::on_strong_access(const Access& access) {
  if (!has_fenced_ && access.region->space != Space::kGlobal) return;
  const LaneMask lanes = access.is_uniform() ? lane_bit(first_lane(access.lanes)) : access.lanes;
  for_each_lane(lanes, [&](int lane) { use_flag(access, access.address(lane)); });
}

}  // namespace quantcheck::sim
