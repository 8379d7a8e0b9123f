#include "bench/attempt.hpp"

#include <algorithm>
#include <thread>

namespace quantcheck::bench {
namespace {

constexpr Index kMostCopies = 16384;
constexpr Index kMostCalls = 4096;
// The driver queues about a thousand launches, and a call may have several.
constexpr Index kMostHeldCalls = 256;
// Each of these costs a round trip between the host and the device.
constexpr Index kMostLoneCalls = 32;
// A hold can also run out because the host was busy with something else.
constexpr int kHoldTries = 2;
constexpr double kWarmUpSeconds = 0.1;
constexpr double kGpuSampleSeconds = 0.005;
constexpr double kHostSampleSeconds = 0.05;
// Idle threads of OpenBLAS and OpenMP spin for a while, on the cores that the next contender needs.
constexpr std::chrono::milliseconds kSpinPause{50};

Finding escaped_work() {
  return {FindingKind::kEscapedWork,
          "the device was still busy when the caller's stream had ended, so some work is on another stream"};
}

[[noreturn]] void disqualify(Finding finding) { throw TimingFailure({.findings = {std::move(finding)}}); }

}  // namespace

Attempt::Attempt(const Contender& contender, const GroupOptions& options)
    : contender_(&contender),
      workload_(&contender.workload),
      samples_(contender.meter == Meter::kCounts ? 1 : options.samples) {
  std::vector<Mode> modes = options.modes;
  if (workload_->job.may_synchronise || contender.meter == Meter::kHostClock) std::erase(modes, Mode::kGraph);
  if (modes.empty()) throw TimingFailure({.refusal = "it cannot be captured in a graph"});
  if (contender.meter == Meter::kHostClock) std::erase(modes, Mode::kLone);
  if (modes.empty()) throw TimingFailure({.refusal = "calls on the CPU never overlap; use --modes cold"});
  copies_ = modes == std::vector{Mode::kWarm} ? 1 : choose_copies(options.rotation_bytes);
  modes_ = is_simulated() ? std::vector{Mode::kWarm} : modes;
  kernel_ = contender.open(workload_->job, {workload_->weights, copies_});
  warm_up(modes);
  if (!workload_->timed) return;
  // On the copy that has just seen the decoy.
  start(*workload_->timed);
  time(Mode::kWarm, {});
  judge(*workload_->timed, kernel_->outputs(), "with new inputs at the same addresses");
}

// The simulator has no cache, and takes the same path with few.
Index Attempt::choose_copies(Index rotation_bytes) const {
  if (is_simulated()) return 2;
  const Index copies = ceil_div(rotation_bytes, std::max<Index>(1, static_cast<Index>(workload_->weight_bytes)));
  if (copies > kMostCopies)
    throw TimingFailure({.refusal = "its weights are too small to keep cold; use --modes warm"});
  return std::max<Index>(1, copies);
}

void Attempt::warm_up(const std::vector<Mode>& modes) {
  // The first call may load libraries and compile, so its time says nothing.
  time(Mode::kWarm, {});
  double seconds = 0;
  for (double spent = 0; !is_simulated() && spent < kWarmUpSeconds;) {
    const Timing timing = time(Mode::kWarm, {});
    seconds = timing.seconds;
    spent += std::max(timing.host_seconds, kWarmUpSeconds / kMostCalls);
  }
  const double sample_seconds = contender_->meter == Meter::kGpuEvents ? kGpuSampleSeconds : kHostSampleSeconds;
  const auto calls =
      is_simulated() ? copies_ : static_cast<Index>(std::clamp<double>(sample_seconds / seconds, 1, kMostCalls));
  for (const Mode mode : modes) {
    // A graph always starts at the first copy, so it must go through all.
    const Index wanted = std::min(most_calls(mode), mode == Mode::kGraph ? round_up(calls, copies_) : calls);
    // Whatever a mode loads or uploads on its first use would wait for a held stream.
    if (mode == Mode::kGraph || (mode != Mode::kLone && wanted > 1)) time(mode, {wanted});
    batches_[mode] = plan_batch(mode, wanted);
  }
}

Index Attempt::most_calls(Mode mode) const {
  const Index most = mode == Mode::kLone ? kMostLoneCalls : kMostCalls + copies_;
  if (std::ranges::count(workload_->job.arguments, Role::kInOut, &Argument::role) == 0) return most;
  // A call that works in place needs a copy that no earlier call of the sample has changed.
  return mode == Mode::kWarm ? 1 : std::min(most, copies_);
}

// As many of those calls as the host can queue behind a hold. If it cannot queue one, all of them without a hold.
Attempt::Batch Attempt::plan_batch(Mode mode, Index calls) {
  if (workload_->job.may_synchronise) return {calls};
  // The simulator's holds always run out, so it only rehearses them.
  if (contender_->meter == Meter::kCounts) return {calls, Queuing::kHeld};
  if (contender_->meter != Meter::kGpuEvents) return {calls};
  // These queue one thing at a time, so fewer calls would not help.
  if (mode == Mode::kGraph || mode == Mode::kLone) {
    const bool holds = stays_held(mode, mode == Mode::kLone ? 1 : calls);
    return {calls, holds ? Queuing::kHeld : Queuing::kFree};
  }
  if (!stays_held(mode, 1)) return {calls};
  Index held_calls = std::min(calls, kMostHeldCalls);
  while (held_calls > 1 && !stays_held(mode, held_calls)) held_calls /= 2;
  return {held_calls, Queuing::kHeld};
}

bool Attempt::stays_held(Mode mode, Index calls) { return time_patiently(mode, {calls, Queuing::kHeld}).was_held; }

Timing Attempt::time(Mode mode, const Batch& batch) {
  const Timing timing = kernel_->time(mode, batch.calls, batch.queuing);
  if (timing.work_left && is_simulated()) disqualify(escaped_work());
  return timing;
}

// Tries again if a hold runs out.
Timing Attempt::time_patiently(Mode mode, const Batch& batch) {
  Timing timing = time(mode, batch);
  for (int tries = 1; tries < kHoldTries && batch.queuing == Queuing::kHeld && !timing.was_held; ++tries)
    timing = time(mode, batch);
  return timing;
}

double Attempt::sample(Mode mode, Ptxas& ptxas, std::map<std::string, double>& figures) {
  double seconds = 0;
  if (contender_->meter == Meter::kCounts) {
    count(ptxas, figures);
  } else {
    if (contender_->meter == Meter::kHostClock) std::this_thread::sleep_for(kSpinPause);
    const Batch batch = is_simulated() ? Batch() : batches_.at(mode);
    const Timing timing = time_patiently(mode, batch);
    // On a GPU, one late answer from the driver would look the same.
    if (timing.work_left && 2 * ++with_work_left_[mode] > samples_) disqualify(escaped_work());
    seconds = (is_simulated() ? timing.host_seconds : timing.seconds) / static_cast<double>(batch.calls);
    figures = {{"calls", batch.calls},
               {"buffer_bytes", kernel_->bytes()},
               {"rotated_bytes", static_cast<double>(mode == Mode::kWarm ? 1 : copies_) * workload_->weight_bytes}};
    if (contender_->meter == Meter::kGpuEvents) figures["held"] = timing.was_held ? 1 : 0;
    if (timing.processor_mhz != 0)
      figures.insert({{"processor_mhz", timing.processor_mhz}, {"memory_mhz", timing.memory_mhz}});
  }
  if (++taken_[mode] == samples_ && workload_->timed) last_outputs_[mode] = kernel_->outputs();
  return seconds;
}

void Attempt::count(Ptxas& ptxas, std::map<std::string, double>& figures) {
  constexpr double kSectorBytes = 32;
  const Counts counts = kernel_->count();
  const Resources resources = ptxas.resources(counts.functions);
  const Size& size = workload_->dense_size;
  figures = {{"bytes_over_minimum", counts.bytes_read / workload_->weight_bytes},
             {"bank_conflicts", counts.bank_conflicts},
             {"instructions_per_weight", counts.warp_instructions / static_cast<double>(size.k * size.n)},
             {"registers", resources.registers},
             {"spill_bytes", resources.spill_bytes},
             {"launches", counts.launches},
             {"library_calls", counts.library_calls}};
  if (counts.sectors_read != 0) figures["sector_efficiency"] = counts.bytes_read / (kSectorBytes * counts.sectors_read);
}

void Attempt::start(const Round& round) {
  for (const auto& [name, value] : round.inputs) kernel_->replace(name, value);
}

void Attempt::judge(const Round& round, const TensorMap& outputs, const std::string& when) {
  // Replaying a large GPTQ takes a minute, so the same bits are not judged twice.
  const bool is_timed = &round != (workload_->exact ? &*workload_->exact : nullptr);
  if (is_timed && !passed_.empty() && outputs == passed_) return;
  try {
    round.judge(outputs);
  } catch (const Mismatch& mismatch) {
    disqualify({FindingKind::kWrongWhenTimed, fmt::format("{}, {}", when, mismatch.what())});
  } catch (const Unsupported& error) {
    disqualify({FindingKind::kNoVerdict, error.what(), Status::kUnchecked});
  }
  if (is_timed) passed_ = outputs;
}

void Attempt::judge_again() {
  if (!workload_->timed) return;
  for (const auto& [mode, outputs] : last_outputs_) judge(*workload_->timed, outputs, "after the last sample");
  if (workload_->exact) start(*workload_->exact);
  if (!workload_->exact && !is_simulated()) return;
  for (const auto& [mode, batch] : batches_) {
    time(mode, batch);
    judge(workload_->exact ? *workload_->exact : *workload_->timed, kernel_->outputs(),
          fmt::format("in the {} loop", mode_name(mode)));
  }
}

}  // namespace quantcheck::bench
