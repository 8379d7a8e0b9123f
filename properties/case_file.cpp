#include "properties/case_file.hpp"

#include <nlohmann/json.hpp>

#include <charconv>
#include <set>

#include "reference/files.hpp"
#include "reference/safetensors.hpp"

namespace quantcheck {
namespace {

constexpr const char* kCaseFormat = "quantcheck-case";
constexpr const char* kCaseVersion = "1";
constexpr std::string_view kInputPrefix = "input.";
constexpr std::string_view kExpectedPrefix = "expected.";

Case parse_case(const Metadata& metadata, const TensorMap& tensors) {
  require(metadata.contains("format") && metadata.at("format") == kCaseFormat,
          "it is not a QuantCheck case: the metadata lacks format = {}", kCaseFormat);
  const std::string& version = metadata_named(metadata, "version");
  require(version == kCaseVersion, "it has version {} of the case format, and this program reads version {}", version,
          kCaseVersion);
  Case stored{.contract = &find_contract(metadata_named(metadata, "contract")),
              .origin = metadata_named(metadata, "origin")};
  stored.problem.scalars = reading("the metadata 'scalars'",
                                   [&] { return scalars_from_json(parse_json(metadata_named(metadata, "scalars"))); });
  const std::string_view seed = metadata_named(metadata, "seed");
  const auto [end, error] = std::from_chars(seed.begin(), seed.end(), stored.seed);
  require(error == std::errc() && end == seed.end(), "the metadata 'seed' is '{}', and must be a whole number", seed);
  if (metadata.contains("notes"))
    stored.problem.notes =
        reading("the metadata 'notes'", [&] { return scalars_from_json(parse_json(metadata.at("notes"))); });
  if (metadata.contains("kernel")) stored.kernel = metadata.at("kernel");
  if (metadata.contains("plugin")) stored.provenance.files = {metadata.at("plugin")};
  if (metadata.contains("provenance"))
    stored.provenance = reading("the metadata 'provenance'",
                                [&] { return provenance_from_json(parse_json(metadata.at("provenance"))); });

  for (const auto& [name, tensor] : tensors) {
    const bool is_input = name.starts_with(kInputPrefix);
    require(is_input || name.starts_with(kExpectedPrefix), "the tensor '{}' is neither an input nor expected", name);
    (is_input ? stored.problem.inputs : stored.expected)[name.substr(name.find('.') + 1)] = tensor;
  }
  if (stored.is_sampled()) {
    static_cast<void>(stored.contract->make_job(stored.problem, 0));  // Its outputs are too large to work out.
  } else {
    stored.contract->validate(stored.problem);
  }
  return stored;
}

}  // namespace

nlohmann::ordered_json provenance_to_json(const Provenance& provenance) {
  return {{"files", provenance.files}, {"nvcc_options", provenance.nvcc_options}, {"arch", provenance.architecture}};
}

Provenance provenance_from_json(const nlohmann::ordered_json& object) {
  return {json_field(object, "files"), json_field(object, "nvcc_options"), json_text(object, "arch")};
}

std::string serialize_case(const Case& stored) {
  Metadata metadata{{"format", kCaseFormat},
                    {"version", kCaseVersion},
                    {"contract", stored.contract->name},
                    {"scalars", scalars_to_json(stored.problem.scalars).dump()},
                    {"seed", std::to_string(stored.seed)},
                    {"origin", stored.origin}};
  if (!stored.problem.notes.empty()) metadata["notes"] = scalars_to_json(stored.problem.notes).dump();
  if (!stored.kernel.empty()) {
    metadata["kernel"] = stored.kernel;
    metadata["provenance"] =
        provenance_to_json(stored.provenance).dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
  }
  TensorMap tensors;
  for (const auto& [name, tensor] : stored.problem.inputs) tensors[std::string(kInputPrefix) + name] = tensor;
  for (const auto& [name, tensor] : stored.expected) tensors[std::string(kExpectedPrefix) + name] = tensor;
  return serialize_safetensors(tensors, metadata);
}

Case load_case(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  const TensorMap tensors = file.read_all();
  return reading(path.string(), [&] { return parse_case(file.metadata(), tensors); });
}

std::vector<Case> load_corpus(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == ".safetensors") files.insert(entry.path());
  }
  std::vector<Case> cases;
  cases.reserve(files.size());
  for (const std::filesystem::path& file : files) cases.push_back(load_case(file));
  return cases;
}

}  // namespace quantcheck
