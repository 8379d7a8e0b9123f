#include "simulator/machine/cluster_barrier.hpp"

namespace quantcheck::sim {

void ClusterBarrier::start() {
  agent_ = checks_->order().add_agent(AgentKind::kClusterBarrier);
  phase_ = 0;
  has_arrivals_ = false;
  lanes_.assign(warps_->size(), {});
  arriving_ = {};
}

void ClusterBarrier::arrive(const Place& place, LaneMask lanes, bool is_relaxed) {
  const int warp = place.thread / kLanes;
  WarpLanes& own = lanes_[warp];
  if ((own.yet_to_wait & lanes) != 0)
    throw Abort(log_->make("bad_barrier", place, "it arrives at the cluster's barrier twice, with no wait between"));
  own.arrived |= lanes;
  own.yet_to_wait |= lanes;
  has_arrivals_ = true;
  checks_->order().arrive(arriving_, warp, is_relaxed);
  // Until its last lane has come, what the warp does is still before this phase.
  if (((*warps_)[warp].live_lanes() & ~own.arrived) == 0)
    checks_->presence().on_cluster_arrival(warp, {agent_, phase_});
  end_phase_if_complete();
}

void ClusterBarrier::end_phase_if_complete() {
  if (!has_arrivals_) return;
  const auto has_come = [&](const Warp& warp) { return (warp.live_lanes() & ~lanes_[warp.index()].arrived) == 0; };
  if (!std::ranges::all_of(*warps_, has_come)) return;
  for (Warp& warp : *warps_) {
    // As at a block's barrier, a warp that has exited counts as having arrived.
    if (warp.live_lanes() == 0) checks_->order().arrive(arriving_, warp.index());
    if (std::exchange(lanes_[warp.index()].arrived, 0) != 0)
      checks_->presence().on_cluster_arrival(warp.index(), {agent_, phase_});
    warp.wake(Warp::Wait::kClusterBarrier);
  }
  has_arrivals_ = false;
  completed_ = arriving_;
  ++phase_;
}

bool ClusterBarrier::holds(const Place& place, LaneMask lanes) const {
  const WarpLanes& own = lanes_[place.thread / kLanes];
  if ((lanes & ~own.yet_to_wait) != 0)
    throw Abort(log_->make("bad_barrier", place, "it waits at the cluster's barrier, and has not arrived there"));
  return (own.arrived & lanes) != 0;
}

void ClusterBarrier::pass(int warp, LaneMask lanes) {
  lanes_[warp].yet_to_wait &= ~lanes;
  checks_->order().acquire(completed_, warp);
  checks_->order().on_completed(warp, agent_, phase_);
}

}  // namespace quantcheck::sim
