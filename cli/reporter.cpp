#include "cli/reporter.hpp"

#include <algorithm>
#include <map>

#include "cli/baseline.hpp"
#include "cli/report_formats.hpp"
#include "io/files.hpp"
#include "properties/report/text.hpp"

namespace quantcheck::cli {
namespace {

// A glob that matches just this name.
std::string glob_for(const std::string& name) {
  std::string glob;
  for (const char c : name) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) glob += '\\';
    glob += c;
  }
  return glob;
}

bool is_builtin(const KernelInfo& kernel) { return Installation::of_this_process().is_builtin(kernel.plugin); }

// A launcher's file may hold a hundred instantiations for other types, which would bury the verdict.
void show_never_launched(const std::vector<std::string>& functions) {
  constexpr std::size_t kMostNamed = 3;  // Of one template.
  std::map<std::string, std::vector<std::string>> by_template;
  for (const std::string& function : functions) by_template[function.substr(0, function.find('<'))].push_back(function);
  for (const auto& [name, instantiations] : by_template) {
    if (instantiations.size() > kMostNamed) {
      show("No case launched {}<...> in {} instantiations, which --json lists\n", name, instantiations.size());
      continue;
    }
    for (const std::string& function : instantiations) show("No case launched {}\n", function);
  }
}

}  // namespace

std::string recorded_gpu_pass(const KernelInfo& kernel) {
  const std::filesystem::path path = Installation::of_this_process().libraries() / "gpu_report.json";
  if (!is_builtin(kernel) || kernel.code.empty() || !std::filesystem::exists(path)) return {};
  static const nlohmann::ordered_json report = read_json(path);
  for (const auto& entry : json_field(report, "kernels")) {
    if (json_text(entry, "name") == kernel.name && json_text(entry, "device") == name_of(DeviceKind::kGpu) &&
        json_text(entry, "verdict") == "pass" && entry.value("code", "") == kernel.code)
      return json_text(report, "gpu");
  }
  return {};
}

std::string file_of(const Selection& selection, const KernelInfo& kernel) {
  const std::vector<std::string> files = selection.provenance_of(kernel).files;
  if (files.empty()) return is_builtin(kernel) ? kBuiltIn : kernel.plugin;
  return files.front();
}

Subject* simulated_twin(KernelReport& report, const Selection& on_gpu, const std::optional<Selection>& simulated) {
  const bool has_failed = report.status() == Status::kFault || report.status() == Status::kBadInput;
  if (!simulated || report.kernel.on_host || has_failed) return nullptr;
  Subject* twin = simulated->find_same(on_gpu, report.kernel);
  if (twin == nullptr)
    report.findings.push_back({FindingKind::kNotSimulated,
                               "it does not build or load for the simulator; --device sim says why",
                               Status::kUnchecked});
  return twin;
}

void require_folder_for_failures(const std::string& path) {
  require(!std::filesystem::is_regular_file(std::filesystem::weakly_canonical(path)), "--failures: {} is a file", path);
}

void ReportFiles::add_to(CLI::App& command) {
  json.add_to(command, "Also write the report to this file");
  junit.add_to(command, "Also write it as JUnit XML");
  html.add_to(command, "Also write it as one page, with maps of the wrong elements");
}

Reporter::Reporter(const Selection& selection, std::filesystem::path failures)
    : selection_(&selection),
      device_(selection.runner->device()),
      gpu_name_(selection.runner->gpu().name),
      failures_(std::move(failures)) {
  const std::string card = device_ == DeviceKind::kSim ? selection.runner->card() : gpu_name_;
  show("Device: {}{}\n", name_of(device_), card.empty() ? "" : fmt::format(" ({})", card));
  for (const BrokenFile& file : selection.files.broken) {
    const std::string name = std::filesystem::path(file.path).filename();
    add(report_without_cases({.name = name, .device = device_, .plugin = file.path}, file.finding));
  }
}

void Reporter::show_progress(const std::string& kernel, std::size_t done, std::size_t total) {
  replace_progress(fmt::format("{}: case {} of {}", kernel, done + 1, total));
}

// The built-in kernels share a plug-in, so only when all have had their turn is it known what none of them launches.
std::vector<std::string> Reporter::never_launched() const {
  std::vector<std::string> names;
  for (const auto& [plugin, functions] : functions_) {
    const auto is_left_out = [&, &own = plugin](const std::unique_ptr<Subject>& subject) {
      return subject->info().plugin == own && std::ranges::count(selection_->subjects, subject.get()) == 0;
    };
    if (Installation::of_this_process().is_builtin(plugin) &&
        std::ranges::any_of(selection_->runner->subjects(), is_left_out))
      continue;
    std::ranges::set_difference(functions.known, functions.launched, std::back_inserter(names));
  }
  return names;
}

