// What all blocks of one launch share.
#pragma once

#include <atomic>
#include <vector>

#include "simulator/checks/flags.hpp"
#include "simulator/machine/architecture.hpp"
#include "simulator/machine/global_memory.hpp"
#include "simulator/program/program.hpp"

namespace quantcheck::sim {

struct Launch {
  const Program* program;
  LaunchShape shape;
  Architecture architecture;
  GlobalMemory* memory;
  std::vector<Region> parameters;
  std::uint64_t seed;
  std::uint64_t instruction_budget;
  bool counts_traffic;
  std::uint64_t sampled_blocks;  // If not 0, a larger grid runs only so many of its blocks.
  Flags flags;
  std::atomic<std::uint64_t> bank_conflicts = 0;

  [[nodiscard]] int warps_per_block() const { return static_cast<int>((volume(shape.block) + kLanes - 1) / kLanes); }
};

}  // namespace quantcheck::sim
