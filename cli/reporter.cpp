#include "cli/reporter.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "reference/files.hpp"

namespace quantcheck::cli {
namespace {

constexpr int kReportVersion = 1;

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
  if (!report.model_layers.empty()) text += fmt::format(", {} from the model", report.model_layers.size());
  if (!report.kernel.accepts.empty()) text += fmt::format(", within {}", report.kernel.accepts);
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
  const nlohmann::ordered_json report = read_json(path);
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

Reporter::Reporter(const Runner& runner, std::filesystem::path failures)
    : runner_(&runner), failures_(std::move(failures)) {
  fmt::print("Device: {}{}\n", runner.device(),
             runner.gpu_name().empty() ? "" : fmt::format(" ({})", runner.gpu_name()));
}

void Reporter::show_progress(const std::string& kernel, std::size_t done, std::size_t total) {
  replace_progress(fmt::format("{}: case {} of {}", kernel, done + 1, total));
}

// Returns the file, or nothing if it cannot be written: the verdict stands without it.
std::string Reporter::save_failure(const KernelInfo& kernel, Case failure) const {
  std::string name = kernel.name;
  std::ranges::replace_if(name, [](char c) { return !is_plain(c); }, '_');
  failure.kernel = kernel.name;
  failure.plugin = is_builtin(kernel) ? "" : kernel.plugin;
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
  fmt::print("           quantcheck replay {}\n", shell_word(path));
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
  if (status_ != Status::kPassed || kernels_.size() != runner_->subjects().size()) return functions;
  for (const auto& [function, launched] : launched_) {
    if (!launched) functions.push_back(function);
  }
  return functions;
}

void Reporter::add(const KernelReport& report) {
  const KernelInfo& kernel = report.kernel;
  const char* verdict = verdict_of(report.status());
  status_ = worse(status_, report.status());
  ++verdicts_[verdict];
  replace_progress("");
  fmt::print("{:<10} {:<32} {}{}\n", verdict, kernel.name, describe_work(report),
             kernel.device == runner_->device() ? "" : ", on the " + kernel.device);

  nlohmann::ordered_json entry{{"name", kernel.name},
                               {"contract", kernel.contract},
                               {"device", kernel.device},
                               {"verdict", verdict},
                               {"cases", report.cases},
                               {"findings", nlohmann::ordered_json::array()},
                               {"accepts", kernel.accepts},
                               {"refusals", report.refusals},
                               {"passed_on_gpu", (kernel.device == "gpu" && report.status() == Status::kPassed) ||
                                                     !recorded_gpu_pass(kernel).empty()}};
  if (!report.model_layers.empty()) entry["model_layers"] = report.model_layers;
  if (report.certainty.judged != 0)
    entry["results"] = {{"judged", report.certainty.judged}, {"undecided", report.certainty.undecided}};
  entry.update(nlohmann::ordered_json(report.traits));
  add_coverage(report.coverage, entry);
  for (const auto& [reason, count] : report.refusals) fmt::print("           refused {}: {}\n", count, reason);
  for (const Finding& finding : report.findings) {
    fmt::print("           {}: {}\n", finding.kind, finding.message);
    entry["findings"].push_back(finding_to_json(finding));
  }
  if (report.failure) {
    fmt::print("           case: {}\n", report.failure->origin);
    entry["failing_case"] = {{"origin", report.failure->origin},
                             {"scalars", scalars_to_json(report.failure->problem.scalars)}};
    const std::string file = failures_.empty() ? "" : save_failure(kernel, *report.failure);
    if (!file.empty()) entry["failing_case"]["file"] = file;
  }
  std::fflush(stdout);
  kernels_.push_back(std::move(entry));
}

int Reporter::finish(const std::string& json_path, const nlohmann::ordered_json& document, Status others) {
  fmt::print("{} passed, {} failed, {} unchecked\n", verdicts_["pass"], verdicts_["fail"], verdicts_["unchecked"]);
  for (const std::string& function : never_launched()) fmt::print("No case launched {}\n", function);
  const auto simulated = std::ranges::count_if(kernels_, [](const auto& entry) { return entry.at("device") == "sim"; });
  if (simulated != 0) {
    fmt::print(
        "The simulator ran their PTX, with stand-ins for cuBLAS and cuSOLVER. Recorded as passing on a real GPU: {} of "
        "{}.\n",
        std::ranges::count_if(kernels_, [](const auto& entry) { return entry.at("passed_on_gpu") == true; }),
        simulated);
  }
  nlohmann::ordered_json whole{
      {"format", "quantcheck-report"}, {"version", kReportVersion}, {"device", runner_->device()}};
  if (!runner_->gpu_name().empty()) whole["gpu"] = runner_->gpu_name();
  whole.update(document);
  whole["kernels"] = kernels_;
  if (!never_launched().empty()) whole["never_launched"] = never_launched();
  if (!json_path.empty()) write_json(json_path, whole);
  return static_cast<int>(worse(status_, others));
}

}  // namespace quantcheck::cli
