// What all blocks of one launch share.
#pragma once

#include <atomic>
#include <vector>

#include "simulator/checks/flags.hpp"
#include "simulator/machine/card.hpp"
#include "simulator/machine/global_memory.hpp"
#include "simulator/program/program.hpp"

namespace quantcheck::sim {

struct RaceReplay;

// On the whole card at once.
inline std::uint64_t resident_clusters(const Program& program, const LaunchShape& shape, const Card& card) {
  const int occupancy =
      card.occupancy(program.resources, static_cast<int>(volume(shape.block)), shape.dynamic_shared_bytes);
  return card.resident_clusters(occupancy, volume(shape.cluster_extent()));
}

struct Launch {
  const Program* program;
  LaunchShape shape;
  Card card;
  GlobalMemory* memory;
  std::vector<Region> parameters;
  std::uint64_t seed = 0;
  std::uint64_t instruction_budget = 0;
  bool counts_traffic = false;
  std::uint64_t sampled_blocks = 0;  // If not 0, a larger grid runs only so many of its blocks, or clusters.
  // Set while it runs a second time, to show that some races are harmless. Nothing else is unknown then.
  const RaceReplay* replay = nullptr;
  bool dependency_met = true;  // Otherwise griddepcontrol.wait blocks.
  Flags flags;
  std::atomic<std::uint64_t> bank_conflicts = 0;

  [[nodiscard]] bool is_replay() const { return replay != nullptr; }
  [[nodiscard]] int warps_per_block() const { return static_cast<int>((volume(shape.block) + kLanes - 1) / kLanes); }
  [[nodiscard]] int blocks_per_cluster() const { return static_cast<int>(volume(shape.cluster_extent())); }
  [[nodiscard]] int warps_per_cluster() const { return blocks_per_cluster() * warps_per_block(); }
  // The rank of a warp's block in its cluster.
  [[nodiscard]] int block_of(int warp) const { return warp / warps_per_block(); }
  // It is the first agent after the warps (checks/clock.hpp).
  [[nodiscard]] int cluster_barrier_agent() const { return warps_per_cluster(); }
};

}  // namespace quantcheck::sim
