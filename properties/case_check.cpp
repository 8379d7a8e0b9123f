#include "properties/case_check.hpp"

#include <algorithm>

#include "device/steps.hpp"
#include "io/files.hpp"
#include "properties/contracts/weights_only.hpp"
#include "properties/format_text.hpp"
#include "properties/judges/exact.hpp"
#include "properties/large/repeated_case.hpp"
#include "properties/source_places.hpp"
#include "properties/spoiled_rows.hpp"

namespace quantcheck {
namespace {

// For all launches of one step of a sample.
constexpr std::uint64_t kSampleInstructions = 1'600'000;

bool reports_data_fault(const TensorMap& outputs) {
  return outputs.contains("status") && outputs.at("status").at(0) != 0;
}

std::optional<std::string> find_broken_rule(const KernelInfo& kernel, const Case& checked) {
  const Acceptance rules = rules_of(kernel, *checked.contract);
  std::optional<std::string> rule = rules.broken_rule(checked.contract->completed(checked.scalars()));
  for (const Problem& other : checked.others) rule = rule ? rule : rules.broken_rule(other.scalars);
  if (!rule && checked.sequence == Sequence::kTwoStreams) rule = rules.broken_rule({{Acceptance::kStreams, 2}});
  return rule;
}

Job make_job(const Case& checked, const CaseOptions& options) {
  const Contract& contract = *checked.contract;
  Job job = checked.is_large() ? make_large_job(checked) : contract.make_job(checked.problem, checked.seed);
  job.bare = options.bare;
  job.on_full_card = checked.on_full_card;
  job.most_instructions = checked.is_sample ? kSampleInstructions : options.most_instructions;
  // A large case has no other problems, so it meets a copy of itself.
  if (checked.is_large() && checked.sequence == Sequence::kTwoStreams) {
    Job twin = job;
    twin.shares_layer = contract.has_layer;
    job.others.push_back(std::move(twin));
  }
  job.sequence = checked.sequence;
  for (const Problem& problem : checked.others) {
    Job& other = job.others.emplace_back(contract.make_job(problem, checked.seed));
    other.bare = options.bare;
    other.shares_layer = contract.has_layer;
  }
  return job;
}

// Where a sample's outputs can be judged one by one.
bool has_separate_outputs(const Contract& contract, const Problem& problem) {
  // Under an approximation, the reference's codes cannot stand in for those that go with the kernel's own scale.
  if (contract.rounding && !parse_rules(problem.notes.arithmetic, contract.rounding->keys).is_exact()) return false;
  return std::ranges::none_of(contract.axes,
                              [](const Axis& axis) { return axis.range.repeats == SizeRange::kOnlyForAddresses; });
}

// Judges all outputs of one outcome, and stops at the first that are wrong.
class OutcomeJudge {
 public:
  OutcomeJudge(const KernelInfo& kernel, const Case& checked, KernelReport& report)
      : kernel_(&kernel), case_(&checked), report_(&report) {}

  std::optional<Finding> judge(const Outcome& outcome) {
    try {
      if (!outcome.folded.empty()) judge_folded(outcome);
      if (!outcome.runs.empty()) judge_runs(outcome.runs);
      for (std::size_t i = 0; i < outcome.others.size(); ++i) judge_other_call(i, outcome.others[i]);
      return std::nullopt;
    } catch (const Mismatch& mismatch) {
      finding_.message += mismatch.what();
    } catch (const DataError& error) {
      finding_.message += fmt::format("status is 0, but {}", error.what());
    } catch (const Unsupported& error) {
      return Finding{FindingKind::kNoVerdict, error.what(), Status::kUnchecked};
    }
    finding_.message += suggest_weights_only(*case_->contract, outputs_);
    Witness witness{case_->contract, *problem_, outputs_, case_->summary};
    if (case_->is_large()) finding_.message += locate_in_whole(*case_, outcome.folded, outputs_);
    witness.had_spoiled_rows = has_spoiled_rows(*case_->contract, *problem_);
    if (case_->sequence == Sequence::kPreparedAgain && problem_ != &case_->problem)
      witness.old_inputs = case_->problem.inputs;
    mend_spoiled_rows(*case_->contract, witness.problem, witness.outputs);
    if (finding_.kind == FindingKind::kWrongResult) report_->witness = std::move(witness);
    return finding_;
  }

  bool has_judged = false;

 private:
  void judge_outputs(const Problem& problem, const TensorMap& outputs, bool counts) {
    problem_ = &problem;
    outputs_ = outputs;
    case_->contract->clear_padding(problem, outputs_);
    const Certainty certainty = case_->contract->judge_outputs(problem, outputs_);
    has_judged = true;
    if (!counts) return;
    report_->certainty.judged += certainty.judged;
    report_->certainty.undecided += certainty.undecided;
  }

