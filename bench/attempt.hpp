// One contender's way through a benchmark group: warm up on a decoy, pass on fresh inputs, be measured, and be judged
// again.
#pragma once

#include "bench/benchmark_group.hpp"

namespace quantcheck::bench {

// Any function may throw a TimingFailure.
class Attempt {
 public:
  Attempt(const Contender& contender, const GroupOptions& options);

  // One for each row.
  [[nodiscard]] const std::vector<Mode>& modes() const { return modes_; }
  // The seconds of one call, or 0 where there are only counts.
  double sample(Mode mode, Ptxas& ptxas, std::map<std::string, double>& figures);
  [[nodiscard]] int samples() const { return samples_; }
  void judge_again();

 private:
  // The calls of a sample.
  struct Batch {
    Index calls = 1;
    Queuing queuing = Queuing::kFree;
  };

  [[nodiscard]] bool is_simulated() const {
    return contender_->meter == Meter::kCounts || contender_->meter == Meter::kSimulatorTime;
  }
  [[nodiscard]] Index choose_copies(Index rotation_bytes) const;
  void warm_up(const std::vector<Mode>& modes);
  [[nodiscard]] Index most_calls(Mode mode) const;
  Batch plan_batch(Mode mode, Index calls);
  bool stays_held(Mode mode, Index calls);
  Timing time(Mode mode, const Batch& batch);
  Timing time_patiently(Mode mode, const Batch& batch);
  void count(Ptxas& ptxas, std::map<std::string, double>& figures);
  void start(const Round& round);
  void judge(const Round& round, const TensorMap& outputs, const std::string& when);

  const Contender* contender_;
  const Workload* workload_;
  int samples_;
  Index copies_;
  std::unique_ptr<TimedKernel> kernel_;
  std::vector<Mode> modes_;
  std::map<Mode, Batch> batches_;
  std::map<Mode, int> taken_;
  std::map<Mode, int> with_work_left_;
  std::map<Mode, TensorMap> last_outputs_;
  TensorMap passed_;
};

}  // namespace quantcheck::bench