std::string Reporter::replay_line(const KernelInfo& kernel, const std::string& file) const {
  std::vector<std::string> words{"quantcheck", "replay", file.starts_with('-') ? "./" + file : file};
  const auto is_sibling = [&](const std::unique_ptr<Subject>& subject) {
    const KernelInfo& other = subject->info();
    return other.plugin == kernel.plugin && other.contract == kernel.contract && other.name != kernel.name;
  };
  if (!is_builtin(kernel) && std::ranges::any_of(selection_->runner->subjects(), is_sibling))
    words.push_back("--only=" + glob_for(kernel.name));
  std::ranges::copy(arguments_for(selection_->provenance_of(kernel)), std::back_inserter(words));
  return shell_command(words);
}

Status Reporter::status() const { return kernels_.empty() ? Status::kUnchecked : status_; }

nlohmann::ordered_json Reporter::save_and_describe(const KernelReport& report) const {
  const KernelInfo& kernel = report.kernel;
  SavedFailure saved =
      selection_ == nullptr ? SavedFailure() : save_failure(report, selection_->provenance_of(kernel), failures_);
  if (!saved.file.empty()) saved.replay = replay_line(kernel, saved.file);
  nlohmann::ordered_json entry = verdict_to_json(report, saved);
  if (selection_ != nullptr) entry["file"] = file_of(*selection_, kernel);
  if (!recorded_gpu_pass(kernel).empty()) entry["passed_on_gpu"] = true;
  return entry;
}

void Reporter::add(const KernelReport& report, const std::vector<std::string>& functions) {
  const KernelInfo& kernel = report.kernel;
  status_ = worse(status_, report.status());
  ++verdicts_[verdict_of(report.status())];
  if (!functions.empty()) {
    Functions& own = functions_[kernel.plugin];
    own.known.insert(functions.begin(), functions.end());
    for (const auto& [function, coverage] : report.coverage) own.launched.insert(function);
  }
  suppressed_.insert(suppressed_.end(), report.suppressed.begin(), report.suppressed.end());
  print_text(verdict_to_text(kernels_.emplace_back(save_and_describe(report)), device_));
}

int Reporter::finish(const ReportFiles& files, const nlohmann::ordered_json& document, Status others) {
  show("{} passed, {} failed, {} unchecked\n", verdicts_["pass"], verdicts_["fail"], verdicts_["unchecked"]);
  show_never_launched(never_launched());
  const std::vector<std::string> unmatched =
      unmatched_entries(selection_ == nullptr ? Suppressions() : selection_->suppressions, suppressed_);
  for (const std::string& entry : unmatched) show("{}\n", describe_unmatched(entry));
  if (kernels_.empty()) say("No kernel was judged.");
  const auto simulated = std::ranges::count_if(kernels_, [](const auto& entry) {
    return entry.at("device") == name_of(DeviceKind::kSim) && entry.at("cases") != 0;
  });
  if (simulated != 0) {
    show(
        "The simulator ran their PTX, with stand-ins for cuBLAS and cuSOLVER. Recorded as passing on a real GPU: {} of "
        "{}.\n",
        std::ranges::count_if(kernels_, [](const auto& entry) { return entry.at("passed_on_gpu") == true; }),
        simulated);
  }
  nlohmann::ordered_json whole{{"format", kReportFormat}, {"version", kReportVersion}, {"device", device_}};
  if (!gpu_name_.empty()) whole["gpu"] = gpu_name_;
  if (device_ == DeviceKind::kSim && selection_ != nullptr && !selection_->runner->card().empty())
    whole["card"] = selection_->runner->card();
  whole.update(document);
  whole["kernels"] = kernels_;
  if (!never_launched().empty()) whole["never_launched"] = never_launched();
  if (!unmatched.empty()) whole["unmatched_suppressions"] = unmatched;
  files.json.write_json(whole);
  if (!files.junit.path().empty()) files.junit.write(junit_report(whole));
  if (!files.html.path().empty()) files.html.write(html_report(whole));
  return static_cast<int>(worse(status(), others));
}

}  // namespace quantcheck::cli
