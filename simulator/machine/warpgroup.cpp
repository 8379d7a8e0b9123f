#include "simulator/machine/warpgroup.hpp"

namespace quantcheck::sim {

bool Warpgroup::arrive(const Place& place, const FindingLog& log) {
  if (arrived_ == 0) first_arrival_ = place;
  if (place.statement != first_arrival_.statement) {
    throw Abort(log.make("partial_warp", place,
                         fmt::format("the four warps of a warpgroup must make the same wgmma, and {} makes another",
                                     log.describe(first_arrival_))));
  }
  arrived_ = (arrived_ + 1) % kWarpgroupWarps;
  return arrived_ == 0;
}

void Warpgroup::issue() {
  Meeting& meeting = meetings_.emplace_back();
  for (int warp = first_warp_; warp < first_warp_ + kWarpgroupWarps; ++warp) order_->arrive(meeting, warp);
  ++issued_;
}

void Warpgroup::wait(int warp, std::uint64_t newest) {
  Member& own = member(warp);
  const Time before = own.completed;
  for (; own.groups.size() > newest; own.groups.pop_front()) own.completed = own.groups.front();
  if (own.completed == before) return;
  order_->acquire(meetings_[meetings_.size() - 1 - (issued_ - own.completed)], warp);
  order_->on_completed(warp, agent_, own.completed);
  const Time common = std::ranges::min_element(members_, {}, &Member::completed)->completed;
  while (meetings_.size() > issued_ - common) meetings_.pop_front();
}

}  // namespace quantcheck::sim
