// All that a judge sees of a kernel: a job goes in, outputs and findings come out.
#pragma once

#include <optional>

#include "device/device_kind.hpp"
#include "device/finding.hpp"
#include "reference/scalars.hpp"
#include "reference/tensor.hpp"

namespace quantcheck {

struct KernelInfo {
  std::string name;
  std::string contract;
  std::string accepts;
  std::string arithmetic;
  bool deterministic = true;
  bool on_host = false;
  DeviceKind device = DeviceKind::kCpu;
  std::string unavailable;  // Why it cannot run there, if so.
  std::string plugin;
  std::string code;           // A digest of a built-in kernel's sources.
  std::string format;         // Of the weights, where the contract leaves that to the kernel.
  std::string architectures;  // As in a qc_kernel.
  std::string card;           // The simulated card that those ask for, where none was chosen for all kernels.
};

enum class Role : std::uint8_t { kInput, kOutput, kInOut };

struct Argument {
  std::string name;
  Role role = Role::kInput;
  TensorSpec spec;
  Tensor value;   // Empty for an output.
  Shape strides;  // In elements; empty if dense. Only for inputs, and the last must be 1.
  // In a large job the tensor is copies of a small one of this shape, side by side on every axis. `value` is one copy.
  Shape period;
  int halved_axis = -1;  // Along this one each half repeats its own half of the period, as gate and up columns do.
};

// How a job's further calls follow its first.
enum class Sequence : std::uint8_t {
  kNone,
  kOtherRows,      // One after another, on the same prepared layer.
  kTwoStreams,     // At the same time. They share the prepared data if they share the layer.
  kPreparedAgain,  // Its layer is loaded and prepared in the first's place, and the first's graph is replayed.
};

constexpr std::uint64_t kSampledBlocks = 8;  // Of each launch in a sample.

struct Job {
  Scalars scalars;
  std::vector<Argument> arguments;
  std::uint64_t seed = 1;
  bool may_synchronise = false;
  // Without guard zones and poison, so that a sanitizer sees the tensors' true bounds and which bytes were written.
  bool bare = false;
  bool on_full_card = false;  // Unless a card was asked for, the simulated one has 132 multiprocessors, or else 4.

  Sequence sequence = Sequence::kNone;
  std::vector<Job> others;
  bool shares_layer = false;  // Of such a further call: only its activations differ from the first's.

  bool is_repeated = false;  // Its arguments have periods. It runs once, and its outputs come back folded.
  // The simulator runs only some blocks of each launch, which tells what all would cost. It must be repeated too.
  bool is_sample = false;
  std::uint64_t most_instructions = 0;  // If not 0, a launch that needs more is too costly, and no hang.
};

// A repeated output, folded onto one period: for each element, the extremes among its copies. A NaN is both.
struct FoldedOutput {
  Tensor lowest;
  Tensor highest;
  // Their indices in the whole tensor, or -1 where a sample wrote no copy.
  std::vector<Index> lowest_at;
  std::vector<Index> highest_at;
  Index seen = 0;  // Elements of the whole tensor.
};

// Of one __global__ function on the simulator.
struct FunctionCoverage {
  std::string function;
  Index blocks = 0;                     // Of its PTX; 0 if it was not launched.
  std::map<Index, std::string> missed;  // The source line of each block that did not run.
};

struct Outcome {
  std::optional<std::string> refusal;
  std::vector<Finding> findings;
  // The outputs of each run. The runs differ in their poison and in the order of blocks and warps.
  std::vector<TensorMap> runs;
  std::vector<TensorMap> others;  // Of each further call; empty for one that was refused.
  std::map<std::string, FoldedOutput> folded;
  std::vector<FunctionCoverage> coverage;  // Of the functions that it launched.
  bool has_own_memory = false;             // The run step wrote to memory that it was not given, and that outlives it.

  double whole_instructions = 0;         // From a sample: what running all blocks would take.
  bool falls_short = false;              // Likewise: its last blocks ran, and did not write the end of an output.
  std::optional<std::string> too_large;  // Why this way of running it could not cope.
};

// One launch or library call.
struct LaunchRecord {
  std::string function;
  std::array<Index, 3> grid{};
  std::array<Index, 3> block{};
  Index shared_bytes = 0;

  auto operator<=>(const LaunchRecord&) const = default;
};

// What `plan`, `prepare` and `run` make of a shape when launches are checked but not executed.
struct DryRun {
  enum Result : std::uint8_t { kLaunched, kRefused, kTooLarge, kFailed };

  Result result = kLaunched;
  FindingKind failure = FindingKind::kUnknown;  // It has a meaning only if the result is kTooLarge or kFailed.
  std::vector<LaunchRecord> launches;           // The distinct ones.
  Index launch_count = 0;
  Index prepared_bytes = 0;
  Index workspace_bytes = 0;
};

// The Abilities of a kernel for the CPU. Such a case takes a fraction of a second.
constexpr double kMostHostWork = 0x1p27;
constexpr double kMostHostBytes = 0x1p24;

class Subject {
 public:
  // What can be done with it, beyond running one job at a time.
  struct Abilities {
    bool is_thread_safe = false;
    bool rehearses = false;          // Dry runs and samples.
    bool samples_addresses = false;  // Without dry runs: samples that have no results, and show only memory faults.
    bool has_two_cards = false;
    bool has_streams = false;
    // Where no sample can tell the cost: the most that a case of the quick level may have, as the product of its sizes
    // and as the bytes of its tensors.
    double most_work = 0;
    double most_bytes = 0;
    double most_far_bytes = 0;  // Of a case that the deep level runs whole for the sake of its offsets past 2^31.
  };

  explicit Subject(KernelInfo info) : info_(std::move(info)) {}
  virtual ~Subject() = default;
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  [[nodiscard]] const KernelInfo& info() const { return info_; }
  [[nodiscard]] virtual Abilities abilities() const { return {}; }
  virtual Outcome run(const Job& job) = 0;
  // The jobs have no values, and are for one card. It may end early, and so give fewer results.
  virtual std::vector<DryRun> run_dry(const std::vector<Job>& /*jobs*/) { return {}; }
  // The __global__ functions of its plug-in. Empty unless it runs on the simulator.
  [[nodiscard]] virtual std::vector<std::string> functions() const { return {}; }

 private:
  KernelInfo info_;
};

}  // namespace quantcheck
