// A kernel in the caller's own process, such as a Python function. It gets the same trials as a plug-in's.
#pragma once

#include <quantcheck/library.h>

#include <set>

#include "device/plugin.hpp"
#include "device/simulation/staged_simulator.hpp"
#include "properties/contract.hpp"

namespace quantcheck::api {

struct TrialRequest {
  Job job;
  std::string card;
  bool poses_as_small_card = false;
};

struct TrialReply {
  Outcome outcome;
  bool has_launched = false;
  std::set<std::string> copied_outputs;  // See qc_note_copied_output.
};

// In this process. Throws Unsupported if a step returns QC_INTERRUPTED.
TrialReply run_callback_trial(const qc_kernel& kernel, const TrialRequest& request);

class CallbackSubject : public Subject {
 public:
  // Without a card's name, its launches on the simulator meet a small card and a full-sized one.
  // With the hook `worker` it may run in another process. `own` replaces the contract that the kernel names.
  CallbackSubject(const LoadedKernel& kernel, std::string card, bool takes_samples, qc_hook* worker = nullptr,
                  const Contract* own = nullptr)
      : Subject(kernel.info),
        kernel_(kernel.raw),
        card_(std::move(card)),
        takes_samples_(takes_samples),
        worker_(worker),
        contract_(own != nullptr ? own : &contract_of(kernel.info)) {}

  [[nodiscard]] Abilities abilities() const override;

  // Throws Unsupported if a step returns QC_INTERRUPTED.
  Outcome run(const Job& job) override;
  [[nodiscard]] const Contract& contract() const { return *contract_; }
  [[nodiscard]] bool has_launched() const { return has_launched_; }

 private:
  qc_kernel kernel_;
  std::string card_;
  bool takes_samples_;
  qc_hook* worker_;
  const Contract* contract_;
  bool has_launched_ = false;
};

// Within a run step: see qc_note_copied_output.
void note_copied_output(const std::string& output);

// Within a step of such a kernel, the trial chooses the card and the seed, and takes the findings.
CardProperties select_simulated_card(const std::string& card, const std::string& ptxas);
StagedResult launch_on_simulator(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed);

}  // namespace quantcheck::api
