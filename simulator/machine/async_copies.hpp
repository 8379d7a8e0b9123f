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
  void wait(ClusterMemory& memory, LaneMask lanes, std::uint64_t newest);
  void deliver_all(ClusterMemory& memory, LaneMask lanes) {
    commit(lanes);
    wait(memory, lanes, 0);
  }

 private:
  struct Copy {
    Request target;
    Payload payload;
    Lanes<std::uint32_t> groups;
  };

  std::list<Copy> pending_;
  std::list<Copy> spare_;             // A copy is large and aligned, so allocating one would cost more than making it.
  Lanes<std::uint32_t> committed_{};  // Groups belong to threads, not to warps.
};

}  // namespace quantcheck::sim
