#include "cli/reporter.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "cli/baseline.hpp"
#include "cli/report_formats.hpp"
#include "properties/report/text.hpp"
#include "reference/files.hpp"

namespace quantcheck::cli {
namespace {

std::string shell_word(const std::string& text) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || std::strchr("._-/", c) != nullptr;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

bool is_builtin(const KernelInfo& kernel) { return Installation::of_this_process().is_builtin(kernel.plugin); }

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

void Reporter::add(const KernelReport& report) {
  const KernelInfo& kernel = report.kernel;
  status_ = worse(status_, report.status());
  ++verdicts_[verdict_of(report.status())];
  if (covered_share(report.coverage) >= 0) {
    for (const FunctionCoverage& function : report.coverage) launched_[function.function] |= function.blocks != 0;
  }
  SavedFailure saved =
      selection_ == nullptr ? SavedFailure() : save_failure(report, selection_->provenance_of(kernel), failures_);
  if (!saved.file.empty())
    saved.replay = "quantcheck replay " + shell_word((saved.file.starts_with('-') ? "./" : "") + saved.file);
  replace_progress("");
  fmt::print("{}", verdict_to_text(report, saved, device_));
  std::fflush(stdout);

  nlohmann::ordered_json& entry = kernels_.emplace_back(verdict_to_json(report, saved));
  if (selection_ != nullptr) entry["file"] = file_of(*selection_, kernel);
  if (!recorded_gpu_pass(kernel).empty()) entry["passed_on_gpu"] = true;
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
