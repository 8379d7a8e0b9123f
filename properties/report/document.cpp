#include "properties/report/document.hpp"

#include "io/files.hpp"
#include "io/printable.hpp"
#include "io/scalars_json.hpp"
#include "properties/source_places.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

// Seeds and choices are text, which passes unchanged through tools that hold every number as a double.
ordered_json judged_to_json(const std::vector<JudgedCase>& cases) {
  auto list = ordered_json::array();
  for (const JudgedCase& judged : cases) {
    list.push_back({{"id", judged.id()},
                    {"choices", scalars_to_json(judged.choices).dump()},
                    {"seed", std::to_string(judged.seed)},
                    {"outputs", judged.digests}});
  }
  return list;
}

void add_diagnosis(const Diagnosis& diagnosis, ordered_json& entry) {
  if (!diagnosis.cause.empty())
    entry["diagnosis"] = {{"cause", diagnosis.cause}, {"explanation", diagnosis.explanation}};
  if (diagnosis.may_be_arithmetic) entry["diagnosis"]["may_be_arithmetic"] = true;
  if (diagnosis.pattern.empty()) return;
  const ErrorMap& map = diagnosis.map;
  entry["diagnosis"]["pattern"] = diagnosis.pattern;
  entry["diagnosis"]["pattern_case"] = diagnosis.pattern_case;
  entry["diagnosis"]["map"] = {{"case", diagnosis.pattern_case},
                               {"output", map.tensor},
                               {"rows", map.rows},
                               {"columns", map.columns},
                               {"cell_rows", map.cell_rows},
                               {"cell_columns", map.cell_columns},
                               {"cells", map.cells}};
}

void add_reach(const Reach& reach, ordered_json& entry) {
  if (reach.whole_cases + reach.sampled_cases == 0) return;
  entry["large_cases"] = {{"surveyed_shapes", reach.surveyed_shapes},
                          {"whole", reach.whole_cases},
                          {"sampled", reach.sampled_cases},
                          {"largest_whole", scalars_to_json(reach.largest_whole)},
                          {"largest", scalars_to_json(reach.largest)},
                          {"lacks_far_offsets", reach.lacks_far_offsets}};
}

}  // namespace

const char* verdict_of(Status status) {
  if (status == Status::kPassed) return "pass";
  return status == Status::kFault ? "fail" : "unchecked";
}

ordered_json finding_to_json(const Finding& finding) {
  const std::vector<SourcePlace> places = places_of(finding);
  ordered_json entry{
      {"kind", finding.kind}, {"message", with_short_paths(finding.message, places)}, {"status", finding.severity}};
  if (!finding.kernel.empty()) entry["kernel"] = finding.kernel;
  if (!finding.source.empty()) entry["source"] = finding.source;
  if (!finding.other_source.empty()) entry["other_source"] = finding.other_source;
  if (finding.thread[0] >= 0) entry.update({{"block", finding.block}, {"thread", finding.thread}});
  if (finding.address != 0) entry["address"] = fmt::format("{:#x}", finding.address);
  if (!finding.more_sources.empty()) entry["more_sources"] = finding.more_sources;
  for (const SourcePlace& place : places)
    entry["lines"].push_back({{"file", place.file}, {"line", place.line}, {"text", place.read_line()}});
  for (const std::string& line : entries_to_paste(finding)) entry["suppress"].push_back(line);
  return entry;
}

ordered_json findings_to_json(const KernelReport& report) {
  ordered_json lists{{"findings", ordered_json::array()}};
  for (const Finding& finding : report.findings) lists["findings"].push_back(finding_to_json(finding));
  for (const Finding& warning : report.warnings) lists["warnings"].push_back(finding_to_json(warning));
  for (const auto& [finding, suppression] : report.suppressed) {
    ordered_json& entry = lists["suppressed"].emplace_back(finding_to_json(finding));
    entry.erase("suppress");
    entry.update({{"entry", suppression.describe()}, {"reason", suppression.reason}});
  }
  return lists;
}

