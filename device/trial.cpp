#include "device/trial.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "device/guarded_buffer.hpp"

namespace quantcheck {
namespace {

// NaN in every floating type; then a large finite number, for the comparisons and maxima that drop a NaN.
constexpr std::array kPoisons{std::byte{0xff}, std::byte{0x7b}};

class StepFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// For each launch on the simulator. The built-in kernels stay far below it.
std::uint64_t instruction_budget(const Job& job) {
  constexpr std::uint64_t kLeast = 100'000'000;
  constexpr std::uint64_t kPerElement = 4000;
  std::uint64_t elements = 0;
  for (const Argument& argument : job.arguments) elements += argument.spec.elements();
  return kLeast + kPerElement * elements;
}

class Trial {
 public:
  Trial(Backend& backend, const qc_kernel& kernel, const Job& job, Outcome& outcome)
      : backend_(&backend), kernel_(&kernel), job_(&job), outcome_(&outcome), frame_(job) {}

  void run() {
    frame_.call.stream = backend_->stream();
    qc_plan plan{.struct_size = sizeof(qc_plan)};
    const int32_t planned =
        kernel_->plan == nullptr ? int32_t{QC_OK} : kernel_->plan(kernel_->context, &frame_.call, &plan);
    if (planned == QC_REFUSED) {
      outcome_->refusal = frame_.message().empty() ? "no reason was given" : frame_.message();
      return;
    }
    require_success(planned, "plan");
    allocate(plan);

    reset(0);
    prepared().poison(kPoisons[0]);
    if (kernel_->prepare != nullptr) require_success(kernel_->prepare(kernel_->context, &frame_.call), "prepare");
    backend_->synchronise();
    prepared_bytes_ = read_prepared();
    workspace().poison(kPoisons[0]);
    const Backend::Work direct = [&] { require_success(kernel_->run(kernel_->context, &frame_.call), "run"); };
    direct();
    if (!collect()) return;

    stage = job_->may_synchronise ? "in the second run, " : "under stream capture, ";
    const Backend::Work again = job_->may_synchronise ? direct : backend_->capture(direct);
    backend_->synchronise();
    reset(1);
    again();
    collect();
  }

  const char* stage = "";

 private:
  GuardedBuffer& prepared() { return buffers_[job_->arguments.size()]; }
  GuardedBuffer& workspace() { return buffers_.back(); }

  void require_success(int32_t result, const char* step) const {
    if (result != QC_OK) throw StepFailure(fmt::format("the {} step failed: {}", step, frame_.message()));
  }

  void allocate(const qc_plan& plan) {
    constexpr std::size_t kMostBytes = std::size_t{1} << 40;
    if (std::max(plan.prepared_bytes, plan.workspace_bytes) > kMostBytes)
      throw StepFailure("the plan step asks for more than a terabyte");
    for (const Argument& argument : job_->arguments) {
      const GuardedBuffer& buffer = buffers_.emplace_back(*backend_, argument.name, extent_in_bytes(argument));
      frame_.bind(buffers_.size() - 1, buffer.data());
    }
    frame_.call.prepared = buffers_.emplace_back(*backend_, "prepared", static_cast<Index>(plan.prepared_bytes)).data();
    frame_.call.workspace =
        buffers_.emplace_back(*backend_, "workspace", static_cast<Index>(plan.workspace_bytes)).data();
  }

  void reset(int run) {
    backend_->configure(job_->seed + run, instruction_budget(*job_));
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

}  // namespace

TrialResult run_trial(Backend& backend, const qc_kernel& kernel, const Job& job) {
  TrialResult result;
  Trial trial(backend, kernel, job, result.outcome);
  Finding failure;
  try {
    trial.run();
    result.spoiled_process = std::ranges::count(result.outcome.findings, "out_of_bounds", &Finding::kind) != 0;
    return result;
  } catch (const StepFailure& error) {
    failure = {"step_failed", fmt::format("{}{}", trial.stage, error.what())};
  } catch (const DeviceError& error) {
    failure = {"cuda_error", fmt::format("{}CUDA reports: {}", trial.stage, error.what())};
  } catch (const std::bad_alloc&) {
    failure = {"out_of_memory", "the device has too little memory for this case", Status::kUnchecked};
  }
  // The simulator's finding is the cause, and the error only its effect.
  std::vector<Finding> causes = backend.take_findings();
  if (causes.empty()) causes.push_back(failure);
  std::ranges::move(causes, std::back_inserter(result.outcome.findings));
  result.spoiled_process = true;
  return result;
}

}  // namespace quantcheck
