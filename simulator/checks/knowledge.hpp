// What a thread is ordered after: times of its own cluster's agents, and releases of other clusters.
#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "simulator/checks/clock.hpp"

namespace quantcheck::sim {

// For each flag, by rising address, how many of its releases. That stays short where a clock over all blocks would not.
using FlagCounts = std::vector<std::pair<std::uint64_t, std::uint32_t>>;
using Received = std::shared_ptr<const FlagCounts>;  // Null for none.

// One of its arguments, if that already holds the other.
Received merged(const Received& a, const Received& b);

// Bulk copies and wgmma reach memory by a path of their own, the async proxy. It sees an ordinary write only if a
// fence.proxy.async lies between them. This is what was known at such fences.
struct BeforeProxyFence {
  Clock shared;
  Clock global;
  Received received;

  bool operator==(const BeforeProxyFence&) const = default;
};
using Proxied = std::shared_ptr<const BeforeProxyFence>;  // Null for no fence.

Proxied merged(const Proxied& a, const Proxied& b);

struct Knowledge {
  Clock clock;
  Received received;  // Through the flags that it has read.
  Received acquired;  // The part of that which it had received before a fence, or by an acquiring load.
  Proxied proxied;
  bool dependency_met = false;  // The launch before this one has ended.

  void join(const Knowledge& other) {
    clock.join(other.clock);
    if (other.received != nullptr) received = merged(received, other.received);
    if (other.acquired != nullptr) acquired = merged(acquired, other.acquired);
    if (other.proxied != nullptr) proxied = merged(proxied, other.proxied);
    dependency_met = dependency_met || other.dependency_met;
  }
};

// Work that a thread has issued, and that goes on without it. It follows what the thread then knew.
struct AsyncWork {
  static constexpr int kNoLane = -1;    // Whole warps issued it.
  static constexpr int kEachLane = -2;  // Each lane issued its own piece.

  Epoch end;
  int lane = kNoLane;  // The one that issued it.
  bool in_async_proxy = true;

  [[nodiscard]] int issuer() const { return std::max(lane, 0); }
  bool operator==(const AsyncWork&) const = default;
};

// The same for each lane of one warp. That lanes happen to run in step orders nothing.
struct WarpView {
  Knowledge seen;
  int warp = 0;
  Time whole_sync = 1;
  bool dependents_released = false;    // The warp's block has let dependent launches start.
  std::vector<Lanes<Time>> lane_seen;  // Only once part of the warp has synchronised.
  std::optional<AsyncWork> work;       // If it is the view of such work, and not of the warp itself.

  [[nodiscard]] Epoch now() const { return work ? work->end : Epoch{warp, seen.clock[warp]}; }
  [[nodiscard]] bool is_in_async_proxy() const { return work && work->in_async_proxy; }

  // Those of `lanes` whose access at `earlier`, in this cluster, is not ordered before what `lane` does now.
  [[nodiscard]] LaneMask unordered(const Epoch& earlier, LaneMask lanes, int lane) const {
    if (earlier.agent != warp) return seen.clock.covers(earlier) ? 0 : lanes;
    if (whole_sync > earlier.time) return 0;
    if (work && work->lane != AsyncWork::kEachLane) lane = work->lane;
    if (lane == AsyncWork::kNoLane) return lanes;
    lanes &= ~lane_bit(lane);
    return lanes == 0 || lane_seen.empty() ? lanes : lanes & ~synchronised_since(earlier.time, lane);
  }
  [[nodiscard]] LaneMask synchronised_since(Time time, int lane) const;

  // Keeps only what another warp of the cluster knows too, as far as shared memory goes.
  void meet(const WarpView& other);
};

}  // namespace quantcheck::sim
