// Verdicts on kernels, for the terminal and as JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/outputs.hpp"
#include "cli/subjects.hpp"
#include "cli/terminal.hpp"
#include "properties/report/document.hpp"

namespace quantcheck::cli {

// The user's file that a kernel comes from, or "built-in".
std::string file_of(const Selection& selection, const KernelInfo& kernel);
// The card on which the same code passed, from the committed report of a GPU run; or empty.
std::string recorded_gpu_pass(const KernelInfo& kernel);

// The same kernel on the simulator, if it is due there after this report from a GPU. Otherwise null.
Subject* simulated_twin(KernelReport& report, const Selection& on_gpu, const std::optional<Selection>& simulated);

constexpr const char* kReportFormat = "quantcheck-report";

constexpr int kQuickTimeoutSeconds = 120;  // For a case of the quick level.

void require_folder_for_failures(const std::string& path);

struct ReportFiles {
  OutputFile json = OutputFile::json(kReportFormat);
  OutputFile junit{"--junit", {OutputKind::kMarkup, R"(<testsuite name="quantcheck on )"}};
  OutputFile html{"--html", {OutputKind::kMarkup, "<title>QuantCheck report</title>"}};

  void add_to(CLI::App& command);
  [[nodiscard]] std::vector<const OutputFile*> all() const { return {&json, &junit, &html}; }
};

class Reporter {
 public:
  // Failing cases are saved in `failures`, unless it is empty. It begins with the selection's broken files.
  Reporter(const Selection& selection, std::filesystem::path failures);

  explicit Reporter(DeviceKind device) : device_(device) {}  // For outputs that were computed elsewhere.

  static void show_progress(const std::string& kernel, std::size_t done, std::size_t total);
  // `functions` are those of the kernel's plug-in, if the report can tell which of them it launches.
  void add(const KernelReport& report, const std::vector<std::string>& functions = {});
  // Saves its failing case, and gives its verdict, without adding that.
  [[nodiscard]] nlohmann::ordered_json save_and_describe(const KernelReport& report) const;
  [[nodiscard]] Status status() const;
  // Prints the summary, writes `document` and the verdicts to the files, and returns the exit status.
  int finish(const ReportFiles& files, const nlohmann::ordered_json& document, Status others = Status::kPassed);

 private:
  struct Functions {
    std::set<std::string> known;
    std::set<std::string> launched;
  };

  [[nodiscard]] std::vector<std::string> never_launched() const;
  [[nodiscard]] std::string replay_line(const KernelInfo& kernel, const std::string& file) const;

  const Selection* selection_ = nullptr;
  DeviceKind device_;
  std::string gpu_name_;
  std::filesystem::path failures_;
  nlohmann::ordered_json kernels_ = nlohmann::ordered_json::array();
  std::map<std::string, int> verdicts_;
  std::map<std::string, Functions> functions_;  // By plug-in.
  std::vector<SuppressedFinding> suppressed_;
  Status status_ = Status::kPassed;
};

}  // namespace quantcheck::cli
