#include "properties/report/declaration.hpp"

#include "io/printable.hpp"
#include "properties/report/text.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

ordered_json begin_entry(const KernelInfo& kernel, const char* outcome) {
  return {{"name", kernel.name},
          {"contract", kernel.contract},
          {"outcome", outcome},
          {"declared", kernel.arithmetic},
          {"arithmetic", nullptr}};
}

const char* outcome_of(const FoundDeclaration& found) {
  if (found.report.status() == Status::kPassed) return "found";
  if (found.report.status() != Status::kFault) return "unchecked";
  return found.is_unexplained ? "none" : "fault";
}

std::vector<Detail> describe_declaration(const ordered_json& entry) {
  std::vector<Detail> details;
  for (const ordered_json& part : entry.at("parts")) {
    const std::string pair = part.at("pair");
    Detail& detail =
        details.emplace_back(Detail{part.at("default") == true ? pair + " (the default)" : pair, part.at("effect")});
    if (!part.contains("refuted")) continue;
    const ordered_json& refuted = part.at("refuted");
    detail.text += fmt::format("\n  Under {}, {}", refuted.value("pair", ""), refuted.value("mismatch", ""));
  }
  if (details.empty()) details.push_back({"", "The contract's defaults hold."});
  for (const std::string note : entry.at("notes")) details.push_back({"note", note});
  for (const ordered_json& error : entry.at("measured_errors")) {
    details.push_back(
        {"measured",
         fmt::format("on normal data in {} with K = {}, its RMS error is {:.2g}%. Rounding y alone gives {:.2g}%.",
                     error.value("dtype", ""), error.at("k").dump(), 100 * error.value("kernel", 0.0),
                     100 * error.value("one_rounding", 0.0))});
  }
  return details;
}

std::string describe_lack(const ordered_json& entry) {
  if (entry.at("outcome") == "fault") return "it has a fault that no declaration excuses";
  if (entry.at("outcome") == "unchecked") return "it could not be checked, so there is no declaration";
  return "no declaration explains its outputs";
}

}  // namespace

ordered_json declaration_to_json(const KernelInfo& kernel, const FoundDeclaration& found, const ordered_json& verdict) {
  ordered_json entry = begin_entry(kernel, outcome_of(found));
  entry["tried"] = found.tried;
  if (!found.too_loose.empty()) entry["too_loose"] = found.too_loose;
  if (found.report.status() == Status::kPassed) {
    entry["arithmetic"] = found.report.kernel.arithmetic;
    entry["parts"] = entry["measured_errors"] = ordered_json::array();
    for (const DeclaredPart& part : found.parts) {
      entry["parts"].push_back({{"pair", part.pair}, {"default", part.is_default}, {"effect", part.effect}});
      if (part.refuted_pair.empty()) continue;
      entry["parts"].back()["refuted"] = {
          {"pair", part.refuted_pair}, {"mismatch", part.mismatch}, {"case", part.mismatch_case}};
    }
    for (const MeasuredError& error : found.errors)
      entry["measured_errors"].push_back({{"dtype", error.dtype},
                                          {"k", error.channels},
                                          {"kernel", error.of_kernel},
                                          {"one_rounding", error.of_one_rounding}});
    entry["notes"] = found.notes;
  }
  entry["check"] = verdict;
  entry["check"].erase("judged_cases");
  return entry;
}

ordered_json nothing_to_declare(const KernelInfo& kernel) { return begin_entry(kernel, "nothing"); }

std::string declaration_to_text(const ordered_json& entry, std::string_view line,
                                std::optional<DeviceKind> usual_device) {
  const std::string outcome = entry.at("outcome");
  const std::string name = entry.at("name");
  if (outcome == "nothing")
    return format_entry(outcome, name, fmt::format("{} has no arithmetic to declare", entry.value("contract", "")), {});

  const ordered_json& check = entry.at("check");
  if (outcome == "found") {
    std::vector<Detail> details = describe_declaration(entry);
    details.push_back({"with this line it passes", describe_work(check)});
    for (Detail& limit : list_details(check)) details.push_back(std::move(limit));
    return format_entry(outcome, name, fmt::format(fmt::runtime(line), entry.value("arithmetic", "")), details);
  }
  std::vector<Detail> details;
  if (entry.contains("too_loose"))
    details.push_back({"too loose", fmt::format("\"{}\" might explain them, but a wrong kernel would pass it too",
                                                entry.value("too_loose", ""))});
  if (check.at("cases") != 0) {
    const std::string arithmetic = check.at("arithmetic");
    details.push_back({"", fmt::format("Under {}:", arithmetic.empty() ? "the defaults" : '"' + arithmetic + '"')});
  }
  for (Detail& detail : list_details(check)) details.push_back(std::move(detail));
  const DeviceKind device = check.at("device");
  return format_entry(outcome, name,
                      describe_lack(entry) + (device == usual_device ? "" : ", on the " + name_of(device)), details);
}

}  // namespace quantcheck
