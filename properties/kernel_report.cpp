#include "properties/kernel_report.hpp"

#include <zlib.h>

#include "properties/source_places.hpp"

namespace quantcheck {

std::string checksum(std::span<const std::byte> bytes) {
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string JudgedCase::id() const {
  const std::string text = fmt::format("{} {}", choices.describe(), seed);
  return checksum(std::as_bytes(std::span(text)));
}

void KernelReport::add_coverage(const FunctionCoverage& function) {
  const auto [known, is_new] = coverage.try_emplace(function.function, function);
  if (!is_new)
    std::erase_if(known->second.missed, [&](const auto& block) { return !function.missed.contains(block.first); });
}

void KernelReport::add_observations(const KernelReport& other) {
  cases += other.cases;
  for (const auto& [reason, count] : other.refusals) refusals[reason] += count;
  model_layers.insert(model_layers.end(), other.model_layers.begin(), other.model_layers.end());
  narrowed.insert(other.narrowed.begin(), other.narrowed.end());
  certainty.judged += other.certainty.judged;
  certainty.undecided += other.certainty.undecided;
  for (const auto& [trait, holds] : other.traits) {
    bool& always = traits.try_emplace(trait, true).first->second;
    always = always && holds;
  }
  for (const auto& [name, function] : other.coverage) add_coverage(function);
  add_new_findings(warnings, other.warnings);
  for (const SuppressedFinding& accepted : other.suppressed) {
    const auto is_known = [&](const SuppressedFinding& known) {
      return is_same_finding(known.finding, accepted.finding);
    };
    if (std::ranges::none_of(suppressed, is_known)) suppressed.push_back(accepted);
  }
}

void KernelReport::add_simulated(KernelReport simulated) {
  simulated_cases = simulated.cases;
  coverage = std::move(simulated.coverage);
  has_all_cases = simulated.has_all_cases;
  warnings = std::move(simulated.warnings);
  suppressed = std::move(simulated.suppressed);
  for (Finding& finding : simulated.findings) {
    finding.message.insert(0, "on the simulator, ");
    findings.push_back(std::move(finding));
  }
  if (failure) return;
  failure = std::move(simulated.failure);
  diagnosis = std::move(simulated.diagnosis);
}

KernelReport report_without_cases(KernelInfo kernel, Finding reason) {
  KernelReport report{std::move(kernel)};
  report.findings.push_back(std::move(reason));
  return report;
}

void set_aside_accepted(std::vector<Finding>& findings, const Suppressions& suppressions, KernelReport& report) {
  KernelReport accepted;
  std::erase_if(findings, [&](const Finding& finding) {
    const Suppression* entry = find_suppression(suppressions, finding);
    if (entry != nullptr) {
      accepted.suppressed.push_back({finding, *entry});
    } else if (finding.is_warning()) {
      accepted.warnings.push_back(finding);
    }
    return entry != nullptr || finding.is_warning();
  });
  report.add_observations(accepted);
}

double covered_share(const KernelReport& report) {
  double blocks = 0;
  double missed = 0;
  for (const auto& [name, function] : report.coverage) {
    blocks += static_cast<double>(function.blocks);
    missed += static_cast<double>(function.missed.size());
  }
  return report.has_all_cases ? 1 - missed / blocks : NAN;
}

std::set<std::string> missed_lines(const KernelReport& report) {
  std::set<std::string> lines;
  if (!report.has_all_cases) return lines;
  for (const auto& [name, function] : report.coverage) {
    for (const auto& [block, line] : function.missed) lines.insert(line);
  }
  return lines;
}

}  // namespace quantcheck
