#include "device/staged_simulator.hpp"

#include <deque>

#include "device/guarded_buffer.hpp"
#include "device/steps.hpp"

namespace quantcheck {

void StagedSimulator::launch_and_copy_back(PtxLaunch launch, const std::vector<StagedBuffer>& buffers) {
  std::deque<GuardedBuffer> copies;
  for (const StagedBuffer& buffer : buffers) {
    const Index size = std::ssize(buffer.bytes);
    std::byte* const copy = copies.emplace_back(*device_, buffer.name, size).data();
    device_->upload(copy, buffer.bytes);
    if (buffer.is_uninitialised) device_->mark_undefined(copy, size);
    for (const std::size_t parameter : buffer.pointers)
      launch.parameters.at(parameter) += reinterpret_cast<std::uintptr_t>(copy);
  }
  device_->launch_ptx(launch);
  device_->synchronise();
  for (std::size_t i = 0; i < buffers.size(); ++i) device_->download(buffers[i].bytes, copies[i].data());
}

StagedResult StagedSimulator::run(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed,
                                  std::uint64_t instruction_budget) {
  device_->configure(seed, instruction_budget);
  try {
    launch_and_copy_back(std::move(launch), buffers);
    return {device_->take_findings(), true};
  } catch (...) {
    StagedResult failure{explain_failure(*device_, "")};
    device_->reset();
    return failure;
  }
}

}  // namespace quantcheck