  void judge_folded(const Outcome& outcome) {
    if (case_->only_addresses) return;
    if (case_->is_sample) {
      const bool has_results = std::ranges::any_of(
          outcome.folded, [](const auto& entry) { return entry.second.seen != 0 && entry.first != "status"; });
      if (!has_results || !has_separate_outputs(*case_->contract, case_->problem)) return;
      // Only the block that meets the bad data would report it.
      if (case_->contract->has_status() && reports_data_fault(case_->contract->expected(case_->problem))) return;
    }
    for (const TensorMap& outputs : extreme_outputs(*case_, outcome.folded))
      judge_outputs(case_->problem, outputs, false);
  }

  void judge_runs(const std::vector<TensorMap>& runs) {
    bool& repeatable = report_->traits.try_emplace("repeatable", true).first->second;
    judge_outputs(case_->problem, runs.front(), true);
    if (runs.back() == runs.front()) return;
    if (case_->sequence == Sequence::kTwoStreams) {
      finding_.message = "with two calls on two streams at once, in the first, ";
      return judge_outputs(case_->problem, runs.back(), false);
    }
    repeatable = repeatable && reports_data_fault(runs.front());
    finding_ = {FindingKind::kNotRepeatable,
                "in a second run, with other garbage in the outputs, another schedule and only the work on the "
                "caller's stream, "};
    if (!kernel_->deterministic) return judge_outputs(case_->problem, runs.back(), false);
    for (const auto& [name, tensor] : runs.front()) {
      if (name == "status" || !reports_data_fault(runs.front()))
        expect_same_bits(name, tensor_named(runs.back(), name), tensor);
    }
  }

  void judge_other_call(std::size_t index, const TensorMap& outputs) {
    if (outputs.empty()) return;
    const Problem& problem = case_->others.at(index);
    finding_ = {FindingKind::kWrongResult, "with two calls on two streams at once, in the second, "};
    if (case_->sequence == Sequence::kPreparedAgain)
      finding_.message = "in a graph that is replayed after its layer was loaded and prepared again, ";
    if (case_->sequence == Sequence::kOtherRows) {
      const Problem& before = index == 0 ? case_->problem : case_->others[index - 1];
      finding_.message = fmt::format("when one prepared layer is called with m={} after m={}, ",
                                     problem.scalars.integer("m"), before.scalars.integer("m"));
    }
    judge_outputs(problem, outputs, true);
  }

