#include "cli/report_formats.hpp"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "bench/chart.hpp"
#include "properties/report/text.hpp"

namespace quantcheck::cli {
namespace {

using nlohmann::ordered_json;

constexpr const char* kReportHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>QuantCheck report</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em; color: #222; background: #fff }
td, th { padding: 2px 1em 2px 0; border-bottom: 1px solid #e4e4e4; text-align: left; vertical-align: top }
pre { white-space: pre-wrap; overflow-wrap: anywhere; margin: 0 } figure { margin: 1em 0 }
.pass { color: #17692f } .fail { color: #b00 } .unchecked { color: #855b00 }
svg { background: #eee; max-width: 100% } .all { fill: #b00 } .some { fill: #f0a35e }
</style></head><body><h1>QuantCheck report</h1>
)";

std::string markup_of(const std::string& text) { return bench::escape_markup(text); }

// What the run says of no one kernel.
std::vector<Detail> details_of_run(const ordered_json& report) {
  std::vector<Detail> details;
  for (const std::string function : report.value("never_launched", ordered_json::array()))
    details.push_back({"No case launched", function});
  for (const std::string entry : report.value("unmatched_suppressions", ordered_json::array()))
    details.push_back({"Suppression that matched nothing", entry});
  return details;
}

std::string draw_table(const std::vector<Detail>& details) {
  std::string rows;
  for (const Detail& detail : details)
    rows +=
        fmt::format("<tr><th>{}</th><td><pre>{}</pre></td></tr>\n", markup_of(detail.label), markup_of(detail.text));
  return fmt::format("<table>{}</table>\n", rows);
}

std::string draw_map(const ordered_json& map) {
  constexpr std::size_t kWidth = 720;
  constexpr std::size_t kLargestCell = 16;
  const std::vector<std::string> rows = map.at("cells");
  std::string marks;
  for (std::size_t y = 0; y < rows.size(); ++y) {
    for (std::size_t x = 0, end = 0; x < rows[y].size(); x = end) {
      end = std::min(rows[y].find_first_not_of(rows[y][x], x), rows[y].size());
      if (rows[y][x] != '.')
        marks += fmt::format(R"(<rect class="{}" x="{}" y="{}" width="{}" height="1"/>)",
                             rows[y][x] == '#' ? "all" : "some", x, y, end - x);
    }
  }
  const std::size_t columns = rows.at(0).size();
  const std::size_t cell = std::min(kLargestCell, kWidth / std::max(columns, rows.size()));
  return fmt::format(
      R"(<figure><svg role="img" aria-label="Map of the wrong elements" viewBox="0 0 {} {}" width="{}" height="{}" shape-rendering="crispEdges">{}</svg>)"
      "<figcaption>{}: {} rows down, {} columns across. A cell is {} x {} elements: red if all are wrong, orange if "
      "some are.<br>"
      "Its case: {}</figcaption></figure>\n",
      columns, rows.size(), columns * cell, rows.size() * cell, marks, markup_of(map.at("output")),
      map.at("rows").dump(), map.at("columns").dump(), map.at("cell_rows").dump(), map.at("cell_columns").dump(),
      markup_of(map.at("case")));
}

}  // namespace

std::string junit_report(const ordered_json& report) {
  std::string cases;
  std::map<std::string, int> verdicts;
  for (const auto& kernel : report.at("kernels")) {
    const std::string verdict = kernel.at("verdict");
    ++verdicts[verdict];
    std::string text = fmt::format("{} cases on {}\n", kernel.at("cases").dump(), markup_of(kernel.at("device")));
    text += markup_of(describe_work(kernel)) + "\n";
    for (const Detail& detail : list_details(kernel))
      text +=
          fmt::format("{}{}{}\n", markup_of(detail.label), detail.label.empty() ? "" : ": ", markup_of(detail.text));
    std::string body = fmt::format("<system-out>{}</system-out>", text);
    if (verdict != "pass") {
      const ordered_json& first = kernel.at("findings").at(0);
      body = fmt::format(R"(<{0} type="{1}" message="{2}">{3}</{0}>)", verdict == "fail" ? "failure" : "error",
                         markup_of(first.at("kind")), markup_of(first.at("message")), text);
    }
    cases += fmt::format("<testcase classname=\"{}\" name=\"{}\">{}</testcase>\n", markup_of(kernel.at("contract")),
                         markup_of(kernel.at("name")), body);
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "<testsuite name=\"quantcheck on {}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" "
      "skipped=\"0\">\n{}</testsuite>\n</testsuites>\n",
      markup_of(report.at("device")), report.at("kernels").size(), verdicts["fail"], verdicts["unchecked"], cases);
}

std::string html_report(const ordered_json& report) {
  std::string table;
  std::string sections;
  for (const auto& kernel : report.at("kernels")) {
    const std::string name = markup_of(kernel.at("name"));
    table += fmt::format(
        "<tr><td class=\"{0}\">{0}</td><td>{1}</td><td>{2}</td><td>{3}</td><td>{4}</td><td>{5}</td></tr>\n",
        markup_of(kernel.at("verdict")), name, markup_of(kernel.at("contract")), markup_of(kernel.at("device")),
        kernel.at("cases").dump(), kernel.at("passed_on_gpu") == true ? "yes" : "not recorded");
    sections += fmt::format("<h2>{}</h2>\n<p>{}</p>\n{}", name, markup_of(describe_work(kernel)),
                            draw_table(list_details(kernel)));
    if (const ordered_json::json_pointer map("/diagnosis/map"); kernel.contains(map))
      sections += draw_map(kernel.at(map));
  }
  const char* caveat = report.at("device") == name_of(DeviceKind::kSim)
                           ? " The simulator runs PTX, with stand-ins for cuBLAS and cuSOLVER."
                           : "";
  return fmt::format(
      "{}<p>Device: {}. Seed: "
      "{}.{}</p>\n<table><tr><th>Verdict</th><th>Kernel</th><th>Contract</th><th>Device</th><th>Cases</th>"
      "<th>Passed on a GPU</th></tr>\n{}</table>\n{}</body></html>\n",
      kReportHead, markup_of(report.value("gpu", report.at("device").get<std::string>())), report.at("seed").dump(),
      caveat, table, draw_table(details_of_run(report)) + sections);
}

}  // namespace quantcheck::cli
