// Vector clocks over the agents of a cluster. An agent is anything whose work others can be ordered after:
//
//   agent                    its time counts             others learn of it by
//   a warp                   its synchronisations        barriers, arrivals and flags
//   an mbarrier              its phases                  a wait for the phase
//   a warpgroup              its wgmma                   wgmma.wait_group
//   a thread's bulk copies   their groups                cp.async.bulk.wait_group
//   a warp's cp.async        their mbarrier arrivals     a wait for that phase, or for the copies
//
// The warps come first. Whatever an agent has learnt, it passes on when it next synchronises.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "simulator/lanes.hpp"

namespace quantcheck::sim {

using Time = std::uint32_t;

constexpr std::size_t kMostAgents = std::numeric_limits<std::uint16_t>::max();

// A moment of an agent. The default is one that nothing is ordered after.
struct Epoch {
  int agent = 0;
  Time time = std::numeric_limits<Time>::max();

  bool operator==(const Epoch&) const = default;
};

// For each agent, the time before which all its work is known to have ended.
class Clock {
 public:
  [[nodiscard]] Time operator[](int agent) const {
    if (agent < kNear) return near_[agent];
    return agent - kNear < std::ssize(far_) ? far_[agent - kNear] : 0;
  }
  [[nodiscard]] bool covers(const Epoch& epoch) const { return (*this)[epoch.agent] > epoch.time; }
  [[nodiscard]] int agents() const { return kNear + static_cast<int>(far_.size()); }

  void advance(int agent, Time time) {
    if (agent >= agents()) far_.resize(agent - kNear + 1);
    Time& own = agent < kNear ? near_[agent] : far_[agent - kNear];
    own = std::max(own, time);
  }

  // Adds what the other knows.
  void join(const Clock& other) {
    for (int i = 0; i < kNear; ++i) near_[i] = std::max(near_[i], other.near_[i]);
    if (other.far_.size() > far_.size()) far_.resize(other.far_.size());
    for (std::size_t i = 0; i < other.far_.size(); ++i) far_[i] = std::max(far_[i], other.far_[i]);
  }

  // Keeps only what the other knows too.
  void meet(const Clock& other) {
    for (int i = 0; i < kNear; ++i) near_[i] = std::min(near_[i], other.near_[i]);
    far_.resize(std::min(far_.size(), other.far_.size()));
    for (std::size_t i = 0; i < far_.size(); ++i) far_[i] = std::min(far_[i], other.far_[i]);
  }

  bool operator==(const Clock&) const = default;

 private:
  static constexpr int kNear = kMaxWarps;  // Most kernels have no more agents, and copy a clock without allocating.

  std::array<Time, kNear> near_{};
  std::vector<Time> far_;
};

}  // namespace quantcheck::sim
