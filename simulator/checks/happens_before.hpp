// Which of a block's earlier accesses each thread is ordered after: by barriers, __syncwarp, and fences with atomics.
// That lanes happen to run in step orders nothing.
#pragma once

#include <vector>

#include "simulator/lanes.hpp"
#include "simulator/machine/architecture.hpp"

namespace quantcheck::sim {

class HappensBefore {
 public:
  using Time = std::uint32_t;  // A warp's count of synchronisations. It starts at 1, so 0 is before everything.

  explicit HappensBefore(int warps) : warps_(warps) {}
  void start();

  [[nodiscard]] Time now(int warp) const { return warps_[warp].seen[warp]; }
  [[nodiscard]] Time last_whole_sync(int warp) const { return warps_[warp].whole_sync; }
  // Those of `lanes` in `warp` whose access at `time` is not ordered before what `thread` does now.
  [[nodiscard]] LaneMask unordered(int warp, LaneMask lanes, Time time, int thread) const {
    const WarpClocks& own = warps_[thread / kLanes];
    if (warp != thread / kLanes) return own.seen[warp] > time ? 0 : lanes;
    if (own.whole_sync > time) return 0;
    lanes &= ~lane_bit(thread % kLanes);
    return lanes == 0 || own.lane_seen.empty() ? lanes : lanes & ~synchronised_since(own, time, thread % kLanes);
  }

  void on_warp_sync(int warp, LaneMask members);
  void on_barrier_arrival(int barrier, int warp);
  void on_barrier_release(int barrier, WarpMask waiting);
  void on_exit(int warp);
  // A strong write after a fence publishes what came before the fence, and any later strong read receives it. That
  // orders more than the memory model does, so it can miss a race but never invents one.
  void on_fence(int warp);
  void on_strong_access(int warp, bool reads, bool writes);

 private:
  using Clock = std::array<Time, kMaxWarps>;  // Everything before these times is ordered.

  struct WarpClocks {
    Clock seen{};
    Clock fenced{};
    Time whole_sync = 0;
    std::vector<Lanes<Time>> lane_seen;  // Only once part of the warp has synchronised.
  };

  static LaneMask synchronised_since(const WarpClocks& own, Time time, int lane);
  Time tick(int warp) { return ++warps_[warp].seen[warp]; }

  std::vector<WarpClocks> warps_;
  std::array<Clock, kBarriers> barriers_{};
  Clock exited_{};
  Clock published_{};
};

}  // namespace quantcheck::sim
