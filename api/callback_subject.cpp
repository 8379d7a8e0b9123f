#include "api/callback_subject.hpp"

#include <dlfcn.h>
#include <quantcheck/library.h>
#include <quantcheck/sim.h>

#include <deque>
#include <mutex>
#include <set>

#include "api/worker.hpp"
#include "device/guarded_buffer.hpp"
#include "device/host_backend.hpp"
#include "device/runner/trial.hpp"
#include "device/simulation/cards.hpp"
#include "device/steps.hpp"
#include "properties/contract.hpp"
#include "reference/errors.hpp"

namespace quantcheck::api {
namespace {

static_assert(QC_GUARD_BYTES == GuardedBuffer::kGuardBytes);

// One trial: host memory, and what the kernel's steps and launches leave behind.
class CallbackTrial : public HostBackend {
 public:
  explicit CallbackTrial(const qc_kernel& kernel) : kernel_(&kernel), outer_(std::exchange(current, this)) {}
  ~CallbackTrial() override { current = outer_; }
  CallbackTrial(const CallbackTrial&) = delete;
  CallbackTrial& operator=(const CallbackTrial&) = delete;

  Outcome run(const Job& job) {
    qc_kernel watched = *kernel_;
    if (watched.plan != nullptr)
      watched.plan = [](void* context, const qc_call* call, qc_plan* plan) {
        return current->note(current->kernel_->plan(context, call, plan), *call);
      };
    if (watched.prepare != nullptr)
      watched.prepare = [](void* context, const qc_call* call) {
        return current->note(current->kernel_->prepare(context, call), *call);
      };
    watched.run = [](void* context, const qc_call* call) {
      return current->note(current->kernel_->run(context, call), *call);
    };
    is_sample = job.is_sample;
    Outcome outcome = is_sample ? sample(watched, job) : run_trial(*this, watched, job).outcome;
    return refusal_ ? Outcome{refusal_} : std::move(outcome);
  }

  void configure(std::uint64_t new_seed, std::uint64_t new_budget) override {
    seed = new_seed;
    instruction_budget = new_budget;
  }
  std::vector<Finding> take_findings() override { return std::exchange(findings, {}); }

  static inline thread_local CallbackTrial* current = nullptr;
  std::uint64_t seed = 0;
  std::uint64_t instruction_budget = 0;
  std::vector<Finding> findings;
  std::set<std::string> copied_outputs;
  bool has_launched = false;
  bool is_sample = false;
  std::string card;
  bool poses_as_small_card = false;

 private:
  // Only small inputs have memory, so that indices are known.
  Outcome sample(const qc_kernel& kernel, const Job& job) {
    constexpr Index kMostKnownBytes = Index{1} << 20;
    CallFrame frame(job);
    std::deque<GuardedBuffer> inputs;
    for (std::size_t i = 0; i < job.arguments.size(); ++i) {
      const Argument& argument = job.arguments[i];
      if (argument.role != Role::kInput || extent_in_bytes(argument) > kMostKnownBytes) continue;
      inputs.emplace_back(*this, argument.name, extent_in_bytes(argument)).write(argument);
      frame.bind(i, inputs.back().data());
    }
    configure(job.seed, job.most_instructions);

    Outcome outcome;
    try {
      prepare_step(kernel, frame);
      has_launched = false;
      run_step(kernel, frame);
      if (!has_launched) outcome.too_large = "it launched nothing";
    } catch (const StepFailure& failure) {
      // It may only have needed a value that a sample lacks.
      outcome.too_large = failure.what();
    }
    // The blocks that were left out might have put the others in order.
    std::erase_if(findings, is_hazard);
    if (!findings.empty()) outcome = {.findings = take_findings()};
    set_aside_limits(outcome, {FindingKind::kOutOfMemory, FindingKind::kTooLarge});
    return outcome;
  }

  int32_t note(int32_t result, const qc_call& call) {
    if (result == QC_INTERRUPTED) throw Unsupported("the check was interrupted");
    // A refusal does not undo what the kernel has already done wrong.
    if (result == QC_REFUSED && findings.empty())
      refusal_ = *call.message == '\0' ? "no reason was given" : call.message;
    return result;
  }

