#include "properties/report/text.hpp"

#include <fmt/ranges.h>

#include <sstream>

#include "io/printable.hpp"
#include "properties/format_text.hpp"
#include "properties/source_places.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

std::string text_of(const ordered_json& object, const char* name) { return object.value(name, ""); }
ordered_json list_of(const ordered_json& object, const char* name) { return object.value(name, ordered_json::array()); }
std::string count_cases(int count) { return fmt::format("{} {}", count, count == 1 ? "case" : "cases"); }

// A result that is not compared bit for bit is compared with an interval, since rounding may go either way.
std::string describe_certainty(const ordered_json& results) {
  const double undecided = 100 * results.at("undecided").get<double>() / results.at("judged").get<double>();
  if (undecided == 0) return "all results compared exactly";
  return fmt::format("{:.1f}% of results compared exactly, the rest within their rounding bounds", 100 - undecided);
}

std::string describe_sizes(const ordered_json& sizes) {
  std::vector<std::string> items;
  for (const auto& [name, size] : sizes.items()) items.push_back(fmt::format("{}={}", name, size.dump()));
  return fmt::format("{}", fmt::join(items, " "));
}

std::string describe_large_cases(const ordered_json& large) {
  std::vector<std::string> parts;
  if (large.at("whole") != 0)
    parts.push_back(
        fmt::format("{} whole, up to {}", large.at("whole").dump(), describe_sizes(large.at("largest_whole"))));
  if (large.at("sampled") != 0)
    parts.push_back(fmt::format("{} by samples of blocks, up to {}", large.at("sampled").dump(),
                                describe_sizes(large.at("largest"))));
  if (large.value("lacks_far_offsets", false)) parts.emplace_back("none with offsets past 2^31");
  return fmt::format("{}", fmt::join(parts, "; "));
}

// The first `most` of the items, and how many of these `things` that leaves out.
void add_first(std::vector<Detail>& details, const std::vector<Detail>& items, std::size_t most, const char* things) {
  for (std::size_t i = 0; i < std::min(most, items.size()); ++i) details.push_back(items[i]);
  if (items.size() > most)
    details.push_back({"", fmt::format("and {} more {}, which --json lists", items.size() - most, things)});
}

void add_limits(std::vector<Detail>& details, const ordered_json& verdict) {
  constexpr std::size_t kMissedLinesShown = 3;
  if (verdict.contains("large_cases"))
    details.push_back({"large cases", describe_large_cases(verdict.at("large_cases"))});
  for (const std::string narrowed : list_of(verdict, "narrowed")) details.push_back({"narrowed", narrowed});
  std::vector<Detail> missed;
  for (const std::string line : list_of(verdict.value("coverage", ordered_json::object()), "missed"))
    missed.push_back({"not run", with_short_paths(line, places_in(line))});
  add_first(details, missed, kMissedLinesShown, "lines");
  for (const auto& [reason, count] : verdict.at("refusals").items())
    details.push_back({"refused " + count.dump(), reason});
}

void add_failure(std::vector<Detail>& details, const ordered_json& verdict) {
  const ordered_json diagnosis = verdict.value("diagnosis", ordered_json::object());
  const ordered_json failure = verdict.value("failing_case", ordered_json::object());
  if (diagnosis.contains("cause"))
    details.push_back(
        {"likely cause", fmt::format("{}: {}", text_of(diagnosis, "cause"), text_of(diagnosis, "explanation"))});
  if (diagnosis.contains("may_be_arithmetic"))
    details.push_back({"", "If it is meant to compute so, `quantcheck declare` finds the arithmetic to declare."});
  if (failure.contains("summary")) details.push_back({"case", failure.at("summary")});
  if (diagnosis.contains("pattern")) {
    std::string pattern = diagnosis.at("pattern");
    if (text_of(diagnosis, "pattern_case") != text_of(failure, "summary"))
      pattern += "\n  That is of another failing case, which shows it better: " + text_of(diagnosis, "pattern_case");
    details.push_back({"pattern", pattern});
  }
  if (failure.contains("file") && failure.contains("model_layer"))
    details.push_back(
        {"note", fmt::format("the saved case holds weights of the model's layer {}, so share it only if you "
                             "may share those",
                             text_of(failure, "model_layer"))});
  if (failure.contains("replay")) details.push_back({"", failure.at("replay")});
  if (failure.contains("not_saved")) details.push_back({"the case was not saved", failure.at("not_saved")});
}

