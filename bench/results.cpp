#include "bench/results.hpp"

#include <set>

#include "io/files.hpp"
#include "reference/errors.hpp"

namespace quantcheck::bench {
namespace {

Document fields_of(const Row& row) {
  Document fields{{"row", row.name},      {"kernel", row.kernel},     {"contract", row.contract},
                  {"device", row.device}, {"hardware", row.hardware}, {"mode", row.mode},
                  {"m", row.size.m},      {"k", row.size.k},          {"n", row.size.n}};
  if (row.has("speedup_over_peer")) fields["peer"] = row.peer + "/" + row.mode;
  fields.update(Document(row.figures));
  return fields;
}

Row parse_row(const Document& entry) {
  Row row{json_text(entry, "row"),
          json_text(entry, "kernel"),
          json_text(entry, "contract"),
          parse_device_kind(json_text(entry, "device")),
          json_text(entry, "hardware"),
          json_text(entry, "mode"),
          {json_integer(entry, "m"), json_integer(entry, "k"), json_integer(entry, "n")}};
  for (const auto& [name, value] : entry.items()) {
    if (value.is_number()) row.figures[name] = value;
  }
  for (const char* figure : row.is_counted() ? std::vector{"instructions_per_weight", "bank_conflicts", "spill_bytes"}
                                             : std::vector{"seconds", "spread", "samples"}) {
    require(row.has(figure) && row[figure] >= 0, "the field '{}' must be a number, and not negative", figure);
  }
  require(row.is_counted() || (row["seconds"] > 0 && row["samples"] >= 1), "'seconds' and 'samples' must be positive");
  return row;
}

std::vector<Row> parse_rows(const Document& document) {
  const Document& context = json_field(document, "context");
  require(json_text(context, "format") == kResultsFormat, "the field 'format' must be '{}'", kResultsFormat);
  require(json_integer(context, "version") == kResultsVersion,
          "it has version {} of the format, and this program reads version {}", json_integer(context, "version"),
          kResultsVersion);
  std::vector<Row> rows;
  std::set<std::string> names;
  for (const Document& entry : json_field(document, "benchmarks")) {
    if (!entry.contains("row")) continue;
    rows.push_back(reading(fmt::format("row {}", entry.at("row").dump()), [&] { return parse_row(entry); }));
    require(names.insert(rows.back().name).second, "the row '{}' occurs twice", rows.back().name);
  }
  return rows;
}

std::map<std::string, Status> parse_verdicts(const Document& context) {
  std::map<std::string, Status> not_passed;
  for (const Document& kernel : context.value("kernels", Document::array())) {
    for (const Document& finding : kernel.value("findings", Document::array())) {
      Status& status = not_passed.try_emplace(json_text(kernel, "name"), Status::kUnchecked).first->second;
      if (json_field(finding, "status") == Status::kFault) status = Status::kFault;
    }
  }
  return not_passed;
}

std::string describe_peer(const Row& row) {
  if (row.contract != kFp8Contract) return "the baseline kernel";
  return row.has("peer_is_simpler") ? "cuBLASLt FP8 with one scale for each tensor" : "cuBLASLt FP8";
}

}  // namespace

Document results_document(const Document& context, const std::vector<Measurement>& measurements) {
  Document document{{"context", {{"format", kResultsFormat}, {"version", kResultsVersion}}},
                    {"benchmarks", Document::array()}};
  document["context"].update(context);
  for (const auto& [row, entries] : measurements) {
    for (Document entry : entries) {
      if (entries.size() == 1 || entry.value("aggregate_name", "") == "median") entry.update(fields_of(row));
      // It is the waiting process's, and says nothing of the kernel.
      entry["cpu_time"] = 0;
      document["benchmarks"].push_back(std::move(entry));
    }
  }
  return document;
}

Run read_run(const std::filesystem::path& path) {
  const Document document = read_json(path);
  return reading(path.string(), [&] { return Run{parse_rows(document), parse_verdicts(document.at("context"))}; });
}

std::string describe_seconds(double seconds) {
  constexpr double kThousand = 1000;
  for (const char* unit : {"s", "ms"}) {
    if (seconds >= 1) return fmt::format("{:.4g} {}", seconds, unit);
    seconds *= kThousand;
  }
  return fmt::format("{:.4g} us", seconds);
}

std::vector<std::string> describe_figures(const Row& row) {
  constexpr double kPercent = 100;
  constexpr double kGiga = 1e-9;
  constexpr double kMega = 1e-6;
  std::vector<std::string> phrases;
  const auto add = [&](const char* figure, const std::string& format, double unit = 1) {
    if (row.has(figure)) phrases.push_back(fmt::format(fmt::runtime(format), row[figure] * unit));
  };
  if (row.is_counted()) {
    add("bytes_over_minimum", "bytes over minimum {:.3f}");
    add("sector_efficiency", "sector efficiency {:.3f}");
    add("bank_conflicts", "{:.0f} bank conflicts");
    add("instructions_per_weight", "{:.4g} instructions per weight");
    add("registers", "{:.0f} registers");
    add("spill_bytes", "{:.0f} bytes spilled");
    add("launches", "{:.0f} launches");
    if (row["library_calls"] != 0) add("library_calls", "{:.0f} library calls, not counted");
    return phrases;
  }
  const std::string library = row.dense_library();
  phrases.push_back(describe_seconds(row["seconds"]));
  if (row.has("held") && !row.is_held()) phrases.emplace_back("not held, so perhaps the host's time");
  add("spread", "spread {:.1f}%", kPercent);
  if (row.is_baseline() && row.size.m <= 1) add("bytes_per_second", "{:.0f} GB/s", kGiga);
  if (row.is_baseline()) add("operations_per_second", "{:.0f} GFLOP/s", kGiga);
  add("speedup", "{:.2f}x " + library);
  add("products", "as long as {:.2f} products by " + library);
  add("speedup_over_peer", "{:.2f}x " + describe_peer(row));
  add("share_of_floor", "{:.0f}% of the speed of only reading its weights", kPercent);
  if (row.has("share_of_limit")) {
    add("share_of_limit",
        row["share_of_limit"] == row["memory_share"] ? "{:.0f}% of the memory limit"
                                                     : "{:.0f}% of the arithmetic limit",
        kPercent);
  }
  if (row.has("products")) add("buffer_bytes", "{:.0f} MB of buffers", kMega);
  return phrases;
}

}  // namespace quantcheck::bench
