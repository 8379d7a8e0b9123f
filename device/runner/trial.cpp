#include "device/runner/trial.hpp"

#include <fmt/format.h>

#include <utility>

#include "device/runner/placed_call.hpp"

namespace quantcheck {
namespace {

class Trial {
 public:
  Trial(Backend& backend, const qc_kernel& kernel, const Job& job, Outcome& outcome)
      : backend_(&backend), kernel_(&kernel), job_(&job), outcome_(&outcome) {}

  void run() {
    PlacedCall& first = calls_.emplace_back(*backend_, *kernel_, *job_, backend_->stream());
    outcome_->refusal = first.refusal();
    if (first.refusal()) return;
    keep(run_directly(first, *job_));
    if (!can_go_on()) return;
    switch (job_->sequence) {
      case Sequence::kNone:
        return run_again(first);
      case Sequence::kOtherRows:
        return run_other_rows(first);
      case Sequence::kTwoStreams:
        return run_on_two_streams(first);
      case Sequence::kPreparedAgain:
        return replay_on_new_layer(first);
    }
  }

  const char* stage = "";

 private:
  [[nodiscard]] bool can_go_on() const { return std::ranges::all_of(outcome_->findings, is_hazard); }
  // Work that has left the caller's stream would also be missing from its graph, for the same one cause.
  [[nodiscard]] bool can_capture() const {
    return !job_->may_synchronise && !has_kind(outcome_->findings, FindingKind::kEscapedStream);
  }

  void keep(TensorMap outputs) {
    if (!job_->is_repeated) outcome_->runs.push_back(std::move(outputs));
  }

  // The two runs have opposite orders of blocks and warps.
  void configure(const Job& job, std::uint64_t run) {
    std::uint64_t budget = job.most_instructions;
    if (budget == 0) budget = instruction_budget(kernel_->contract, job);
    backend_->configure(job_->seed ^ run, budget);
  }

  TensorMap run_directly(PlacedCall& call, const Job& job) {
    configure(job, 0);
    call.reset(0);
    call.prepare(outcome_->findings);
    backend_->wrote_undescribed_memory();  // What came before the call does not count.
    call.enqueue();
    TensorMap outputs = collect(call);
    if (backend_->wrote_undescribed_memory()) outcome_->has_own_memory = true;
    return outputs;
  }

  TensorMap collect(const PlacedCall& call) {
    has_escaped(call, "may still be running when that stream is done");
    return call.collect(*outcome_);
  }

  bool has_escaped(const PlacedCall& call, const char* consequence) {
    const std::string work = backend_->find_escaped_work(call.frame().call.stream);
    if (work.empty()) return false;
    outcome_->findings.push_back(
        {.kind = FindingKind::kEscapedStream,
         .message = fmt::format("{}{} is not ordered on the caller's stream: it {}", stage, work, consequence),
         .kernel = work});
    return true;
  }

  // What repeats the call: a graph if it can be captured.
  Backend::Work record(const PlacedCall& call) {
    Backend::Work direct = [&call] { call.enqueue(); };
    if (!can_capture()) return direct;
    const char* const before = std::exchange(stage, "under stream capture, ");
    Backend::Work graph = backend_->capture(direct);
    const bool is_whole = !has_escaped(call, "ran at once, and so is missing from the graph");
    backend_->synchronise();
    stage = *before == '\0' ? stage : before;
    return is_whole ? graph : direct;
  }

  void run_again(PlacedCall& call) {
    if (!can_capture()) stage = "in the second run, ";
    const Backend::Work again = record(call);
    if (job_->is_repeated) return;
    configure(*job_, 1);
    call.reset(1);
    again();
    keep(collect(call));
  }

  void run_other_rows(const PlacedCall& first) {
    stage = "in a later call of the prepared layer, with other rows, ";
    for (const Job& other : job_->others) {
      PlacedCall& call = calls_.emplace_back(*backend_, *kernel_, other, backend_->stream(), &first);
      outcome_->others.push_back(call.refusal() ? TensorMap() : run_directly(call, other));
      if (!can_go_on()) return;
    }
  }

  // Each has run alone before, so that what a kernel sets up at its first call is out of the way.
  void run_on_two_streams(PlacedCall& first) {
    const Job& other = job_->others.at(0);
    PlacedCall& second = calls_.emplace_back(*backend_, *kernel_, other, backend_->second_stream(), &first);
    if (second.refusal()) return;
    run_directly(second, other);
    if (!can_go_on() || !can_capture()) return;

    stage = "with two calls on two streams at once, ";
    const std::size_t known = outcome_->findings.size();
    const Backend::Work both = backend_->capture_side_by_side([&] { first.enqueue(); }, [&] { second.enqueue(); });
    configure(*job_, 1);
    first.reset(1);
    second.reset(1);
    both();
    keep(collect(first));
    outcome_->others.push_back(collect(second));
    for (Finding& finding : std::span(outcome_->findings).subspan(known)) {
      if (finding.kind == FindingKind::kStreamRace) finding.message.insert(0, stage);
    }
  }

  void replay_on_new_layer(PlacedCall& call) {
    const Backend::Work replay = record(call);
    stage = "in a graph that is replayed after its layer was loaded and prepared again, ";
    call.reuse_for(job_->others.at(0));
    configure(*job_, 1);
    call.reset(1);
    call.prepare(outcome_->findings);
    replay();
    outcome_->others.push_back(collect(call));
  }

  Backend* backend_;
  const qc_kernel* kernel_;
  const Job* job_;
  Outcome* outcome_;
  std::deque<PlacedCall> calls_;
};

}  // namespace

TrialResult run_trial(Backend& backend, const qc_kernel& kernel, const Job& job) {
  TrialResult result;
  std::vector<Finding>& findings = result.outcome.findings;
  Trial trial(backend, kernel, job, result.outcome);
  try {
    trial.run();
    result.spoiled_process = has_kind(findings, FindingKind::kOutOfBounds);
  } catch (...) {
    std::ranges::move(explain_failure(backend, trial.stage), std::back_inserter(findings));
    result.spoiled_process = true;
  }
  // Work that has escaped also races with the caller's own copies and allocations.
  if (has_kind(findings, FindingKind::kEscapedStream))
    std::erase_if(findings, [](const Finding& finding) { return finding.kind == FindingKind::kStreamRace; });
  if (job.most_instructions != 0)
    set_aside_limits(result.outcome, {FindingKind::kHang, FindingKind::kOutOfMemory, FindingKind::kTooLarge});
  return result;
}

void set_aside_limits(Outcome& outcome, std::initializer_list<FindingKind> kinds) {
  for (const FindingKind kind : kinds) {
    const auto limit = std::ranges::find(outcome.findings, kind, &Finding::kind);
    if (limit == outcome.findings.end()) continue;
    outcome = {.too_large = limit->message};
    return;
  }
}

}  // namespace quantcheck
