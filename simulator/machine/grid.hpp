// Runs a launch in rounds. In a round the resident blocks run side by side, each against memory as the round found it,
// up to their next global atomic or volatile access. Then, one block at a time in seeded order, stores are committed
// and those accesses are made. So nothing depends on the number of host threads, and blocks may wait for each other.
#pragma once

#include "simulator/checks/footprint.hpp"
#include "simulator/machine/launch.hpp"
#include "simulator/machine/thread_pool.hpp"

namespace quantcheck::sim {

struct LaunchResult {
  std::vector<Finding> findings;
  bool aborted = false;  // By the last finding.
  std::uint64_t statements = 0;
  std::string printed;
};

// Adds its accesses to `footprint`.
LaunchResult run_grid(Launch& launch, ThreadPool& pool, Footprint& footprint);

}  // namespace quantcheck::sim
