// What a thread is ordered after: times of its own block's warps, and releases of other blocks.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "simulator/lanes.hpp"

namespace quantcheck::sim {

using Time = std::uint32_t;  // A warp's count of synchronisations. It starts at 1, so 0 is before everything.
using Clock = std::array<Time, kMaxWarps>;  // Everything before these times is ordered.

inline void advance_to(Clock& into, const Clock& from) {
  for (int warp = 0; warp < kMaxWarps; ++warp) into[warp] = std::max(into[warp], from[warp]);
}

// For each flag, by rising address, how many of its releases. That stays short where a clock over all blocks would not.
using FlagCounts = std::vector<std::pair<std::uint64_t, std::uint32_t>>;
using Received = std::shared_ptr<const FlagCounts>;  // Null for none.

// One of its arguments, if that already holds the other.
Received merged(const Received& a, const Received& b);

struct Knowledge {
  Clock clock{};
  Received received;            // Through the flags that it has read.
  Received acquired;            // The part of that which it had received before a fence, or by an acquiring load.
  bool dependency_met = false;  // The launch before this one has ended.

  void join(const Knowledge& other) {
    advance_to(clock, other.clock);
    if (other.received != nullptr) received = merged(received, other.received);
    if (other.acquired != nullptr) acquired = merged(acquired, other.acquired);
    dependency_met = dependency_met || other.dependency_met;
  }
};

// The same for each lane of one warp. That lanes happen to run in step orders nothing.
struct WarpView {
  Knowledge seen;
  int warp = 0;
  Time whole_sync = 1;
  bool dependents_released = false;    // The warp's block has let dependent launches start.
  std::vector<Lanes<Time>> lane_seen;  // Only once part of the warp has synchronised.

  [[nodiscard]] Time now() const { return seen.clock[warp]; }
  // Those of `lanes` in warp `other` of this block whose access at `time` is not ordered before what `lane` does now.
  [[nodiscard]] LaneMask unordered(int other, LaneMask lanes, Time time, int lane) const {
    if (other != warp) return seen.clock[other] > time ? 0 : lanes;
    if (whole_sync > time) return 0;
    lanes &= ~lane_bit(lane);
    return lanes == 0 || lane_seen.empty() ? lanes : lanes & ~synchronised_since(time, lane);
  }
  [[nodiscard]] LaneMask synchronised_since(Time time, int lane) const;
};

}  // namespace quantcheck::sim
