#include "bench/page.hpp"

#include <fmt/ranges.h>

#include "bench/chart.hpp"

namespace quantcheck::bench {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>QuantCheck benchmark</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em; color: #222; background: #fff }
figure { display: inline-block; vertical-align: top; width: 640px; max-width: 100%; margin: 0 1em 1em 0 }
figcaption { font-weight: bold } figure ul { list-style: none; margin: 0; font-size: 13px }
text { font-size: 12px; text-anchor: middle } text.y { text-anchor: end } .grid { stroke: #e4e4e4 }
polyline { fill: none; stroke-width: 2 } .guide { stroke-dasharray: 6 4 }
td { padding: 2px 1em 2px 0; border-bottom: 1px solid #e4e4e4 } .finding { color: #b00 }
</style></head><body><h1>QuantCheck benchmark</h1>
)";

std::string note_of(const Row& row) { return fmt::format("{}: {}", row.name, fmt::join(describe_figures(row), ", ")); }

// One series for each kernel and mode.
void add_point(Chart& chart, const Row& row, double x, double y) {
  const std::string name = fmt::format("{}, {}", row.kernel, row.mode);
  auto series = std::ranges::find(chart.series, name, &Series::name);
  if (series == chart.series.end()) series = chart.series.insert(series, {name});
  series->points.push_back({x, y, note_of(row)});
}

std::string against_rows(const std::vector<Row>& rows) {
  Chart chart{
      "", "M, rows of activations",
      rows[0].is_counted() ? "Warp instructions per weight (a count, not a time)" : "Speed-up over a dense product"};
  chart.title = fmt::format("K = {}, N = {}", rows[0].size.k, rows[0].size.n);
  Series even{rows[0].dense_library(), {}, true};
  for (const Row& row : rows) {
    const char* figure = row.is_counted() ? "instructions_per_weight" : "speedup";
    if (row.has(figure)) add_point(chart, row, static_cast<double>(row.size.m), row[figure]);
    if (!row.is_counted()) even.points.push_back({static_cast<double>(row.size.m), 1});
  }
  chart.series.push_back(even);
  return draw_chart(chart);
}

std::string roofline(const std::vector<Row>& rows) {
  constexpr double kGiga = 1e-9;
  Chart chart{fmt::format("Roofline, K = {}, N = {}", rows[0].size.k, rows[0].size.n), "Operations per byte",
              "GFLOP/s"};
  Series roof{"The limits: a copy, and a large dense product", {}, true};
  for (const Row& row : rows) {
    if (!row.has("share_of_limit")) continue;
    const double intensity = row["operations_per_second"] / row["bytes_per_second"];
    add_point(chart, row, intensity, kGiga * row["operations_per_second"]);
    const double peak = row["operations_per_second"] / row["arithmetic_share"];
    const double bandwidth = row["bytes_per_second"] / row["memory_share"];
    for (const double x : {intensity, peak / bandwidth, peak / bandwidth / 4})
      roof.points.push_back({x, kGiga * std::min(peak, x * bandwidth)});
  }
  chart.series.push_back(roof);
  return draw_chart(chart);
}

std::string hardware_section(const std::vector<Row>& rows) {
  std::map<std::pair<Index, Index>, std::vector<Row>> products;
  std::string table;
  for (const Row& row : rows) {
    if (!row.is_baseline() && row.size.m != 0) products[{row.size.k, row.size.n}].push_back(row);
    table += fmt::format("<tr><td>{}</td><td>{}</td></tr>\n", escape_markup(row.name),
                         fmt::join(describe_figures(row), "; "));
  }
  std::string section = fmt::format("<h2>{}</h2>\n", escape_markup(rows[0].hardware));
  if (rows[0].is_counted()) section += "<p>These are the simulator's counts. They are not times.</p>\n";
  if (std::ranges::count(rows, "lone", &Row::mode) != 0) {
    section +=
        "<p>A cold time is that of one call in a chain, where launches may overlap. "
        "A lone one is that of a call on an idle device.</p>\n";
  }
  for (const auto& [layer, of_layer] : products)
    section += fmt::format("<div>{}{}</div>\n", against_rows(of_layer), roofline(of_layer));
  return section + fmt::format("<table>{}</table>\n", table);
}

}  // namespace

std::string results_page(const std::vector<Row>& rows, const std::vector<SuiteKernel>& kernels) {
  std::string page = kHead;
  for (const SuiteKernel& kernel : kernels) {
    for (const Finding& finding : kernel.findings)
      page +=
          fmt::format("<p class=\"finding\">{}</p>\n",
                      escape_markup(fmt::format("{}: {}: {}", kernel.label, name_of(finding.kind), finding.message)));
  }
  for (const SuiteKernel& kernel : kernels) {
    for (const auto& [size, reason] : kernel.refusals)
      page += fmt::format("<p>{}</p>\n", escape_markup(fmt::format("{} refused {}: {}", kernel.label, size, reason)));
  }
  std::map<std::string, std::vector<Row>> by_hardware;
  for (const Row& row : rows) by_hardware[row.hardware].push_back(row);
  for (const auto& [hardware, its_rows] : by_hardware) page += hardware_section(its_rows);
  return page + "</body></html>\n";
}

}  // namespace quantcheck::bench
