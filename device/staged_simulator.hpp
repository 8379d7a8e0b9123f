// Runs PTX on the host's memory, as Triton's launches need: each launch copies its buffers to the simulator and back.
#pragma once

#include "device/backend.hpp"
#include "device/installation.hpp"

namespace quantcheck {

struct StagedBuffer {
  std::string name;
  std::span<std::byte> bytes;
  bool is_uninitialised = false;
  std::vector<std::size_t> pointers;  // The parameters that hold an offset into it, and become addresses.
};

struct StagedResult {
  std::vector<Finding> findings;
  bool completed = false;  // Otherwise the buffers are as they were.
};

class StagedSimulator {
 public:
  explicit StagedSimulator(const Installation& installation)
      : device_(make_simulator_backend(installation.simulator())) {}

  StagedResult run(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed,
                   std::uint64_t instruction_budget);

 private:
  void launch_and_copy_back(PtxLaunch launch, const std::vector<StagedBuffer>& buffers);

  std::unique_ptr<Backend> device_;
};

}  // namespace quantcheck
