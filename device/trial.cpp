#include "device/trial.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "device/guarded_buffer.hpp"
#include "device/steps.hpp"

namespace quantcheck {
namespace {

class Trial {
 public:
  Trial(Backend& backend, const qc_kernel& kernel, const Job& job, Outcome& outcome)
      : backend_(&backend), kernel_(&kernel), job_(&job), outcome_(&outcome), frame_(job) {}

  void run() {
    frame_.call.stream = backend_->stream();
    const Planned plan = plan_step(*kernel_, frame_);
    outcome_->refusal = plan.refusal;
    if (plan.refusal) return;
    allocate(plan);
    if (job_->sampled) return run_sample();
    reset(0);
    prepared().poison(kPoisons[0]);
    prepare_step(*kernel_, frame_);
    backend_->synchronise();
    prepared_bytes_ = read_prepared();
    workspace().poison(kPoisons[0]);
    const Backend::Work direct = [&] { run_step(*kernel_, frame_); };
    direct();
    if (!collect()) return;

    stage = job_->may_synchronise ? "in the second run, " : "under stream capture, ";
    const Backend::Work again = job_->may_synchronise ? direct : backend_->capture(direct);
    if (has_escaped("ran at once, and so is missing from the graph")) return;
    backend_->synchronise();
    reset(1);
    again();
    collect();
  }

  const char* stage = "";

 private:
  GuardedBuffer& prepared() { return buffers_[job_->arguments.size()]; }
  GuardedBuffer& workspace() { return buffers_.back(); }

  void allocate(const Planned& plan) {
    for (const Argument& argument : job_->arguments) {
      const GuardedBuffer& buffer =
          buffers_.emplace_back(*backend_, argument.name, extent_in_bytes(argument), job_->bare);
      frame_.bind(buffers_.size() - 1, buffer.data());
    }
    frame_.call.prepared = buffers_.emplace_back(*backend_, "prepared", plan.prepared_bytes, job_->bare).data();
    frame_.call.workspace = buffers_.emplace_back(*backend_, "workspace", plan.workspace_bytes, job_->bare).data();
  }

  // Outputs and the workspace stay untouched, and so cost no memory.
  void run_sample() {
    constexpr std::uint64_t kSampledBlocks = 48;
    constexpr std::uint64_t kSampledInstructions = 20'000'000;
    backend_->configure(job_->seed, instruction_budget(*job_));
    for (std::size_t i = 0; i < job_->arguments.size(); ++i) {
      if (job_->arguments[i].role != Role::kOutput) buffers_[i].write(job_->arguments[i]);
    }
    prepare_step(*kernel_, frame_);
    backend_->configure(job_->seed, kSampledInstructions);
    backend_->sample_blocks(kSampledBlocks);
    run_step(*kernel_, frame_);
    backend_->synchronise();
  }

  bool has_escaped(const char* consequence) {
    const std::string work = backend_->find_escaped_work();
    if (work.empty()) return false;
    outcome_->findings.push_back(
        {"escaped_stream", fmt::format("{}{} is not ordered on the caller's stream: it {}", stage, work, consequence)});
    return true;
  }

  // The two seeds give opposite orders of blocks and warps.
  void reset(int run) {
    backend_->configure(job_->seed ^ run, instruction_budget(*job_));
    for (std::size_t i = 0; i < job_->arguments.size(); ++i) {
      const Argument& argument = job_->arguments[i];
      argument.role == Role::kOutput ? buffers_[i].poison(kPoisons.at(run)) : buffers_[i].write(argument);
    }
    workspace().poison(kPoisons.at(run));
  }

  // Prepared data may hold garbage that is never used, so reading it here must raise no finding.
  Tensor read_prepared() {
    std::ranges::move(backend_->take_findings(), std::back_inserter(outcome_->findings));
    Tensor bytes = prepared().read_bytes();
    backend_->take_findings();
    return bytes;
  }

  void verify_unchanged(const Argument& input, const Tensor& now) {
    if (now == input.value) return;
    const Index element =
        (std::ranges::mismatch(now.bytes(), input.value.bytes()).in1 - now.bytes().begin()) / dtype_size(now.dtype());
    outcome_->findings.push_back(
        {"input_changed", fmt::format("the input {}{} was changed from {} to {}", input.name,
                                      now.spec().position(element), input.value.at(element), now.at(element))});
  }

  // Returns whether nothing was found.
  bool collect() {
    has_escaped("may still be running when that stream is done");
    backend_->synchronise();
    TensorMap outputs;
    for (std::size_t i = 0; i < job_->arguments.size(); ++i) {
      const Argument& argument = job_->arguments[i];
      Tensor now = buffers_[i].read(argument);
      if (argument.role == Role::kInput) {
        verify_unchanged(argument, now);
      } else {
        outputs[argument.name] = std::move(now);
      }
    }
    outcome_->runs.push_back(std::move(outputs));
    for (const GuardedBuffer& buffer : buffers_) {
      if (std::optional<Finding> stray = buffer.check_guards()) outcome_->findings.push_back(*stray);
    }
    if (read_prepared() != prepared_bytes_)
      outcome_->findings.push_back(
          {"input_changed", "the run step changed the prepared data, which calls on other streams share"});
    return outcome_->findings.empty();
  }

  Backend* backend_;
  const qc_kernel* kernel_;
  const Job* job_;
  Outcome* outcome_;
  CallFrame frame_;
  Tensor prepared_bytes_;
  std::deque<GuardedBuffer> buffers_;  // The arguments, then the prepared data, then the workspace.
};

// Blocks that were left out explain a wait that never ends, and any address that comes from memory.
void keep_certain_findings(Outcome& outcome) {
  const auto is_certain = [](const Finding& finding) {
    return finding.kind == "out_of_bounds" || finding.kind == "bad_launch";
  };
  if (outcome.findings.empty()) return;
  if (std::ranges::count(outcome.findings, "uninitialised", &Finding::kind) == 0 &&
      is_certain(outcome.findings.back())) {
    outcome.findings = {outcome.findings.back()};
    return;
  }
  outcome.refusal = "a huge case, of which only some blocks run, gave no verdict: " + outcome.findings.back().kind;
  outcome.findings.clear();
}

}  // namespace

TrialResult run_trial(Backend& backend, const qc_kernel& kernel, const Job& job) {
  TrialResult result;
  Trial trial(backend, kernel, job, result.outcome);
  try {
    trial.run();
    result.spoiled_process = std::ranges::count(result.outcome.findings, "out_of_bounds", &Finding::kind) != 0;
  } catch (...) {
    std::ranges::move(explain_failure(backend, trial.stage), std::back_inserter(result.outcome.findings));
    result.spoiled_process = true;
  }
  if (job.sampled) keep_certain_findings(result.outcome);
  result.spoiled_process = result.spoiled_process || job.sampled;
  return result;
}

}  // namespace quantcheck