Detail describe_finding(const ordered_json& finding, bool offers_suppression) {
  Detail detail{finding.at("kind"), finding.at("message")};
  if (finding.at("status") == Status::kPassed) detail.label.insert(0, "warning: ");
  if (const std::size_t more = list_of(finding, "more_sources").size())
    detail.text += fmt::format("\n  The same cause shows at {} more {}.", more, more == 1 ? "place" : "places");
  for (const ordered_json& line : list_of(finding, "lines"))
    detail.text +=
        fmt::format("\n  {} | {}", SourcePlace{line.at("file"), line.at("line")}.brief(), text_of(line, "text"));
  if (!offers_suppression) return detail;
  detail.text += "\n  To accept it, put this in a file for --suppress:";
  for (const std::string entry : list_of(finding, "suppress")) detail.text += "\n    " + entry;
  return detail;
}

}  // namespace

std::vector<Detail> describe_findings(const ordered_json& lists) {
  std::vector<Detail> details;
  for (const ordered_json& warning : list_of(lists, "warnings")) details.push_back(describe_finding(warning, false));
  std::set<std::string> listed;
  for (const ordered_json& accepted : list_of(lists, "suppressed")) {
    const std::string entry = fmt::format("{}  # {}", text_of(accepted, "entry"), text_of(accepted, "reason"));
    if (listed.insert(entry).second) details.push_back({"suppressed", entry});
  }
  // Beside a wrong result, a hazard is not harmless.
  const bool are_hazards = std::ranges::all_of(
      lists.at("findings"), [](const ordered_json& finding) { return finding.contains("suppress"); });
  for (const ordered_json& finding : lists.at("findings")) details.push_back(describe_finding(finding, are_hazards));
  return details;
}

std::string describe_work(const ordered_json& verdict) {
  std::string text = count_cases(verdict.at("cases"));
  if (verdict.contains("simulated_cases"))
    text += fmt::format(", and {} on the simulator", verdict.at("simulated_cases").dump());
  if (verdict.contains("cases_out_of_time"))
    text += fmt::format(", {} left out by the time budget", verdict.at("cases_out_of_time").dump());
  const std::vector<std::string> layers = list_of(verdict, "model_layers");
  if (!layers.empty()) text += fmt::format(", {} from the model", layers.size());
  if (const auto own =
          std::ranges::count_if(layers, [](const std::string& name) { return name.ends_with(kOwnCodesMark); }))
    text += fmt::format(" ({} with its own codes)", own);
  if (!text_of(verdict, "accepts").empty()) text += ", within " + text_of(verdict, "accepts");
  if (verdict.contains("every_result_right")) text += "; every result was right";
  if (verdict.contains("results")) text += "; " + describe_certainty(verdict.at("results"));
  if (verdict.contains("coverage"))
    text += fmt::format("; {:.1f}% of PTX blocks ran", 100 * verdict.at("coverage").at("share").get<double>());
  if (!verdict.at("findings").empty()) return text;
  if (!verdict.value("repeatable", true)) text += "; repeatable: no";
  if (verdict.contains("batch_invariant"))
    text += verdict.at("batch_invariant") == true ? "; batch_invariant: yes" : "; batch_invariant: no";
  return text;
}

std::vector<Detail> list_details(const ordered_json& verdict) {
  constexpr std::size_t kChangesShown = 5;
  std::vector<Detail> details;
  if (verdict.contains("format")) details.push_back({"format", brief_format(text_of(verdict, "format"))});
  if (verdict.contains("card")) details.push_back({"simulated card", text_of(verdict, "card")});
  add_limits(details, verdict);
  std::ranges::move(describe_findings(verdict), std::back_inserter(details));
  std::vector<Detail> changes;
  for (const ordered_json& change : list_of(verdict, "changed_outputs"))
    changes.push_back({fmt::format("the bits of {} changed", text_of(change, "output")), change.at("case")});
  add_first(details, changes, kChangesShown, "outputs");
  add_failure(details, verdict);
  return details;
}

std::string format_entry(const std::string& word, const std::string& name, const std::string& headline,
                         const std::vector<Detail>& details) {
  std::string text = fmt::format("{:<10} {:<32} {}\n", word, printable_line(name), headline);
  for (const Detail& detail : details) {
    std::istringstream lines(detail.label.empty() ? detail.text : detail.label + ": " + detail.text);
    for (std::string line; std::getline(lines, line);) text += fmt::format("{:<10} {}\n", "", line);
  }
  return printable(text);
}

std::string verdict_to_text(const ordered_json& verdict, std::optional<DeviceKind> usual_device) {
  const DeviceKind device = verdict.at("device");
  const std::string place = device == usual_device ? "" : ", on the " + name_of(device);
  return format_entry(text_of(verdict, "verdict"), text_of(verdict, "name"), describe_work(verdict) + place,
                      list_details(verdict));
}

}  // namespace quantcheck
