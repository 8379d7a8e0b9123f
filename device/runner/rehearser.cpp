#include "device/runner/rehearser.hpp"

#include <quantcheck/sim.h>

#include <set>

#include "device/repetition.hpp"
#include "device/runner/placed_call.hpp"

namespace quantcheck {
namespace {

// Without guard zones, as nothing is ever written to it.
class DryMemory {
 public:
  explicit DryMemory(Backend& backend) : backend_(&backend) {}
  ~DryMemory() {
    for (std::byte* block : blocks_) backend_->free(block);
  }
  DryMemory(const DryMemory&) = delete;
  DryMemory& operator=(const DryMemory&) = delete;

  std::byte* allocate(Index bytes) { return blocks_.emplace_back(backend_->allocate(std::max<Index>(1, bytes))); }

 private:
  Backend* backend_;
  std::vector<std::byte*> blocks_;
};

void fill_input(void* argument, std::uint64_t offset, void* bytes, std::size_t size) {
  write_repeated(*static_cast<const Argument*>(argument), static_cast<Index>(offset),
                 {static_cast<std::byte*>(bytes), size});
}

void fold_result(void* folder, std::uint64_t offset, void* bytes, std::size_t size) {
  static_cast<OutputFolder*>(folder)->add(static_cast<Index>(offset), {static_cast<const std::byte*>(bytes), size});
}

}  // namespace

void Rehearser::launch_dry(const qc_kernel& kernel, const Job& job, DryRun& result) {
  CallFrame frame(job);
  frame.call.stream = backend_->stream();
  const Planned plan = plan_step(kernel, frame);
  if (plan.refusal) {
    result.result = DryRun::kRefused;
    return;
  }
  result.prepared_bytes = plan.prepared_bytes;
  result.workspace_bytes = plan.workspace_bytes;
  DryMemory memory(*backend_);
  for (std::size_t i = 0; i < job.arguments.size(); ++i)
    frame.bind(i, memory.allocate(extent_in_bytes(job.arguments[i])));
  frame.call.prepared = memory.allocate(plan.prepared_bytes);
  frame.call.workspace = memory.allocate(plan.workspace_bytes);
  prepare_step(kernel, frame);
  run_step(kernel, frame);
  backend_->synchronise();
}

DryRun Rehearser::run_dry(const qc_kernel& kernel, const Job& job) {
  constexpr std::size_t kMostListed = 24;
  DryRun result;
  QUANTCHECK_FIND(simulator_, qc_sim_dry_run)(1);
  std::vector<Finding> findings;
  try {
    launch_dry(kernel, job, result);
    findings = backend_->take_findings();
  } catch (...) {
    findings = explain_failure(*backend_, "");
    backend_->clear_error();
  }
  std::erase_if(findings, is_hazard);
  if (has_kind(findings, FindingKind::kTooLarge) || has_kind(findings, FindingKind::kOutOfMemory)) {
    result.result = DryRun::kTooLarge;
    result.failure = findings.front().kind;
  } else if (!findings.empty()) {
    result.result = DryRun::kFailed;
    result.failure = findings.front().kind;
  }

  // A loop of launches shows its first few, and then only functions that are new.
  std::set<LaunchRecord> distinct;
  std::set<std::string_view> functions;
  auto* const get_launch = QUANTCHECK_FIND(simulator_, qc_sim_get_launch);
  for (; const qc_sim_launch* raw = get_launch(result.launch_count); ++result.launch_count) {
    if (!functions.insert(raw->function).second && distinct.size() >= kMostListed) continue;
    distinct.insert({raw->function,
                     {raw->grid[0], raw->grid[1], raw->grid[2]},
                     {raw->block[0], raw->block[1], raw->block[2]},
                     static_cast<Index>(raw->shared_bytes)});
  }
  result.launches.assign(distinct.begin(), distinct.end());
  return result;
}

void Rehearser::sample(const qc_kernel& kernel, const Job& job, Outcome& outcome) {
  QUANTCHECK_FIND(simulator_, qc_sim_sample_blocks)(kSampledBlocks);
  const PlacedCall call(*backend_, kernel, job, backend_->stream());
  outcome.refusal = call.refusal();
  if (call.refusal()) return;
  for (std::size_t i = 0; i < job.arguments.size(); ++i) {
    if (job.arguments[i].role != Role::kOutput)
      QUANTCHECK_FIND(simulator_, qc_sim_fill_on_demand)(call.tensor(i).data(), fill_input,
                                                         const_cast<Argument*>(&job.arguments[i]));
  }
  backend_->configure(job.seed, job.most_instructions);

  // Each step is a sample of its own, so that `prepare` cannot spend the budget of `run`.
  qc_sim_sample summary{.struct_size = sizeof(summary)};
  for (const auto step : {prepare_step, run_step}) {
    QUANTCHECK_FIND(simulator_, qc_sim_sample_blocks)(kSampledBlocks);
    auto* const set_constant = QUANTCHECK_FIND(simulator_, qc_sim_set_constant);
    for (std::size_t i = 0; i < job.arguments.size(); ++i)
      set_constant(call.tensor(i).data(), job.arguments[i].role == Role::kInput || step == prepare_step ? 1 : 0);
    set_constant(call.prepared().data(), step == run_step ? 1 : 0);
    set_constant(call.workspace().data(), 0);
    step(kernel, call.frame());
    backend_->synchronise();
    QUANTCHECK_FIND(simulator_, qc_sim_get_sample)(&summary);
    outcome.whole_instructions += summary.whole_instructions;
  }

  for (std::size_t i = 0; i < job.arguments.size(); ++i) {
    if (job.arguments[i].role == Role::kInput) continue;
    const auto reach = static_cast<Index>(QUANTCHECK_FIND(simulator_, qc_sim_get_reach)(call.tensor(i).data()));
    if (summary.left_work_undone == 0 && reach < call.tensor(i).bytes() && job.arguments[i].role == Role::kOutput)
      outcome.falls_short = true;
    if (job.arguments[i].period.empty()) continue;
    OutputFolder folder(job.arguments[i]);
    QUANTCHECK_FIND(simulator_, qc_sim_visit_results)(call.tensor(i).data(), fold_result, &folder);
    outcome.folded[job.arguments[i].name] = folder.take();
  }
  outcome.findings = backend_->take_findings();
}

TrialResult Rehearser::run_sample(const qc_kernel& kernel, const Job& job) {
  TrialResult result;
  try {
    sample(kernel, job, result.outcome);
  } catch (...) {
    result.outcome.findings = explain_failure(*backend_, "");
    result.spoiled_process = true;
  }
  // The blocks that were left out might have put the others in order.
  std::erase_if(result.outcome.findings, is_hazard);
  set_aside_limits(result.outcome, {FindingKind::kOutOfMemory, FindingKind::kTooLarge});
  return result;
}

}  // namespace quantcheck
