#include "simulator/machine/async_copies.hpp"

namespace quantcheck::sim {

void AsyncCopies::reset() {
  pending_.clear();
  committed_ = {};
}

void AsyncCopies::issue(BlockMemory& memory, const Request& target, const Payload& payload) {
  memory.reserve(target);
  pending_.push_back({target, payload, committed_});
  pending_.back().target.counted = false;
}

void AsyncCopies::commit(LaneMask lanes) {
  for (int lane = 0; lane < kLanes; ++lane) committed_[lane] += (lanes >> lane) & 1;
}

void AsyncCopies::wait(BlockMemory& memory, LaneMask lanes, std::uint64_t newest) {
  for (Copy& copy : pending_) {
    const LaneMask outstanding = copy.target.lanes;
    copy.target.lanes &= lanes & lanes_where([&](int lane) { return committed_[lane] - copy.groups[lane] > newest; });
    memory.store(copy.target, copy.payload, CopyStage::kArrived);
    copy.target.lanes ^= outstanding;
  }
  while (!pending_.empty() && pending_.front().target.lanes == 0) pending_.pop_front();
}

}  // namespace quantcheck::sim
