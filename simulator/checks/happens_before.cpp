#include "simulator/checks/happens_before.hpp"

#include <algorithm>

namespace quantcheck::sim {
namespace {

template <class Times>
void join(Times& into, const Times& from) {
  for (std::size_t i = 0; i < into.size(); ++i) into[i] = std::max(into[i], from[i]);
}

}  // namespace

void HappensBefore::start() {
  for (WarpClocks& warp : warps_) {
    warp = {.whole_sync = 1};
    std::fill_n(warp.seen.begin(), warps_.size(), 1);
  }
  barriers_ = {};
  exited_ = {};
  published_ = {};
}

LaneMask HappensBefore::synchronised_since(const WarpClocks& own, Time time, int lane) {
  return lanes_where([&](int other) { return own.lane_seen[lane][other] > time; });
}

void HappensBefore::on_warp_sync(int warp, LaneMask members) {
  WarpClocks& own = warps_[warp];
  const Time time = tick(warp);
  if (members == kAllLanes) {
    own.whole_sync = time;
    own.lane_seen.clear();
    return;
  }
  own.lane_seen.resize(kLanes);
  Lanes<Time> common{};
  for_each_lane(members, [&](int lane) { join(common, own.lane_seen[lane]); });
  for_each_lane(members, [&](int lane) { common[lane] = time; });
  for_each_lane(members, [&](int lane) { own.lane_seen[lane] = common; });
}

void HappensBefore::on_barrier_arrival(int barrier, int warp) {
  on_warp_sync(warp, kAllLanes);
  join(barriers_[barrier], warps_[warp].seen);
}

void HappensBefore::on_barrier_release(int barrier, WarpMask waiting) {
  join(barriers_[barrier], exited_);
  for_each_lane(waiting, [&](int warp) { join(warps_[warp].seen, barriers_[barrier]); });
  barriers_[barrier] = {};
}

void HappensBefore::on_exit(int warp) {
  tick(warp);
  join(exited_, warps_[warp].seen);
}

void HappensBefore::on_fence(int warp) {
  tick(warp);
  warps_[warp].fenced = warps_[warp].seen;
}

void HappensBefore::on_strong_access(int warp, bool reads, bool writes) {
  WarpClocks& own = warps_[warp];
  if (writes) join(published_, own.fenced);
  if (!reads) return;
  join(own.seen, published_);
  own.whole_sync = std::max(own.whole_sync, published_[warp]);
}

}  // namespace quantcheck::sim
