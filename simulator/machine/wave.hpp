// Launches that the card runs at the same time: those of independent streams or branches of a graph, and programmatic
// dependent launches beside their predecessors. Their rounds coincide, and the commits of their blocks are mixed.
#pragma once

#include "simulator/machine/grid.hpp"
#include "simulator/machine/thread_pool.hpp"

namespace quantcheck::sim {

struct WaveMember {
  std::unique_ptr<Launch> launch;
  std::optional<std::size_t> predecessor;  // An earlier member, which must release it before it starts.
};

using Wave = std::vector<WaveMember>;

// One result for each member. A launch that aborts ends them all.
std::vector<LaunchResult> run_wave(const Wave& wave, ThreadPool& pool, Journal& journal);

}  // namespace quantcheck::sim
