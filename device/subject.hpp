// All that a judge sees of a kernel: a job goes in, outputs and findings come out.
#pragma once

#include <array>
#include <optional>

#include "device/scalars.hpp"
#include "reference/tensor.hpp"

namespace quantcheck {

// The values are the program's exit statuses.
enum class Status : std::uint8_t { kPassed = 0, kFault = 1, kBadInput = 2, kUnchecked = 3 };

// Bad input outranks a fault, and a fault outranks something unchecked.
constexpr Status worse(Status a, Status b) {
  constexpr std::array kRank{0, 2, 3, 1};
  return kRank[static_cast<int>(a)] >= kRank[static_cast<int>(b)] ? a : b;
}

struct Finding {
  std::string kind;
  std::string message;
  Status severity = Status::kFault;
  // From the simulator, where they apply.
  std::string kernel;
  std::string source;
  std::array<int, 3> block{-1, -1, -1};
  std::array<int, 3> thread{-1, -1, -1};
  std::uint64_t address = 0;
  std::string other_source;  // Of the earlier access in a race.
};

struct KernelInfo {
  std::string name;
  std::string contract;
  std::string accepts;
  std::string arithmetic;
  bool deterministic = true;
  bool on_host = false;
  std::string device;       // "gpu", "sim" or "cpu".
  std::string unavailable;  // Why it cannot run there, if so.
  std::string plugin;
};

enum class Role : std::uint8_t { kInput, kOutput, kInOut };

struct Argument {
  std::string name;
  Role role = Role::kInput;
  TensorSpec spec;
  Tensor value;   // Empty for an output.
  Shape strides;  // In elements; empty if dense. Only for inputs, and the last must be 1.
};

struct Job {
  Scalars scalars;
  std::vector<Argument> arguments;
  std::uint64_t seed = 1;
  bool may_synchronise = false;
  // Too large to run whole: the simulator runs some of its blocks, and only stray accesses and bad launches count.
  bool sampled = false;
  // Without guard zones and poison, so that a sanitizer sees the tensors' true bounds and which bytes were written.
  bool bare = false;
};

struct Outcome {
  std::optional<std::string> refusal;
  std::vector<Finding> findings;
  // The outputs of each run. The runs differ in their poison and in the order of blocks and warps.
  std::vector<TensorMap> runs;
};

// Of one __global__ function on the simulator.
struct FunctionCoverage {
  std::string function;
  Index blocks = 0;                 // Of its PTX; 0 if it was not launched.
  std::vector<std::string> missed;  // The source line of each block that did not run.
};

class Subject {
 public:
  explicit Subject(KernelInfo info) : info_(std::move(info)) {}
  virtual ~Subject() = default;
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  [[nodiscard]] const KernelInfo& info() const { return info_; }
  virtual Outcome run(const Job& job) = 0;
  // Since the last call, for all functions of the loaded plug-ins. Empty unless they run on the simulator.
  virtual std::vector<FunctionCoverage> take_coverage() { return {}; }

 private:
  KernelInfo info_;
};

}  // namespace quantcheck
