// Runs PTX on the host's memory, as Triton's launches need: each launch copies its buffers to the simulator and back.
#pragma once

#include "device/backend.hpp"
#include "device/installation.hpp"
#include "device/library.hpp"

namespace quantcheck {

struct StagedBuffer {
  std::string name;
  std::span<std::byte> bytes;
  bool is_uninitialised = false;
  std::vector<std::size_t> pointers;  // The parameters that hold an offset into it, and become addresses.
  // Empty, or a flag for each byte that is 1 where it was never written. The launch brings them up to date.
  std::span<std::uint8_t> unwritten;
  bool holds_pointers = false;  // Its 64-bit words that are addresses in the launch's buffers are translated.
  Index unknown_bytes = 0;      // In a sample, the size of a buffer that has no `bytes`.
};

struct StagedResult {
  std::vector<Finding> findings;
  bool completed = false;  // Otherwise the buffers are as they were.
};

class StagedSimulator {
 public:
  explicit StagedSimulator(const Installation& installation);

  // Without a card's name, it is the full-sized one. `ptxas` may be empty too.
  CardProperties select_card(const std::string& card, const std::string& ptxas);

  StagedResult run(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed,
                   std::uint64_t instruction_budget);
  // Runs only some blocks, and leaves the buffers as they are.
  StagedResult sample(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed,
                      std::uint64_t instruction_budget);

 private:
  StagedResult attempt(const Backend::Work& work, std::uint64_t seed, std::uint64_t instruction_budget);
  void launch_and_copy_back(PtxLaunch launch, const std::vector<StagedBuffer>& buffers);
  void launch_in_part(PtxLaunch launch, const std::vector<StagedBuffer>& buffers);

  std::unique_ptr<Backend> device_;
  Library simulator_;
};

}  // namespace quantcheck
