#include "properties/report/text.hpp"

#include <sstream>

namespace quantcheck {
namespace {

std::string describe_work(const KernelReport& report) {
  std::string text = fmt::format("{} {}", report.cases, report.cases == 1 ? "case" : "cases");
  if (report.cases_out_of_time != 0) text += fmt::format(", {} left out by the time budget", report.cases_out_of_time);
  if (!report.model_layers.empty()) text += fmt::format(", {} from the model", report.model_layers.size());
  if (const auto own = std::ranges::count_if(report.model_layers,
                                             [](const std::string& name) { return name.ends_with(kOwnCodesMark); }))
    text += fmt::format(" ({} with its own codes)", own);
  if (!report.kernel.accepts.empty()) text += fmt::format(", within {}", report.kernel.accepts);
  if (!report.findings.empty() && std::ranges::all_of(report.findings, is_hazard)) text += "; every result was right";
  if (report.certainty.judged != 0) {
    text += fmt::format(
        "; {:.1f}% of results had one right answer",
        100 - 100.0 * static_cast<double>(report.certainty.undecided) / static_cast<double>(report.certainty.judged));
  }
  if (covered_share(report.coverage) >= 0)
    text += fmt::format("; {:.1f}% of PTX blocks ran", 100 * covered_share(report.coverage));
  for (const auto& [trait, holds] : report.traits) {
    if (report.findings.empty() && (!holds || trait != "repeatable"))
      text += fmt::format("; {}: {}", trait, holds ? "yes" : "no");
  }
  return text;
}

// The first `most` of the lines, and how many of these `things` that leaves out.
void add_first(std::vector<std::string>& details, const std::vector<std::string>& lines, std::size_t most,
               const char* things) {
  for (std::size_t i = 0; i < std::min(most, lines.size()); ++i) details.push_back(lines[i]);
  if (lines.size() > most)
    details.push_back(fmt::format("and {} more {}, which --json lists", lines.size() - most, things));
}

std::vector<std::string> list_details(const KernelReport& report, const SavedFailure& saved) {
  constexpr std::size_t kMissedLinesShown = 3;
  constexpr std::size_t kChangesShown = 5;
  std::vector<std::string> details;
  std::vector<std::string> missed;
  for (const std::string& line : missed_lines(report.coverage)) missed.push_back("not run: " + line);
  add_first(details, missed, kMissedLinesShown, "lines");
  for (const auto& [reason, count] : report.refusals) details.push_back(fmt::format("refused {}: {}", count, reason));
  for (const Finding& finding : report.findings)
    details.push_back(fmt::format("{}: {}", finding.kind, finding.message));
  std::vector<std::string> changes;
  changes.reserve(report.changed_outputs.size());
  for (const auto& [origin, tensor] : report.changed_outputs)
    changes.push_back(fmt::format("the bits of {} changed: {}", tensor, origin));
  add_first(details, changes, kChangesShown, "outputs");
  const Diagnosis& diagnosis = report.diagnosis;
  if (!diagnosis.cause.empty())
    details.push_back(fmt::format("likely cause: {}: {}", diagnosis.cause, diagnosis.explanation));
  if (!diagnosis.pattern.empty()) details.push_back("pattern: " + diagnosis.pattern);
  if (report.failure) details.push_back("case: " + report.failure->origin);
  details.push_back(saved.error.empty() ? saved.replay : "the case was not saved: " + saved.error);
  return details;
}

}  // namespace

std::string verdict_to_text(const KernelReport& report, const SavedFailure& saved, const std::string& usual_device) {
  const KernelInfo& kernel = report.kernel;
  std::string text =
      fmt::format("{:<10} {:<32} {}{}\n", verdict_of(report.status()), kernel.name, describe_work(report),
                  kernel.device == usual_device ? "" : ", on the " + kernel.device);
  for (const std::string& detail : list_details(report, saved)) {
    std::istringstream lines(detail);
    for (std::string line; std::getline(lines, line);) text += fmt::format("{:<10} {}\n", "", line);
  }
  return text;
}

}  // namespace quantcheck
