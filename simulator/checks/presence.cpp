#include "simulator/checks/presence.hpp"

#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {

void PresenceCheck::start() {
  blocks_.assign(launch_->blocks_per_cluster(), {});
  next_phases_.assign(launch_->warps_per_cluster(), {launch_->cluster_barrier_agent(), 0});
}

void PresenceCheck::on_cluster_arrival(int warp, const Epoch& phase) { next_phases_[warp].time = phase.time + 1; }

bool PresenceCheck::knows_of_start(int warp, int block) const {
  const Clock& clock = order_->view(warp).seen.clock;
  if (clock[launch_->cluster_barrier_agent()] != 0) return true;
  for (int other = 0; other < launch_->warps_per_block(); ++other) {
    if (clock[block * launch_->warps_per_block() + other] > 1) return true;
  }
  return false;
}

void PresenceCheck::report(const Place& place, int block, const char* cause) {
  log_->add("absent_block", place, 0,
            [&] { return fmt::format("it uses the shared memory of {}, {}", log_->describe_block(block), cause); });
}

void PresenceCheck::on_shared_access(const Access& access) {
  const int block = rank_of_shared(access.region->base);
  const bool is_remote = block != launch_->block_of(access.warp);
  const bool is_copy = access.issued != nullptr && access.phase != Epoch();
  if (!is_remote && !is_copy) return;

  const Place place = access.place(first_lane(access.lanes));
  if (blocks_[block].has_exited) return report(place, block, "which has exited");
  if (is_remote && !knows_of_start(access.warp, block))
    report(place, block, "and no barrier of the cluster has shown that this block has started");
  Use use{place, {access.phase}};
  if (!is_copy) use.ends = {access.phase, order_->view(access.warp).now(), next_phases_[access.warp]};
  // Copies are kept apart, as a later arrival on their barrier has more ways to be over.
  blocks_[block].uses[{is_copy ? -1 : access.warp, access.phase.agent}] = use;
}

void PresenceCheck::on_block_exit(int block) {
  blocks_[block].has_exited = true;
  const Clock& clock = order_->clock_at_exit(block);
  for (const auto& [user, use] : blocks_[block].uses) {
    if (std::ranges::none_of(use.ends, [&](const Epoch& end) { return clock.covers(end); }))
      report(use.place, block, "which exits without waiting for that to end");
  }
}

}  // namespace quantcheck::sim
