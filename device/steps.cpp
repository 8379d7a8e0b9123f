#include "device/steps.hpp"

#include <fmt/format.h>

namespace quantcheck {
namespace {

void require_success(int32_t result, const char* step, const CallFrame& frame) {
  if (result == QC_OK) return;
  const std::string message = fmt::format("the {} step failed: {}", step, frame.message());
  // kernel.h has no result code for a failed allocation, so CUDA's words for it become a type here, at the border.
  if (message.ends_with("out of memory")) throw StepOutOfMemory(message);
  throw StepFailure(message);
}

// A contract whose kernels search, so that the sizes of its tensors do not bound their work.
struct SearchCost {
  std::string_view contract;
  std::string_view count;  // The scalar that says how many searches a call makes.
  std::uint64_t instructions_each;
};

// An EXL3 encoder tries 131,072 candidates for each value of a tile.
constexpr std::array kSearchCosts{SearchCost{"exl3.encode", "tiles", 100'000'000}};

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

std::uint64_t instruction_budget(std::string_view contract, const Job& job) {
  constexpr std::uint64_t kLeast = 100'000'000;
  constexpr std::uint64_t kPerElement = 4000;
  std::uint64_t elements = 0;
  for (const Argument& argument : job.arguments) elements += argument.spec.elements();
  std::uint64_t budget = kLeast + kPerElement * elements;
  for (const SearchCost& cost : kSearchCosts) {
    if (cost.contract == contract) budget += cost.instructions_each * job.scalars.integer(cost.count);
  }
  return budget;
}

std::vector<Finding> explain_failure(Backend& backend, const char* stage) {
  Finding failure;
  try {
    throw;
  } catch (const StepOutOfMemory& error) {
    failure = {FindingKind::kOutOfMemory, fmt::format("{}{}", stage, error.what()), Status::kUnchecked};
  } catch (const StepFailure& error) {
    failure = {FindingKind::kStepFailed, fmt::format("{}{}", stage, error.what())};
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
