#include "properties/case_check.hpp"

#include <zlib.h>

#include <algorithm>

#include "properties/judges/exact.hpp"
#include "reference/files.hpp"

namespace quantcheck {
namespace {

bool reports_data_fault(const TensorMap& outputs) {
  return outputs.contains("status") && outputs.at("status").at(0) != 0;
}

void expect_repeated(const TensorMap& first, const TensorMap& second) {
  for (const auto& [name, tensor] : first) {
    if (name == "status" || !reports_data_fault(first)) expect_same_bits(name, tensor_named(second, name), tensor);
  }
}

std::optional<Finding> judge_runs(const KernelInfo& kernel, const Case& checked, const std::vector<TensorMap>& runs,
                                  KernelReport& report) {
  Certainty& total = report.certainty;
  bool& repeatable = report.traits.try_emplace("repeatable", true).first->second;
  Finding finding{"wrong_result"};
  try {
    const Certainty certainty = checked.contract->judge_outputs(checked.problem, runs.front());
    total = {total.judged + certainty.judged, total.undecided + certainty.undecided};
    if (runs.back() == runs.front()) return std::nullopt;
    repeatable = repeatable && reports_data_fault(runs.front());
    finding = {"not_repeatable",
               "in a second run, with other garbage in the outputs, another schedule and only the work on the caller's "
               "stream, "};
    if (kernel.deterministic) {
      expect_repeated(runs.front(), runs.back());
    } else {
      checked.contract->judge_outputs(checked.problem, runs.back());
    }
    return std::nullopt;
  } catch (const Mismatch& mismatch) {
    finding.message += mismatch.what();
  } catch (const DataError& error) {
    finding.message += fmt::format("status is 0, but {}", error.what());
  } catch (const Unsupported& error) {
    finding = {"no_verdict", error.what(), Status::kUnchecked};
  }
  return finding;
}

std::optional<Finding> relate_to_others(Subject& subject, const Case& checked, KernelReport& report) {
  Contract alone = *checked.contract;
  alone.relate = nullptr;
  const auto run = [&](const Problem& other) {
    if (!report.findings.empty() || rules_of(subject.info(), alone).broken_rule(other.scalars)) return TensorMap();
    TensorMap result = check_case(subject, {&alone, other, checked.seed}, report);
    if (report.findings.empty()) return result;
    report.failure = checked;
    return TensorMap();
  };
  try {
    checked.contract->relate(checked.problem, run, report.traits);
  } catch (const Mismatch& mismatch) {
    return Finding{"wrong_result", mismatch.what()};
  }
  return std::nullopt;
}

}  // namespace

std::string checksum(std::span<const std::byte> bytes) {
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string JudgedCase::id() const {
  const std::string text = fmt::format("{} {}", choices.describe(), seed);
  return checksum(std::as_bytes(std::span(text)));
}

std::map<std::string, std::string> digest_outputs(const TensorMap& outputs) {
  std::map<std::string, std::string> digests;
  for (const auto& [name, tensor] : outputs) {
    if (name == "status" || !reports_data_fault(outputs)) digests[name] = checksum(tensor.bytes());
  }
  return digests;
}

std::string kernel_place(const KernelInfo& kernel) {
  return fmt::format("{}, kernel '{}'", kernel.plugin, kernel.name);
}

Acceptance rules_of(const KernelInfo& kernel, const Contract& contract) {
  return reading(kernel_place(kernel), [&] { return Acceptance(kernel.accepts, contract.scalar_names()); });
}

Status KernelReport::status() const {
  Status result = Status::kPassed;
  for (const Finding& finding : findings) result = worse(result, finding.severity);
  return result;
}

TensorMap check_case(Subject& subject, const Case& checked, KernelReport& report, bool bare) {
  const KernelInfo& kernel = subject.info();
  if (!kernel.unavailable.empty()) return {};
  // A stored case was made for some arithmetic, and is judged by this kernel's.
  if (checked.problem.notes.contains("arithmetic") && checked.problem.notes.text("arithmetic") != kernel.arithmetic) {
    Case own = checked;
    own.problem.notes["arithmetic"] = kernel.arithmetic;
    return check_case(subject, own, report, bare);
  }
  if (const auto rule = rules_of(kernel, *checked.contract).broken_rule(checked.problem.scalars)) {
    ++report.refusals["it accepts only " + *rule];
    return {};
  }
  Job job = checked.contract->make_job(checked.problem, checked.seed);
  job.sampled = checked.is_sampled();
  job.bare = bare;
  Outcome outcome = job.sampled && kernel.device != "sim" ? Outcome{"only the simulator can run part of a huge case"}
                                                          : subject.run(job);
  if (outcome.refusal) {
    ++report.refusals[*outcome.refusal];
    return {};
  }
  if (!outcome.runs.empty()) {
    if (auto finding = judge_runs(kernel, checked, outcome.runs, report))
      outcome.findings.push_back(std::move(*finding));
  }
  if (outcome.findings.empty() && !job.sampled && checked.contract->relate != nullptr) {
    if (auto finding = relate_to_others(subject, checked, report)) outcome.findings.push_back(std::move(*finding));
  }
  if (std::ranges::count(outcome.findings, Status::kUnchecked, &Finding::severity) == 0) ++report.cases;
  if (!outcome.findings.empty() && report.findings.empty()) {
    report.findings = std::move(outcome.findings);
    report.failure = checked;
  }
  return outcome.runs.empty() ? TensorMap() : std::move(outcome.runs.front());
}

void require_some_case(KernelReport& report) {
  if (report.cases > 0 || !report.findings.empty()) return;
  report.findings.push_back(
      {"no_case", report.kernel.unavailable.empty() ? "the kernel accepted no case" : report.kernel.unavailable,
       Status::kUnchecked});
}

}  // namespace quantcheck
