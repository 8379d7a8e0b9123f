#include "cli/reporter.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "cli/baseline.hpp"
#include "cli/report_formats.hpp"
#include "reference/files.hpp"

namespace quantcheck::cli {
namespace {

// Below its kernel's verdict, and so are its further lines.
void print_detail(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) fmt::print("           {}\n", line);
}

void add_changed_outputs(const KernelReport& report, nlohmann::ordered_json& entry) {
  constexpr std::size_t kShown = 5;
  for (const auto& [origin, tensor] : report.changed_outputs) {
    entry["changed_outputs"].push_back({{"output", tensor}, {"case", origin}});
    if (entry["changed_outputs"].size() <= kShown)
      print_detail(fmt::format("the bits of {} changed: {}", tensor, origin));
  }
  if (report.changed_outputs.size() > kShown)
    print_detail(fmt::format("and of {} more outputs, which --json lists", report.changed_outputs.size() - kShown));
}

void add_diagnosis(const Diagnosis& diagnosis, nlohmann::ordered_json& entry) {
  if (!diagnosis.cause.empty()) {
    print_detail(fmt::format("likely cause: {}: {}", diagnosis.cause, diagnosis.explanation));
    entry["diagnosis"] = {{"cause", diagnosis.cause}, {"explanation", diagnosis.explanation}};
  }
  if (diagnosis.pattern.empty()) return;
  print_detail("pattern: " + diagnosis.pattern);
  const ErrorMap& map = diagnosis.map;
  entry["diagnosis"]["pattern"] = diagnosis.pattern;
  entry["diagnosis"]["map"] = {{"case", diagnosis.pattern_case},
                               {"output", map.tensor},
                               {"rows", map.rows},
                               {"columns", map.columns},
                               {"cell_rows", map.cell_rows},
                               {"cell_columns", map.cell_columns},
                               {"cells", map.cells}};
}

bool is_plain(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '.' || c == '_' || c == '-'; }

std::string shell_word(const std::string& text) {
  if (std::ranges::all_of(text, [](char c) { return is_plain(c) || c == '/'; })) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

const char* verdict_of(Status status) {
  if (status == Status::kPassed) return "pass";
  return status == Status::kFault ? "fail" : "unchecked";
}

bool is_builtin(const KernelInfo& kernel) { return Installation::of_this_process().is_builtin(kernel.plugin); }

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

}  // namespace

void replace_progress(const std::string& line) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r\033[K{}", line);
}

std::string recorded_gpu_pass(const KernelInfo& kernel) {
  const std::filesystem::path path = Installation::of_this_process().libraries() / "gpu_report.json";
  if (!is_builtin(kernel) || !std::filesystem::exists(path)) return {};
  static const nlohmann::ordered_json report = read_json(path);
  for (const auto& entry : json_field(report, "kernels")) {
    if (json_text(entry, "name") == kernel.name && json_text(entry, "device") == "gpu" &&
        json_text(entry, "verdict") == "pass")
      return json_text(report, "gpu");
  }
  return {};
}

nlohmann::ordered_json finding_to_json(const Finding& finding) {
  nlohmann::ordered_json entry{{"kind", finding.kind}, {"message", finding.message}, {"status", finding.severity}};
  if (!finding.kernel.empty()) entry["kernel"] = finding.kernel;
  if (!finding.source.empty()) entry["source"] = finding.source;
  if (!finding.other_source.empty()) entry["other_source"] = finding.other_source;
  if (finding.thread[0] >= 0) entry.update({{"block", finding.block}, {"thread", finding.thread}});
  if (finding.address != 0) entry["address"] = fmt::format("{:#x}", finding.address);
  return entry;
}

void require_writable(const std::string& path, const char* flag) {
  if (path.empty()) return;
  require(!std::filesystem::is_directory(path), "{}: {} is a folder", flag, path);
  std::filesystem::path folder = std::filesystem::absolute(path);
  while (!std::filesystem::exists(folder)) folder = folder.parent_path();
  const bool is_target = folder == std::filesystem::absolute(path);
  require((is_target || std::filesystem::is_directory(folder)) && access(folder.c_str(), W_OK) == 0,
          "{}: cannot write {}", flag, path);
}

std::string file_of(const Selection& selection, const KernelInfo& kernel) {
  const std::vector<std::string> files = selection.provenance_of(kernel).files;
  if (files.empty()) return is_builtin(kernel) ? kBuiltIn : kernel.plugin;
  return files.front();
}

void ReportFiles::add_to(CLI::App& command) {
  command.add_option("--json", json, "Also write the report to this file");
  command.add_option("--junit", junit, "Also write it as JUnit XML");
  command.add_option("--html", html, "Also write it as one page, with maps of the wrong elements");
}

void ReportFiles::require_writable() const {
  cli::require_writable(json);
  cli::require_writable(junit, "--junit");
  cli::require_writable(html, "--html");
}

Reporter::Reporter(const Selection& selection, std::filesystem::path failures)
    : selection_(&selection),
      device_(selection.runner->device()),
      gpu_name_(selection.runner->gpu_name()),
      failures_(std::move(failures)) {
  fmt::print("Device: {}{}\n", device_, gpu_name_.empty() ? "" : fmt::format(" ({})", gpu_name_));
  for (const BrokenFile& file : selection.files.broken) {
    const std::string name = std::filesystem::path(file.path).filename();
    add({.kernel = {.name = name, .device = device_, .plugin = file.path}, .findings = {file.finding}});
  }
}

void Reporter::show_progress(const std::string& kernel, std::size_t done, std::size_t total) {
  replace_progress(fmt::format("{}: case {} of {}", kernel, done + 1, total));
}

// Returns the file, or nothing if it cannot be written: the verdict stands without it.
std::string Reporter::save_failure(const KernelInfo& kernel, Case failure) const {
  std::string name = kernel.name;
  std::ranges::replace_if(name, [](char c) { return !is_plain(c); }, '_');
  failure.kernel = kernel.name;
  failure.provenance = selection_->provenance_of(kernel);
  failure.expected.clear();
  const std::string bytes = serialize_case(failure);
  // Named by its content, so that it never replaces another failure.
  const std::filesystem::path path =
      failures_ /
      fmt::format("{}-{:08x}.safetensors", name, static_cast<std::uint32_t>(std::hash<std::string>()(bytes)));
  try {
    write_file_atomically(path, bytes);
  } catch (const std::runtime_error& error) {
    fmt::print("           the case was not saved: {}\n", error.what());
    return {};
  }

  return path;
}

void Reporter::add_coverage(const std::vector<FunctionCoverage>& coverage, nlohmann::ordered_json& entry) {
  constexpr std::size_t kLinesShown = 3;
  if (!(covered_share(coverage) >= 0)) return;
  std::set<std::string> missed;
  for (const FunctionCoverage& function : coverage) {
    launched_[function.function] |= function.blocks != 0;
    missed.insert(function.missed.begin(), function.missed.end());
  }
  entry["coverage"] = {{"share", covered_share(coverage)}, {"missed", missed}};
  std::size_t shown = 0;
  for (auto line = missed.begin(); line != missed.end() && shown < kLinesShown; ++line, ++shown)
    fmt::print("           not run: {}\n", *line);
  if (missed.size() > shown) fmt::print("           and {} more lines, which --json lists\n", missed.size() - shown);
}

// Only once every loaded kernel has had its turn is it known what none of them launches.
std::vector<std::string> Reporter::never_launched() const {
  std::vector<std::string> functions;
  if (status_ != Status::kPassed || selection_ == nullptr || kernels_.size() != selection_->runner->subjects().size())
    return functions;
  for (const auto& [function, launched] : launched_) {
    if (!launched) functions.push_back(function);
  }
  return functions;
}

void Reporter::add_failure(const KernelReport& report, nlohmann::ordered_json& entry) const {
  if (!report.failure) return;
  print_detail("case: " + report.failure->origin);
  nlohmann::ordered_json& failure = entry["failing_case"];
  failure = {{"origin", report.failure->origin}, {"scalars", scalars_to_json(report.failure->problem.scalars)}};
  const std::string file = failures_.empty() ? "" : save_failure(report.kernel, *report.failure);
  if (file.empty()) return;
  const std::string replay = "quantcheck replay " + shell_word(file.starts_with('-') ? "./" + file : file);
  print_detail(replay);
  failure.update({{"file", file}, {"replay", replay}});
}

void Reporter::add(const KernelReport& report) {
  const KernelInfo& kernel = report.kernel;
  const char* verdict = verdict_of(report.status());
  status_ = worse(status_, report.status());
  ++verdicts_[verdict];
  replace_progress("");
  fmt::print("{:<10} {:<32} {}{}\n", verdict, kernel.name, describe_work(report),
             kernel.device == device_ ? "" : ", on the " + kernel.device);

  nlohmann::ordered_json entry{{"name", kernel.name},
                               {"contract", kernel.contract},
                               {"device", kernel.device},
                               {"verdict", verdict},
                               {"cases", report.cases},
                               {"findings", nlohmann::ordered_json::array()},
                               {"file", selection_ == nullptr ? kernel.plugin : file_of(*selection_, kernel)},
                               {"accepts", kernel.accepts},
                               {"arithmetic", kernel.arithmetic},
                               {"deterministic", kernel.deterministic},
                               {"refusals", report.refusals},
                               {"passed_on_gpu", (kernel.device == "gpu" && report.status() == Status::kPassed) ||
                                                     !recorded_gpu_pass(kernel).empty()}};
  if (report.cases_out_of_time != 0) entry["cases_out_of_time"] = report.cases_out_of_time;
  if (report.cases == 0 && std::ranges::count(report.findings, "lost_kernel", &Finding::kind) != 0)
    entry["lost"] = true;
  if (!report.model_layers.empty()) entry["model_layers"] = report.model_layers;
  if (report.certainty.judged != 0)
    entry["results"] = {{"judged", report.certainty.judged}, {"undecided", report.certainty.undecided}};
  entry.update(nlohmann::ordered_json(report.traits));
  add_coverage(report.coverage, entry);
  for (const auto& [reason, count] : report.refusals) fmt::print("           refused {}: {}\n", count, reason);
  for (const Finding& finding : report.findings) {
    print_detail(fmt::format("{}: {}", finding.kind, finding.message));
    entry["findings"].push_back(finding_to_json(finding));
  }
  add_changed_outputs(report, entry);
  add_diagnosis(report.diagnosis, entry);
  add_failure(report, entry);
  entry["judged_cases"] = judged_to_json(report.judged);
  std::fflush(stdout);
  kernels_.push_back(std::move(entry));
}

int Reporter::finish(const ReportFiles& files, const nlohmann::ordered_json& document, Status others) {
  fmt::print("{} passed, {} failed, {} unchecked\n", verdicts_["pass"], verdicts_["fail"], verdicts_["unchecked"]);
  for (const std::string& function : never_launched()) fmt::print("No case launched {}\n", function);
  const auto simulated = std::ranges::count_if(
      kernels_, [](const auto& entry) { return entry.at("device") == "sim" && entry.at("cases") != 0; });
  if (simulated != 0) {
    fmt::print(
        "The simulator ran their PTX, with stand-ins for cuBLAS and cuSOLVER. Recorded as passing on a real GPU: {} of "
        "{}.\n",
        std::ranges::count_if(kernels_, [](const auto& entry) { return entry.at("passed_on_gpu") == true; }),
        simulated);
  }
  nlohmann::ordered_json whole{{"format", "quantcheck-report"}, {"version", kReportVersion}, {"device", device_}};
  if (!gpu_name_.empty()) whole["gpu"] = gpu_name_;
  whole.update(document);
  whole["kernels"] = kernels_;
  if (!never_launched().empty()) whole["never_launched"] = never_launched();
  if (!files.json.empty()) write_json(files.json, whole);
  if (!files.junit.empty()) write_file_atomically(files.junit, junit_report(whole));
  if (!files.html.empty()) write_file_atomically(files.html, html_report(whole));
  return static_cast<int>(worse(status_, others));
}

}  // namespace quantcheck::cli