  const KernelInfo* kernel_;
  const Case* case_;
  KernelReport* report_;
  Finding finding_{FindingKind::kWrongResult};  // How it begins, if what is being judged is wrong.
  const Problem* problem_ = nullptr;
  TensorMap outputs_;
};

std::optional<Finding> relate_to_others(Subject& subject, const Case& checked, KernelReport& report,
                                        const CaseOptions& options) {
  Contract alone = *checked.contract;
  alone.relate = nullptr;
  const auto run = [&](const Problem& other) {
    if (!report.findings.empty() || rules_of(subject.info(), alone).broken_rule(other.scalars)) return TensorMap();
    const Case related{.contract = &alone,
                       .problem = other,
                       .seed = checked.seed,
                       .summary = checked.summary,
                       .on_full_card = checked.on_full_card};
    TensorMap result = check_case(subject, related, report, options).outputs;
    if (report.findings.empty()) return result;
    report.failure = checked;
    if (report.witness) report.witness->contract = checked.contract;
    return TensorMap();
  };
  try {
    checked.contract->relate(checked.problem, run, report.traits);
  } catch (const Mismatch& mismatch) {
    return Finding{FindingKind::kWrongResult, mismatch.what()};
  }
  return std::nullopt;
}

bool has_related_problems(const Case& checked) {
  return checked.contract->relate != nullptr && !checked.is_large() && checked.sequence == Sequence::kNone &&
         !has_spoiled_rows(*checked.contract, checked.problem);
}

Outcome run_case(Subject& subject, const Case& checked, const CaseOptions& options) {
  const std::string& format = subject.info().format;
  if (!format.empty() && !is_same_format(format, checked.contract->format))
    return {describe_other_format(checked.contract->format, format)};
  if (const std::optional<std::string> rule = find_broken_rule(subject.info(), checked))
    return {"it accepts only " + *rule};
  const Subject::Abilities abilities = subject.abilities();
  if (checked.is_sample && !abilities.rehearses && !abilities.samples_addresses)
    return {"only the simulator can run part of a huge case"};
  if (checked.sequence == Sequence::kTwoStreams && !abilities.has_streams) return {"it has no streams"};
  return subject.run(make_job(checked, options));
}

// Each run has its own poison, so a kernel that happens to write one of them shows in the other.
std::optional<std::pair<Finding, Witness>> find_written_padding(const Case& checked, const Outcome& outcome) {
  std::optional<std::pair<Finding, Witness>> first;
  const auto look_in = [&](const Problem& problem, const TensorMap& outputs, std::span<const std::byte> poisons) {
    if (first) return;
    if (const auto written = checked.contract->find_written_padding(problem, outputs, poisons))
      first = {{FindingKind::kWrongResult, *written},
               {.contract = checked.contract,
                .problem = problem,
                .outputs = outputs,
                .origin = checked.summary,
                .wrote_padding = true}};
  };
  for (std::size_t run = 0; run < outcome.runs.size(); ++run)
    look_in(checked.problem, outcome.runs[run], std::span(kPoisons).subspan(run, 1));
  for (std::size_t i = 0; i < outcome.others.size(); ++i) {
    // A large case's twin has no problem of its own, and gives no outputs.
    if (!outcome.others[i].empty()) look_in(checked.others.at(i), outcome.others[i], kPoisons);
  }
  return first;
}

}  // namespace

std::map<std::string, std::string> digest_outputs(const TensorMap& outputs) {
  std::map<std::string, std::string> digests;
  for (const auto& [name, tensor] : outputs) {
    if (name == "status" || !reports_data_fault(outputs)) digests[name] = checksum(tensor.bytes());
  }
  return digests;
}

bool is_for(const Case& stored, const KernelInfo& kernel) {
  return stored.contract->name == kernel.contract && is_same_format(stored.contract->format, kernel.format);
}

std::string kernel_place(const KernelInfo& kernel) {
  return fmt::format("{}, kernel '{}'", kernel.plugin, kernel.name);
}

Acceptance rules_of(const KernelInfo& kernel, const Contract& contract) {
  return reading(kernel_place(kernel), [&] { return contract.rules(kernel.accepts); });
}

CaseResult check_case(Subject& subject, const Case& checked, KernelReport& report, const CaseOptions& options) {
  const KernelInfo& kernel = subject.info();
  if (!kernel.unavailable.empty()) return {};
  // A stored case was made for some arithmetic, and is judged by this kernel's.
  if (checked.contract->has_arithmetic() && checked.problem.notes.arithmetic != kernel.arithmetic) {
    Case own = checked;
    own.problem.notes.arithmetic = kernel.arithmetic;
    for (Problem& other : own.others) other.notes.arithmetic = kernel.arithmetic;
    return check_case(subject, own, report, options);
  }

  Outcome outcome = run_case(subject, checked, options);
  if (outcome.too_large) return {.is_too_large = true};
  if (outcome.refusal) {
    ++report.refusals[*outcome.refusal];
    return {};
  }
  for (const FunctionCoverage& function : outcome.coverage) report.add_coverage(function);
  set_aside_accepted(outcome.findings, options.suppressions, report);
  if (is_weights_only(checked.scalars()))
    report.narrowed.insert("only the weights were judged, and not " + outputs_beside_weights(*checked.contract));
  OutcomeJudge judge(kernel, checked, report);
  const auto written_padding = options.bare ? std::nullopt : find_written_padding(checked, outcome);
  // Each run finds other garbage there, which is no difference between them.
  for (TensorMap& outputs : outcome.runs) checked.contract->clear_padding(checked.problem, outputs);
  if (std::optional<Finding> finding = judge.judge(outcome)) {
    outcome.findings.push_back(std::move(*finding));
  } else if (written_padding) {
    // Results that went to the wrong rows say more than the padding that they hit.
    outcome.findings.push_back(written_padding->first);
    report.witness = written_padding->second;
  }
  if (outcome.findings.empty() && has_related_problems(checked)) {
    if (auto finding = relate_to_others(subject, checked, report, options))
      outcome.findings.push_back(std::move(*finding));
  }

  if (std::ranges::count(outcome.findings, Status::kUnchecked, &Finding::severity) == 0) ++report.cases;
  if (!outcome.findings.empty() && report.findings.empty()) {
    report.findings = std::move(outcome.findings);
    report.failure = checked;
  }
  return {outcome.runs.empty() ? TensorMap() : std::move(outcome.runs.front()),
          outcome.whole_instructions,
          outcome.falls_short && !checked.contract->marks,
          false,
          judge.has_judged,
          outcome.has_own_memory};
}

void require_some_case(KernelReport& report) {
  if (report.cases > 0 || !report.findings.empty()) return;
  report.findings.push_back(
      {FindingKind::kNoCase,
       report.kernel.unavailable.empty() ? "the kernel accepted no case" : report.kernel.unavailable,
       Status::kUnchecked});
}

}  // namespace quantcheck
