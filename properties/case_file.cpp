#include "properties/case_file.hpp"

#include <nlohmann/json.hpp>

#include <charconv>
#include <set>

#include "io/files.hpp"
#include "io/safetensors.hpp"
#include "io/scalars_json.hpp"
#include "properties/large/repeated_case.hpp"
#include "properties/own_contract.hpp"

namespace quantcheck {
namespace {

// Version 2 adds the metadata `calls`. A case without it is written as version 1, which other programs read too.
constexpr const char* kPlainVersion = "1";
constexpr const char* kVersionWithCalls = "2";
constexpr const char* kWeightFormat = "weight_format";
constexpr const char* kOwnContract = "own_contract";
constexpr std::string_view kInputPrefix = "input.";
constexpr std::string_view kExpectedPrefix = "expected.";
constexpr std::array kSequenceNames{"none", "other_rows", "two_streams", "prepared_again"};

std::string prefix_of_call(std::size_t index) { return fmt::format("call{}.", index + 2); }

nlohmann::ordered_json calls_to_json(const Case& stored) {
  auto calls = nlohmann::ordered_json::object();
  if (stored.on_full_card) calls["full_card"] = true;
  if (stored.sequence != Sequence::kNone) calls["sequence"] = sequence_name(stored.sequence);
  for (const Problem& other : stored.others) calls["others"].push_back(scalars_to_json(other.scalars));
  if (stored.is_large()) calls["whole"] = scalars_to_json(stored.whole);
  if (stored.is_sample) calls["sample"] = true;
  if (stored.only_addresses) calls["only_addresses"] = true;
  return calls;
}

void read_calls(const nlohmann::ordered_json& calls, Case& stored) {
  stored.on_full_card = calls.value("full_card", false);
  stored.sequence = parse_sequence(calls.value("sequence", "none"));
  for (const auto& scalars : calls.value("others", nlohmann::ordered_json::array()))
    stored.others.push_back({scalars_from_json(scalars), {}, stored.problem.notes});
  if (calls.contains("whole")) stored.whole = scalars_from_json(calls.at("whole"));
  stored.is_sample = calls.value("sample", false);
  stored.only_addresses = calls.value("only_addresses", false);
  const bool is_one_call = stored.sequence == Sequence::kNone;
  require(!stored.is_sample || stored.is_large(), "a sample is of a large case");
  if (stored.is_large()) {
    require(stored.others.empty() && (is_one_call || stored.sequence == Sequence::kTwoStreams),
            "a large case is one call, or the same on two streams");
  } else {
    require(is_one_call == stored.others.empty(), "a sequence and its other calls go together");
  }
}

TensorMap& home_of_tensor(const std::string& name, Case& stored) {
  if (name.starts_with(kInputPrefix)) return stored.problem.inputs;
  for (std::size_t i = 0; i < stored.others.size(); ++i) {
    if (name.starts_with(prefix_of_call(i))) return stored.others[i].inputs;
  }
  require(name.starts_with(kExpectedPrefix), "the tensor '{}' is neither an input nor expected", name);
  return stored.expected;
}

void validate_case(const Case& stored) {
  require(!stored.contract->is_own || (!stored.is_large() && stored.others.empty()),
          "a case of a user's own contract is one call of ordinary size");
  // Its outputs may be too large to work out.
  if (!stored.only_addresses) stored.contract->validate(stored.problem);
  for (const Problem& other : stored.others) {
    stored.contract->validate(other);
    require(stored.sequence != Sequence::kPreparedAgain || other.scalars == stored.problem.scalars,
            "a layer that is prepared again must keep its scalars");
  }
  if (stored.is_large()) static_cast<void>(make_large_job(stored));
}

Case parse_case(const Metadata& metadata, const TensorMap& tensors) {
  require(metadata.contains("format") && metadata.at("format") == kCaseFormat,
          "it is not a QuantCheck case: the metadata lacks format = {}", kCaseFormat);
  const std::string& version = metadata_named(metadata, "version");
  require(version == kPlainVersion || version == kVersionWithCalls,
          "it has version {} of the case format, and this program reads versions {} and {}", version, kPlainVersion,
          kVersionWithCalls);

  const auto optional = [&](const char* key, const std::string& otherwise) {
    return metadata.contains(key) ? metadata.at(key) : otherwise;
  };
  const std::string& contract = metadata_named(metadata, "contract");
  Case stored{.contract = metadata.contains(kOwnContract) ? &find_own_contract(contract)
                                                          : &find_contract(contract, optional(kWeightFormat, "")),
              .origin = metadata_named(metadata, "origin")};
  stored.summary = metadata.contains("summary") ? metadata.at("summary") : stored.origin;
  stored.problem.scalars = reading("the metadata 'scalars'",
                                   [&] { return scalars_from_json(parse_json(metadata_named(metadata, "scalars"))); });
  const std::string_view seed = metadata_named(metadata, "seed");
  const auto [end, error] = std::from_chars(seed.begin(), seed.end(), stored.seed);
  require(error == std::errc() && end == seed.end(), "the metadata 'seed' is '{}', and must be a whole number", seed);
  const Scalars notes = reading("the metadata 'notes'", [&] {
    Scalars written = metadata.contains("notes") ? scalars_from_json(parse_json(metadata.at("notes"))) : Scalars();
    if (stored.contract->has_arithmetic()) stored.problem.notes = Notes::read(written);
    return written;
  });
  if (metadata.contains("kernel")) stored.kernel = metadata.at("kernel");
  if (metadata.contains("provenance"))
    stored.provenance = reading("the metadata 'provenance'",
                                [&] { return provenance_from_json(parse_json(metadata.at("provenance"))); });
  stored.provenance.architecture = optional("arch", stored.provenance.architecture);
  stored.provenance.card = optional("card", stored.provenance.card);
  stored.is_builtin = stored.provenance.files.empty() && optional("built_in", "1") == "1";
  stored.model_layer = optional("model_layer", "");
  if (version == kVersionWithCalls) {
    require(metadata.contains("calls"), "it says that it has version {}, and lacks that version's metadata 'calls'",
            version);
    reading("the metadata 'calls'", [&] { read_calls(parse_json(metadata.at("calls")), stored); });
  }
  // In version 1 this note marks a case that holds its whole inputs, and of which only some blocks run.
  if (notes.contains("sampled")) {
    stored.whole = stored.problem.scalars;
    stored.is_sample = true;
    stored.only_addresses = true;
  }

  for (const auto& [name, tensor] : tensors) home_of_tensor(name, stored)[name.substr(name.find('.') + 1)] = tensor;
  validate_case(stored);
  return stored;
}

}  // namespace

const char* sequence_name(Sequence sequence) { return kSequenceNames.at(static_cast<std::size_t>(sequence)); }

Sequence parse_sequence(const std::string& name) {
  const auto* found = std::ranges::find(kSequenceNames, name);
  require(found != kSequenceNames.end(), "'{}' is no known sequence of calls", name);
  return static_cast<Sequence>(found - kSequenceNames.begin());
}

nlohmann::ordered_json provenance_to_json(const Provenance& provenance) {
  return {{"files", provenance.files},
          {"nvcc_options", provenance.nvcc_options},
          {"arch", provenance.architecture},
          {"card", provenance.card}};
}

Provenance provenance_from_json(const nlohmann::ordered_json& object) {
  return {json_field(object, "files"), json_field(object, "nvcc_options"), json_text(object, "arch"),
          object.value("card", "")};
}

std::string serialize_case(const Case& stored) {
  Metadata metadata{{"format", kCaseFormat},
                    {"version", kPlainVersion},
                    {"contract", stored.contract->name},
                    {"scalars", scalars_to_json(stored.problem.scalars).dump()},
                    {"seed", std::to_string(stored.seed)},
                    {"origin", stored.origin}};
  if (!stored.contract->format.empty()) metadata[kWeightFormat] = stored.contract->format;
  if (stored.contract->is_own) metadata[kOwnContract] = "1";
  if (stored.contract->has_arithmetic()) metadata["notes"] = scalars_to_json(stored.problem.notes.written()).dump();
  if (const nlohmann::ordered_json calls = calls_to_json(stored); !calls.empty()) {
    metadata["version"] = kVersionWithCalls;
    metadata["calls"] = calls.dump();
  }
  if (!stored.kernel.empty()) {
    metadata["summary"] = stored.summary;
    metadata["kernel"] = stored.kernel;
    metadata["built_in"] = stored.is_builtin ? "1" : "0";
  }
  if (!stored.provenance.architecture.empty()) metadata["arch"] = stored.provenance.architecture;
  if (!stored.provenance.card.empty()) metadata["card"] = stored.provenance.card;
  if (!stored.model_layer.empty()) metadata["model_layer"] = stored.model_layer;
  TensorMap tensors;
  for (const auto& [name, tensor] : stored.problem.inputs) tensors[std::string(kInputPrefix) + name] = tensor;
  for (std::size_t i = 0; i < stored.others.size(); ++i) {
    for (const auto& [name, tensor] : stored.others[i].inputs) tensors[prefix_of_call(i) + name] = tensor;
  }
  for (const auto& [name, tensor] : stored.expected) tensors[std::string(kExpectedPrefix) + name] = tensor;
  return serialize_safetensors(tensors, metadata);
}

Case load_case(const std::filesystem::path& path) {
  Case stored = load_any_case(path);
  require(!stored.contract->is_own,
          "{} is a case of '{}', a contract that is written in Python. Rerun it there, with "
          "quantcheck.check(kernel, contract, case=FILE)",
          path.string(), stored.contract->name);
  return stored;
}

Case load_any_case(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  const TensorMap tensors = file.read_all();
  return reading(path.string(), [&] { return parse_case(file.metadata(), tensors); });
}

std::vector<Case> load_corpus(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == ".safetensors") files.insert(entry.path());
  }
  require(!files.empty(), "the corpus {} holds no saved case (.safetensors)", folder.string());
  std::vector<Case> cases;
  cases.reserve(files.size());
  for (const std::filesystem::path& file : files) cases.push_back(load_any_case(file));
  return cases;
}

}  // namespace quantcheck
