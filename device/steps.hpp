// Calling a kernel's steps, and turning what goes wrong in them into findings.
#pragma once

#include "device/backend.hpp"
#include "device/plugin.hpp"

namespace quantcheck {

// What outputs and workspaces hold at first: NaN in every floating type; then a large finite number, for the
// comparisons and maxima that drop a NaN.
inline constexpr std::array kPoisons{std::byte{0xff}, std::byte{0x7b}};

class StepFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The launcher, or a library that it calls, could not allocate. That is a limit of the device and no fault.
class StepOutOfMemory : public StepFailure {
 public:
  using StepFailure::StepFailure;
};

struct Planned {
  std::optional<std::string> refusal;
  Index prepared_bytes = 0;
  Index workspace_bytes = 0;
};

// Each throws a StepFailure.
Planned plan_step(const qc_kernel& kernel, const CallFrame& frame);
void prepare_step(const qc_kernel& kernel, const CallFrame& frame);
void run_step(const qc_kernel& kernel, const CallFrame& frame);

// For each launch on the simulator. The built-in kernels stay far below it.
std::uint64_t instruction_budget(std::string_view contract, const Job& job);

// Must be called in a catch block, and rethrows what is no failure of a kernel. `stage` begins the message.
std::vector<Finding> explain_failure(Backend& backend, const char* stage);

}  // namespace quantcheck
