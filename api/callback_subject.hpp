// A kernel in the caller's own process, such as a Python function. It gets the same trials as a plug-in's.
#pragma once

#include "device/plugin.hpp"
#include "device/staged_simulator.hpp"

namespace quantcheck::api {

class CallbackSubject : public Subject {
 public:
  explicit CallbackSubject(const LoadedKernel& kernel) : Subject(kernel.info), kernel_(kernel.raw) {}

  // Throws Unsupported if a step returns QC_INTERRUPTED.
  Outcome run(const Job& job) override;
  [[nodiscard]] bool has_launched() const { return has_launched_; }

 private:
  qc_kernel kernel_;
  bool has_launched_ = false;
};

// Within a step of such a kernel, the trial chooses the seed and takes the findings.
StagedResult launch_on_simulator(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed);

}  // namespace quantcheck::api
