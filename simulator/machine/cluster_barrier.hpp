// barrier.cluster: a phase ends when all threads of the cluster that have not exited have arrived.
#pragma once

#include <vector>

#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {

class ClusterBarrier {
 public:
  ClusterBarrier(std::vector<Warp>& warps, ClusterChecks& checks, FindingLog& log)
      : warps_(&warps), checks_(&checks), log_(&log) {}

  void start();
  void arrive(const Place& place, LaneMask lanes, bool is_relaxed);
  // Exits can end a phase too.
  void end_phase_if_complete();
  // Whether the phase at which these lanes have arrived goes on.
  [[nodiscard]] bool holds(const Place& place, LaneMask lanes) const;
  void pass(int warp, LaneMask lanes);
  void add_to(Fingerprint& fingerprint) const { fingerprint.add(phase_); }

 private:
  struct WarpLanes {
    LaneMask arrived = 0;      // In the present phase.
    LaneMask yet_to_wait = 0;  // Since their latest arrival.
  };

  std::vector<Warp>* warps_;
  ClusterChecks* checks_;
  FindingLog* log_;
  int agent_ = 0;
  Time phase_ = 0;
  bool has_arrivals_ = false;
  std::vector<WarpLanes> lanes_;
  Meeting arriving_;
  Meeting completed_;
};

}  // namespace quantcheck::sim
