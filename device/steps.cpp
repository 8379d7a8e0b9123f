#include "device/steps.hpp"

#include <fmt/format.h>

namespace quantcheck {
namespace {

void require_success(int32_t result, const char* step, const CallFrame& frame) {
  if (result != QC_OK) throw StepFailure(fmt::format("the {} step failed: {}", step, frame.message()));
}

}  // namespace

Planned plan_step(const qc_kernel& kernel, const CallFrame& frame) {
  constexpr std::size_t kMostBytes = std::size_t{1} << 40;
  if (kernel.plan == nullptr) return {};
  qc_plan plan{.struct_size = sizeof(qc_plan)};
  const int32_t result = kernel.plan(kernel.context, &frame.call, &plan);
  if (result == QC_REFUSED) return {frame.message().empty() ? "no reason was given" : frame.message()};
  require_success(result, "plan", frame);
  if (std::max(plan.prepared_bytes, plan.workspace_bytes) > kMostBytes)
    throw StepFailure("the plan step asks for more than a terabyte");
  return {std::nullopt, static_cast<Index>(plan.prepared_bytes), static_cast<Index>(plan.workspace_bytes)};
}

void prepare_step(const qc_kernel& kernel, const CallFrame& frame) {
  if (kernel.prepare != nullptr) require_success(kernel.prepare(kernel.context, &frame.call), "prepare", frame);
}

void run_step(const qc_kernel& kernel, const CallFrame& frame) {
  require_success(kernel.run(kernel.context, &frame.call), "run", frame);
}

std::uint64_t instruction_budget(const Job& job) {
  constexpr std::uint64_t kLeast = 100'000'000;
  constexpr std::uint64_t kPerElement = 4000;
  std::uint64_t elements = 0;
  for (const Argument& argument : job.arguments) elements += argument.spec.elements();
  // An EXL3 encoder tries 131,072 candidates for each value.
  constexpr std::uint64_t kPerTile = 100'000'000;
  return kLeast + kPerElement * elements +
         (job.scalars.contains("tiles") ? kPerTile * job.scalars.integer("tiles") : 0);
}

std::vector<Finding> explain_failure(Backend& backend, const char* stage) {
  Finding failure;
  try {
    throw;
  } catch (const StepFailure& error) {
    failure = {FindingKind::kStepFailed, fmt::format("{}{}", stage, error.what())};
    // A launcher may allocate for itself, and kernel.h has only words for that failure.
    if (failure.message.ends_with("out of memory"))
      failure = {FindingKind::kOutOfMemory, failure.message, Status::kUnchecked};
  } catch (const DeviceError& error) {
    failure = {FindingKind::kCudaError, fmt::format("{}CUDA reports: {}", stage, error.what())};
  } catch (const std::bad_alloc&) {
    failure = {FindingKind::kOutOfMemory, "the device has too little memory for this case", Status::kUnchecked};
  }
  // The simulator's finding is the cause, and the error only its effect.
  std::vector<Finding> causes = backend.take_findings();
  if (std::ranges::all_of(causes, is_hazard)) causes.push_back(failure);
  return causes;
}

}  // namespace quantcheck
