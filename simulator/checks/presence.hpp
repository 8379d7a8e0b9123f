// A block's shared memory exists only while the block runs. Whatever uses it from outside, another block or a bulk
// copy, must be ordered after the block's start and before its exit.
#pragma once

#include <map>
#include <vector>

#include "simulator/checks/finding_log.hpp"
#include "simulator/checks/happens_before.hpp"

namespace quantcheck::sim {

class PresenceCheck {
 public:
  PresenceCheck(const Launch& launch, const HappensBefore& order, FindingLog& log)
      : launch_(&launch), order_(&order), log_(&log) {}

  void start();
  void on_shared_access(const Access& access);
  // A cluster's barrier shows that blocks are present even if it is relaxed, and so orders no memory.
  void on_cluster_arrival(int warp, const Epoch& phase);
  void on_block_exit(int block);

 private:
  struct Use {
    Place place;
    std::array<Epoch, 3> ends;  // It is over for whoever knows any of them.
  };

  struct BlockState {
    std::map<std::pair<int, int>, Use> uses;  // The latest for each warp and mbarrier.
    bool has_exited = false;
  };

  [[nodiscard]] bool knows_of_start(int warp, int block) const;
  void report(const Place& place, int block, const char* cause);

  const Launch* launch_;
  const HappensBefore* order_;
  FindingLog* log_;
  std::vector<BlockState> blocks_;
  std::vector<Epoch> next_phases_;  // For each warp: the phase of the cluster's barrier at which it will arrive next.
};

}  // namespace quantcheck::sim
