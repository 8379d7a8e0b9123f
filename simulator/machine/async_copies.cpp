#include "simulator/machine/async_copies.hpp"

namespace quantcheck::sim {

void AsyncCopies::reset() {
  spare_.splice(spare_.begin(), pending_);
  committed_ = {};
  next_handover_.reset();
}

void AsyncCopies::issue(ClusterMemory& memory, const Request& target, const Payload& payload) {
  memory.reserve(target);
  if (spare_.empty()) spare_.emplace_back();
  pending_.splice(pending_.end(), spare_, spare_.begin());
  Copy& copy = pending_.back();
  copy.target = target;
  copy.target.counted = false;
  copy.payload = payload;
  copy.groups = committed_;
}

void AsyncCopies::commit(LaneMask lanes) {
  for (int lane = 0; lane < kLanes; ++lane) committed_[lane] += (lanes >> lane) & 1;
}

void AsyncCopies::wait(ClusterMemory& memory, HappensBefore& order, int warp, LaneMask lanes, std::uint64_t newest) {
  if (next_handover_) order.on_completed(warp, next_handover_->agent, next_handover_->time);
  deliver(memory, lanes, newest, nullptr);
}

Epoch AsyncCopies::hand_over(ClusterMemory& memory, HappensBefore& order, int warp, LaneMask lanes) {
  if (!next_handover_) next_handover_ = Epoch{order.add_agent(AgentKind::kCopyArrivals), 0};
  const WarpView view = order.view_of(warp, {*next_handover_, AsyncWork::kEachLane, false});
  ++next_handover_->time;
  commit(lanes);
  deliver(memory, lanes, 0, &view);
  return view.now();
}

void AsyncCopies::deliver(ClusterMemory& memory, LaneMask lanes, std::uint64_t newest, const WarpView* view) {
  for (Copy& copy : pending_) {
    const LaneMask outstanding = copy.target.lanes;
    copy.target.lanes &= lanes & lanes_where([&](int lane) { return committed_[lane] - copy.groups[lane] > newest; });
    copy.target.issued = view;
    memory.store(copy.target, copy.payload, CopyStage::kArrived);
    copy.target.issued = nullptr;
    copy.target.lanes ^= outstanding;
  }
  while (!pending_.empty() && pending_.front().target.lanes == 0)
    spare_.splice(spare_.begin(), pending_, pending_.begin());
}

}  // namespace quantcheck::sim