  const qc_kernel* kernel_;
  CallbackTrial* outer_;
  std::optional<std::string> refusal_;
};

// A function that returns a tensor of its own cannot leave any of it unwritten, so those elements get their poison
// back.
void restore_poison(const Contract& contract, const KernelInfo& kernel, const Job& job,
                    const std::set<std::string>& copied, std::byte poison, TensorMap& outputs) {
  if (!contract.marks || copied.empty() || outputs.empty()) return;
  Problem problem{.scalars = job.scalars, .notes = {.arithmetic = kernel.arithmetic}};
  for (const Argument& argument : job.arguments) {
    if (argument.role != Role::kOutput) problem.inputs[argument.name] = argument.value;
  }
  for (const auto& [name, marks] : contract.marks(problem)) {
    if (!copied.contains(name)) continue;
    Tensor& output = outputs.at(name);
    const Index bytes = dtype_size(output.dtype());
    for (Index i = 0; i < std::ssize(marks); ++i) {
      if (marks[i] == Mark::kUntouched) std::ranges::fill(output.bytes().subspan(i * bytes, bytes), poison);
    }
  }
}

Installation installation_of_this_library() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&installation_of_this_library), &library);
  return {std::filesystem::canonical(library.dli_fname).parent_path().parent_path().parent_path() / "bin" /
          "quantcheck"};
}

std::mutex simulator_mutex;

StagedSimulator& staged_simulator() {
  static StagedSimulator simulator(installation_of_this_library());
  return simulator;
}

}  // namespace

TrialReply run_callback_trial(const qc_kernel& kernel, const TrialRequest& request) {
  CallbackTrial trial(kernel);
  trial.card = request.card;
  trial.poses_as_small_card = request.poses_as_small_card;
  Outcome outcome = trial.run(request.job);
  return {std::move(outcome), trial.has_launched, trial.copied_outputs};
}

// Without a sample's estimate, the sizes decide what can be afforded. Every tensor is copied several times on the host.
Subject::Abilities CallbackSubject::abilities() const {
  if (info().device == DeviceKind::kSim)
    return {
        .samples_addresses = takes_samples_, .has_two_cards = card_.empty(), .most_work = 0x1p22, .most_bytes = 0x1p22};
  if (info().device == DeviceKind::kGpu) return {.most_work = 0x1p37, .most_bytes = 0x1p27};
  return {.most_work = kMostHostWork, .most_bytes = kMostHostBytes};
}

Outcome CallbackSubject::run(const Job& job) {
  constexpr Index kMostBytes = Index{1} << 30;
  const auto is_huge = [](const Argument& argument) { return extent_in_bytes(argument) > kMostBytes; };
  if (!job.is_sample && std::ranges::any_of(job.arguments, is_huge)) return {"only plug-ins are given huge cases"};
  // Both cards are in one process. Launch code may size its scratch memory once, so it meets the larger card first.
  TrialRequest request{job, card_, card_.empty() && !job.on_full_card && has_launched_};
  request.job.may_synchronise = true;  // There is no stream to capture.
  TrialReply reply =
      worker_ == nullptr ? run_callback_trial(kernel_, request) : run_in_worker(worker_, kernel_, request);
  has_launched_ = has_launched_ || reply.has_launched;

  Outcome outcome = std::move(reply.outcome);
  for (std::size_t i = 0; i < outcome.runs.size(); ++i)
    restore_poison(*contract_, info(), job, reply.copied_outputs, kPoisons.at(i), outcome.runs[i]);
  for (std::size_t i = 0; i < outcome.others.size(); ++i)
    restore_poison(*contract_, info(), job.others.at(i), reply.copied_outputs, kPoisons[0], outcome.others[i]);
  return outcome;
}

void note_copied_output(const std::string& output) {
  require(CallbackTrial::current != nullptr, "only a step under qc_check has outputs");
  CallbackTrial::current->copied_outputs.insert(output);
}

CardProperties select_simulated_card(const std::string& card, const std::string& ptxas) {
  const std::scoped_lock lock(simulator_mutex);
  const CallbackTrial* const trial = CallbackTrial::current;
  CardProperties properties = staged_simulator().select_card(trial == nullptr ? card : trial->card, ptxas);
  // It stays the full-sized one, since launch code may have kept that one's number.
  if (trial != nullptr && trial->poses_as_small_card) properties.multiprocessors = kSmallCardMultiprocessors;
  return properties;
}

StagedResult launch_on_simulator(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed) {
  const std::scoped_lock lock(simulator_mutex);
  StagedSimulator& simulator = staged_simulator();
  CallbackTrial* const trial = CallbackTrial::current;
  if (trial == nullptr) return simulator.run(std::move(launch), buffers, seed, QC_SIM_DEFAULT_BUDGET);
  StagedResult result = trial->is_sample
                            ? simulator.sample(std::move(launch), buffers, trial->seed, trial->instruction_budget)
                            : simulator.run(std::move(launch), buffers, trial->seed, trial->instruction_budget);
  trial->has_launched = true;
  std::ranges::move(std::exchange(result.findings, {}), std::back_inserter(trial->findings));
  return result;
}

}  // namespace quantcheck::api
