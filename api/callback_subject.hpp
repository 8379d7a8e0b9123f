// A kernel in the caller's own process, such as a Python function. It gets the same trials as a plug-in's.
#pragma once

#include "device/plugin.hpp"
#include "device/simulation/staged_simulator.hpp"

namespace quantcheck::api {

class CallbackSubject : public Subject {
 public:
  // Without a card's name, its launches on the simulator meet a small card and a full-sized one.
  CallbackSubject(const LoadedKernel& kernel, std::string card, bool takes_samples)
      : Subject(kernel.info), kernel_(kernel.raw), card_(std::move(card)), takes_samples_(takes_samples) {}

  [[nodiscard]] Abilities abilities() const override;

  // Throws Unsupported if a step returns QC_INTERRUPTED.
  Outcome run(const Job& job) override;
  [[nodiscard]] bool has_launched() const { return has_launched_; }

 private:
  qc_kernel kernel_;
  std::string card_;
  bool takes_samples_;
  bool has_launched_ = false;
};

// Within a run step: see qc_note_copied_output.
void note_copied_output(const std::string& output);

// Within a step of such a kernel, the trial chooses the card and the seed, and takes the findings.
CardProperties select_simulated_card(const std::string& card, const std::string& ptxas);
StagedResult launch_on_simulator(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed);

}  // namespace quantcheck::api
