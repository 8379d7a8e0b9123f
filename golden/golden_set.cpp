#include "golden/golden_set.hpp"

#include <nlohmann/json.hpp>
#include <zlib.h>

#include "properties/judges/exact.hpp"
#include "reference/files.hpp"

namespace quantcheck {
namespace {

constexpr const char* kManifest = "manifest.json";
constexpr const char* kSetFormat = "quantcheck-golden";
constexpr int kSetVersion = 1;

std::string checksum(std::string_view bytes) {
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

nlohmann::ordered_json describe_tensors(const TensorMap& tensors) {
  auto specs = nlohmann::ordered_json::object();
  for (const auto& [name, tensor] : tensors) specs[name] = tensor.spec().describe();
  return specs;
}

struct ManifestEntry {
  std::string file;
  std::string contract;
  std::string crc32;
};

std::vector<ManifestEntry> parse_manifest(const nlohmann::ordered_json& manifest) {
  require(json_text(manifest, "format") == kSetFormat, "the field 'format' must be '{}'", kSetFormat);
  require(json_integer(manifest, "version") == kSetVersion,
          "it has version {} of the format, and this program reads version {}", json_integer(manifest, "version"),
          kSetVersion);
  const nlohmann::ordered_json& cases = json_field(manifest, "cases");
  require(cases.is_array() && !cases.empty(), "the field 'cases' must be a list with at least one case");
  std::vector<ManifestEntry> entries;
  for (const auto& item : cases) {
    entries.push_back(reading(fmt::format("case {}", entries.size()), [&] {
      ManifestEntry entry{json_text(item, "file"), json_text(item, "contract"), json_text(item, "crc32")};
      require(!entry.file.empty() && entry.file.find('/') == std::string::npos,
              "the field 'file' must name a file beside the manifest, not '{}'", entry.file);
      return entry;
    }));
  }
  return entries;
}

}  // namespace

nlohmann::ordered_json make_golden_set(const std::filesystem::path& folder, const GoldenOptions& options) {
  require(options.replace || !std::filesystem::exists(folder / kManifest),
          "{} already holds a golden set; --force replaces it", folder.string());
  // All are drawn first, so that a request that cannot be met writes nothing.
  std::vector<std::vector<Recipe>> recipes;
  for (const Contract* contract : options.contracts) {
    recipes.push_back(draw_recipes(*contract, {}, Level::kQuick, options.seed, options.fixed));
    require(std::ssize(recipes.back()) >= options.cases, "{} has only {} cases to give, not {}", contract->name,
            recipes.back().size(), options.cases);
  }
  nlohmann::ordered_json manifest{{"format", kSetFormat},
                                  {"version", kSetVersion},
                                  {"seed", options.seed},
                                  {"cases", nlohmann::ordered_json::array()}};
  for (std::size_t c = 0; c < recipes.size(); ++c) {
    const Contract& contract = *options.contracts[c];
    for (int i = 0; i < options.cases; ++i) {
      const Recipe& recipe = recipes[c][i];
      Case made{&contract, contract.make_problem(recipe.choices, recipe.seed), recipe.seed, recipe.choices.describe()};
      made.expected = contract.expected(made.problem);
      const std::string file = fmt::format("{}.{}.safetensors", contract.name, i);
      const std::string bytes = serialize_case(made);
      write_file_atomically(folder / file, bytes);
      manifest["cases"].push_back({{"file", file},
                                   {"contract", contract.name},
                                   {"crc32", checksum(bytes)},
                                   {"judged_by", contract.judged_by},
                                   {"scalars", scalars_to_json(made.problem.scalars)},
                                   {"inputs", describe_tensors(made.problem.inputs)},
                                   {"expected", describe_tensors(made.expected)}});
    }
  }
  write_json(folder / kManifest, manifest);
  return manifest;
}

std::vector<GoldenCase> load_golden_set(const std::filesystem::path& folder) {
  const nlohmann::ordered_json manifest = read_json(folder / kManifest);
  std::vector<GoldenCase> cases;
  for (const ManifestEntry& entry : reading((folder / kManifest).string(), [&] { return parse_manifest(manifest); })) {
    const std::string path = folder / entry.file;
    const Case& stored = cases.emplace_back(GoldenCase{entry.file, load_case(path)}).stored;
    const std::string found = checksum(read_file(path));
    require(found == entry.crc32, "{} has changed: its CRC-32 is {}, and the manifest says {}", path, found,
            entry.crc32);
    require(stored.contract->name == entry.contract, "{} is a case of {}, and the manifest says {}", path,
            stored.contract->name, entry.contract);
  }
  return cases;
}

std::optional<std::string> verify_against_reference(const Case& stored) {
  try {
    const TensorMap fresh = stored.contract->expected(stored.problem);
    expect(fresh.size() == stored.expected.size(), "it holds {} expected tensors, and should hold {}",
           stored.expected.size(), fresh.size());
    for (const auto& [name, tensor] : fresh) {
      expect(stored.expected.contains(name) && stored.expected.at(name).spec() == tensor.spec(),
             "it lacks the expected tensor '{}', {}", name, tensor.spec().describe());
      if (stored.contract->judge == nullptr) expect_same_bits(name, stored.expected.at(name), tensor);
    }
    stored.contract->judge_outputs(stored.problem, stored.expected);
    stored.contract->judge_outputs(stored.problem, fresh);
  } catch (const Mismatch& mismatch) {
    return mismatch.what();
  }
  return std::nullopt;
}

KernelReport verify_kernel(Subject& subject, const std::vector<GoldenCase>& cases) {
  KernelReport report{subject.info()};
  for (const GoldenCase& golden : cases) {
    if (golden.stored.contract->name == report.kernel.contract && report.findings.empty())
      check_case(subject, golden.stored, report);
  }
  require_some_case(report);
  return report;
}

}  // namespace quantcheck
