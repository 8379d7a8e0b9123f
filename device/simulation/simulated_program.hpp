// Runs an unchanged program with the simulator in place of CUDA's libraries.
#pragma once

#include "device/installation.hpp"
#include "device/process.hpp"
#include "device/subject.hpp"

namespace quantcheck {

struct SimulatedRun {
  Ending ending;
  std::vector<Finding> findings;
  std::uint64_t launches = 0;
  std::uint64_t warp_instructions = 0;
  std::uint64_t library_calls = 0;
};

// The command's environment may hold the settings that sim.h names.
SimulatedRun run_simulated(const Installation& installation, Command command);

}  // namespace quantcheck
