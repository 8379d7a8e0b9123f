// What job.json holds: all that a conversion needs to go on from where it was stopped.
#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <optional>

#include "device/device_kind.hpp"
#include "quant/remote/dispatcher.hpp"

namespace quantcheck::quant {

constexpr const char* kJobFormat = "quantcheck-job";
constexpr int kJobVersion = 2;

// A job goes through these in order. It may skip the first two, or the third and fourth.
enum class JobStage : std::uint8_t { kMeasure, kOptimize, kQuantize, kCompile, kFinished };

std::string name_of(JobStage stage);

struct JobState {
  using Digests = std::map<std::string, std::string>;  // By the name of each file.

  std::int64_t version = kJobVersion;
  Digests files;  // Those that the job wrote, and still needs.
  Digests inputs;
  nlohmann::ordered_json options;    // The ConvertOptions, as the release that began the job wrote them.
  std::optional<DeviceKind> device;  // That of the latest run.
  Fallback::Moves moves;

  JobStage stage = JobStage::kMeasure;
  std::size_t next_module = 0;  // The first that this stage has not finished.

  // The stages leave these documents for later stages and for the report. The first two may be null.
  nlohmann::ordered_json measurement;  // By module. It is dropped once measurement.json is written.
  nlohmann::ordered_json strategy;
  nlohmann::ordered_json layers = nlohmann::ordered_json::array();
  std::optional<EncodingRecord> encoding;
  std::optional<double> perplexity_before;
  std::optional<double> perplexity_after;
};

// Throws an InputError if it is no job, is of an unknown version, or does not match its checksum.
JobState job_from_json(nlohmann::ordered_json document);
// The document includes its checksum.
nlohmann::ordered_json job_to_json(const JobState& state);

}  // namespace quantcheck::quant
