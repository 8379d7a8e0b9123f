#include "cli/baseline.hpp"

#include <nlohmann/json.hpp>

#include <charconv>

#include "io/files.hpp"
#include "io/scalars_json.hpp"
#include "properties/report/document.hpp"

namespace quantcheck::cli {
namespace {

JudgedCase judged_from_json(const nlohmann::ordered_json& entry) {
  JudgedCase judged{scalars_from_json(parse_json(json_text(entry, "choices"))), 0, json_field(entry, "outputs")};
  const std::string seed = json_text(entry, "seed");
  std::from_chars(seed.data(), seed.data() + seed.size(), judged.seed);
  // Generators trust their choices, so only those that one of them made may come back.
  require(judged.id() == json_text(entry, "id"), "the case '{}' was changed after it was written",
          json_text(entry, "id"));
  return judged;
}

KernelReport kernel_from_json(const nlohmann::ordered_json& entry) {
  KernelReport report{{.name = json_text(entry, "name"),
                       .contract = json_text(entry, "contract"),
                       .accepts = json_text(entry, "accepts"),
                       .arithmetic = json_text(entry, "arithmetic"),
                       .deterministic = json_field(entry, "deterministic"),
                       .device = parse_device_kind(json_text(entry, "device")),
                       .plugin = json_text(entry, "file"),
                       .format = entry.value("format", "")}};
  for (const auto& judged : json_field(entry, "judged_cases")) report.judged.push_back(judged_from_json(judged));
  return report;
}

// For a report that does not say how its built-in kernels were chosen.
std::vector<std::string> contracts_of_builtin(const Baseline& baseline) {
  std::vector<std::string> contracts;
  for (const KernelReport& old : baseline.kernels) {
    if (old.kernel.plugin == kBuiltIn) contracts.push_back(old.kernel.contract);
  }
  return contracts;
}

}  // namespace

// Two files may each have a kernel of one name.
const KernelReport* Baseline::find(const KernelInfo& kernel, const std::string& file) const {
  const KernelReport* found = nullptr;
  for (const KernelReport& old : kernels) {
    if (old.kernel.name == kernel.name && (found == nullptr || old.kernel.plugin == file)) found = &old;
  }
  return found;
}

bool Baseline::is_covered_by(const std::vector<KernelReport>& reports) const {
  std::set<std::pair<std::string, std::string>> judged;
  for (const KernelReport& report : reports) {
    for (const JudgedCase& one : report.judged) judged.emplace(report.kernel.name, one.id());
  }
  return std::ranges::all_of(kernels, [&](const KernelReport& old) {
    return std::ranges::all_of(old.judged,
                               [&](const JudgedCase& one) { return judged.contains({old.kernel.name, one.id()}); });
  });
}

Baseline load_baseline(const std::string& path) {
  const nlohmann::ordered_json document = read_json(path);
  return reading(path, [&] {
    require(json_text(document, "format") == "quantcheck-report" && document.contains("level"),
            "it is not a report of `quantcheck check`");
    require(json_integer(document, "version") == kReportVersion,
            "it has version {} of the report format, and this program reads version {}",
            json_integer(document, "version"), kReportVersion);
    Baseline baseline{json_field(document, "seed"), json_text(document, "level"),
                      provenance_from_json(json_field(document, "provenance"))};
    for (const auto& entry : json_field(document, "kernels")) {
      const bool existed = !json_text(entry, "contract").empty() && !entry.value("lost", false);
      if (existed)
        baseline.kernels.push_back(
            reading(fmt::format("the kernel '{}'", json_text(entry, "name")), [&] { return kernel_from_json(entry); }));
    }
    require(!baseline.kernels.empty(), "it has no kernel to compare with");
    baseline.globs = document.contains("globs") ? json_field(document, "globs").get<std::vector<std::string>>()
                                                : contracts_of_builtin(baseline);
    baseline.only = document.value("only", baseline.only);
    return baseline;
  });
}

}  // namespace quantcheck::cli
