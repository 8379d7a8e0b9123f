#pragma once

#include <string>
#include <vector>

#include "simulator/machine/architecture.hpp"

namespace quantcheck::sim {

struct Settings {
  std::uint64_t seed = 1;
  int threads = 1;
  Architecture architecture = kArchitectures[0];
  std::uint64_t instruction_budget = 0;
  bool counts_traffic = false;
  std::uint64_t sampled_blocks = 0;
  std::vector<std::uint64_t> capacities{0};  // Of each device, in bytes.
};

// From the variables that sim.h names. Throws an Abort for a value that makes no sense.
Settings read_settings();

}  // namespace quantcheck::sim
