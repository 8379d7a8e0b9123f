// A warp's outstanding cp.async copies. Each arrives as late as it may: at the wait that covers it.
#pragma once

#include <list>

#include "simulator/machine/cluster_memory.hpp"

namespace quantcheck::sim {

class AsyncCopies {
 public:
  void reset();
  void issue(ClusterMemory& memory, const Request& target, const Payload& payload);
  void commit(LaneMask lanes);
  // Delivers all but the lanes' latest `newest` groups.
  void wait(ClusterMemory& memory, HappensBefore& order, int warp, LaneMask lanes, std::uint64_t newest);
  // For cp.async.mbarrier.arrive. It delivers them all at once, but only who knows the result may count on that.
  Epoch hand_over(ClusterMemory& memory, HappensBefore& order, int warp, LaneMask lanes);

 private:
  struct Copy {
    Request target;
    Payload payload;
    Lanes<std::uint32_t> groups;
  };

  void deliver(ClusterMemory& memory, LaneMask lanes, std::uint64_t newest, const WarpView* view);

  std::optional<Epoch> next_handover_;
  std::list<Copy> pending_;
  std::list<Copy> spare_;             // A copy is large and aligned, so allocating one would cost more than making it.
  Lanes<std::uint32_t> committed_{};  // Groups belong to threads, not to warps.
};

}  // namespace quantcheck::sim
