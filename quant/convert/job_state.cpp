#include "quant/convert/job_state.hpp"

#include <zlib.h>

#include <cmath>

#include "io/files.hpp"
#include "reference/errors.hpp"

namespace quantcheck::quant {
namespace {

constexpr std::array kJobStages{JobStage::kMeasure, JobStage::kOptimize, JobStage::kQuantize, JobStage::kCompile,
                                JobStage::kFinished};

JobStage parse_job_stage(const std::string& name) {
  for (const JobStage stage : kJobStages) {
    if (name == name_of(stage)) return stage;
  }
  reject("its progress '{}' is unknown", name);
}

// It is taken over the compact text of all other fields, in the order in which the file has them.
uLong job_checksum(const nlohmann::ordered_json& document) {
  const std::string text = document.dump();
  return crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size());
}

std::optional<double> stored_perplexity(const nlohmann::ordered_json& document, const char* key) {
  if (!document.contains(key)) return std::nullopt;
  // JSON has only null for a number that is not finite.
  if (document.at(key).is_null()) return HUGE_VAL;
  return document.at(key).get<double>();
}

}  // namespace

std::string name_of(JobStage stage) {
  switch (stage) {
    case JobStage::kMeasure:
      return "measure";
    case JobStage::kOptimize:
      return "optimize";
    case JobStage::kQuantize:
      return "quantize";
    case JobStage::kCompile:
      return "compile";
    case JobStage::kFinished:
      return "finished";
  }
  throw std::logic_error("a stage of a job has no name");
}

JobState job_from_json(nlohmann::ordered_json document) {
  require(document.contains("format") && document.at("format") == kJobFormat, "it is no job of QuantCheck's");
  JobState state;
  state.version = json_integer(document, "version");
  require(state.version >= 1 && state.version <= kJobVersion, "its version is {}, and only 1 to {} are known",
          state.version, kJobVersion);
  const std::int64_t checksum = json_integer(document, "checksum");
  document.erase("checksum");
  require(std::cmp_equal(checksum, job_checksum(document)), "its content does not match its checksum");

  state.files = json_field(document, "files").get<JobState::Digests>();
  state.options = json_field(document, "options");
  state.inputs = json_field(document, "inputs").get<JobState::Digests>();
  state.moves = json_field(document, "moves").get<Fallback::Moves>();
  state.layers = json_field(document, "layers");
  if (document.contains("device")) state.device = parse_device_kind(json_text(document, "device"));
  state.stage = parse_job_stage(json_text(document, "progress"));
  state.next_module = json_integer(document, "module");
  if (document.contains("measurement")) state.measurement = document.at("measurement");
  if (document.contains("strategy")) state.strategy = document.at("strategy");
  if (document.contains("encoding")) state.encoding = nlohmann::json(document.at("encoding")).get<EncodingRecord>();
  state.perplexity_before = stored_perplexity(document, "perplexity_before");
  state.perplexity_after = stored_perplexity(document, "perplexity_after");
  return state;
}

nlohmann::ordered_json job_to_json(const JobState& state) {
  // The format comes first, because a damaged job is recognised by its first bytes.
  nlohmann::ordered_json document{{"format", kJobFormat}, {"version", state.version}};
  document["files"] = state.files;
  document["options"] = state.options;
  document["inputs"] = state.inputs;
  document["moves"] = state.moves;
  document["layers"] = state.layers;
  if (state.device) document["device"] = *state.device;
  document["progress"] = name_of(state.stage);
  document["module"] = state.next_module;
  if (!state.measurement.is_null()) document["measurement"] = state.measurement;
  if (!state.strategy.is_null()) document["strategy"] = state.strategy;
  if (state.encoding) document["encoding"] = nlohmann::json(*state.encoding);
  if (state.perplexity_before) document["perplexity_before"] = *state.perplexity_before;
  if (state.perplexity_after) document["perplexity_after"] = *state.perplexity_after;
  const uLong checksum = job_checksum(document);
  document["checksum"] = checksum;
  return document;
}

}  // namespace quantcheck::quant