ordered_json contract_to_json(const Contract& contract) {
  ordered_json entry{{"name", contract.name},
                     {"summary", contract.summary},
                     {"judged_by", contract.judged_by},
                     {"may_synchronise", contract.may_synchronise}};
  for (const ScalarRole& scalar : contract.scalars)
    entry["scalars"].push_back({{"name", scalar.name}, {"meaning", scalar.meaning}});
  for (const TensorRole& tensor : contract.tensors) {
    entry["tensors"].push_back({{"name", tensor.name},
                                {"role", tensor.role_name()},
                                {"dtype", tensor.type_name()},
                                {"shape", tensor.shape},
                                {"meaning", tensor.meaning},
                                {"only_if", tensor.only_if}});
  }
  for (const DeclaredKey& key : contract.arithmetic_keys) {
    const std::vector<std::string> values = key.numbers.empty() ? key.value_names() : std::vector<std::string>();
    entry["arithmetic_keys"].push_back({{"name", key.name}, {"values", values}, {"meaning", key.meaning}});
    if (!key.usual.empty()) entry["arithmetic_keys"].back()["default"] = key.usual;
  }
  return entry;
}

SavedFailure save_failure(const KernelReport& report, const Provenance& provenance,
                          const std::filesystem::path& folder) {
  if (!report.failure || folder.empty()) return {};
  std::string name = report.kernel.name;
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; }, '_');
  Case failure = *report.failure;
  failure.kernel = printable_line(report.kernel.name);
  failure.is_builtin = provenance.files.empty();
  failure.provenance = provenance;
  failure.expected.clear();
  const std::string bytes = serialize_case(failure);
  const std::filesystem::path path =
      folder / fmt::format("{}-{:08x}.safetensors", name, static_cast<std::uint32_t>(std::hash<std::string>()(bytes)));
  try {
    write_file_atomically(path, bytes);
  } catch (const std::runtime_error& error) {
    return {.error = error.what()};
  }
  return {.file = path};
}

ordered_json verdict_to_json(const KernelReport& report, const SavedFailure& saved) {
  const KernelInfo& kernel = report.kernel;
  ordered_json entry{{"name", kernel.name},
                     {"contract", kernel.contract},
                     {"device", kernel.device},
                     {"verdict", verdict_of(report.status())},
                     {"cases", report.cases},
                     {"findings", ordered_json::array()},
                     {"file", kernel.plugin},
                     {"accepts", kernel.accepts},
                     {"arithmetic", kernel.arithmetic},
                     {"deterministic", kernel.deterministic},
                     {"refusals", report.refusals},
                     {"passed_on_gpu", kernel.device == DeviceKind::kGpu && report.status() == Status::kPassed}};
  if (!kernel.format.empty()) entry["format"] = kernel.format;
  if (!kernel.card.empty()) entry["card"] = kernel.card;
  if (!kernel.code.empty()) entry["code"] = kernel.code;
  if (report.simulated_cases != 0) entry["simulated_cases"] = report.simulated_cases;
  if (report.cases_out_of_time != 0) entry["cases_out_of_time"] = report.cases_out_of_time;
  if (report.cases == 0 && has_kind(report.findings, FindingKind::kLostKernel)) entry["lost"] = true;
  if (!report.model_layers.empty()) entry["model_layers"] = report.model_layers;
  if (report.certainty.judged != 0)
    entry["results"] = {{"judged", report.certainty.judged}, {"undecided", report.certainty.undecided}};
  entry.update(ordered_json(report.traits));
  if (const double share = covered_share(report); share >= 0)
    entry["coverage"] = {{"share", share}, {"missed", missed_lines(report)}};
  add_reach(report.reach, entry);
  if (!report.narrowed.empty()) entry["narrowed"] = report.narrowed;
  entry.update(findings_to_json(report));
  if (!report.findings.empty() && std::ranges::all_of(report.findings, is_hazard)) entry["every_result_right"] = true;
  for (const auto& [origin, tensor] : report.changed_outputs)
    entry["changed_outputs"].push_back({{"output", tensor}, {"case", origin}});
  add_diagnosis(report.diagnosis, entry);
  if (report.failure) {
    entry["failing_case"] = {
        {"origin", report.failure->origin},
        {"summary", report.failure->summary.empty() ? report.failure->origin : report.failure->summary},
        {"scalars", scalars_to_json(report.failure->scalars())}};
    if (!report.failure->model_layer.empty()) entry["failing_case"]["model_layer"] = report.failure->model_layer;
    if (!saved.file.empty()) entry["failing_case"].update({{"file", saved.file}, {"replay", saved.replay}});
  }
  if (!saved.error.empty()) entry["failing_case"]["not_saved"] = saved.error;
  entry["judged_cases"] = judged_to_json(report.judged);
  return entry;
}

}  // namespace quantcheck
