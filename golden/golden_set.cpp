#include "golden/golden_set.hpp"

#include <nlohmann/json.hpp>

#include <sstream>

#include "golden/declaration.hpp"
#include "golden/set_folder.hpp"
#include "io/files.hpp"
#include "io/scalars_json.hpp"
#include "properties/judges/exact.hpp"
#include "properties/source_places.hpp"

namespace quantcheck {
namespace {

constexpr int kSetVersion = 1;

nlohmann::ordered_json describe_tensors(const TensorMap& tensors) {
  auto specs = nlohmann::ordered_json::object();
  for (const auto& [name, tensor] : tensors) specs[name] = tensor.spec().describe();
  return specs;
}

nlohmann::ordered_json write_case(const std::filesystem::path& folder, const std::string& stem, Case made,
                                  RawOrder raw) {
  made.expected = made.contract->expected(made.problem);
  const std::string bytes = serialize_case(made);
  write_file_atomically(folder / (stem + ".safetensors"), bytes);
  nlohmann::ordered_json entry{{"file", stem + ".safetensors"},
                               {"contract", made.contract->name},
                               {"crc32", checksum(std::as_bytes(std::span(bytes)))},
                               {"judged_by", made.contract->judged_by},
                               {"scalars", scalars_to_json(made.problem.scalars)},
                               {"inputs", describe_tensors(made.problem.inputs)},
                               {"expected", describe_tensors(made.expected)}};
  if (!made.contract->format.empty()) entry["weight_format"] = made.contract->format;
  if (raw == RawOrder::kNone) return entry;
  for (const auto& [role, tensors] :
       {std::pair("input", &made.problem.inputs), std::pair("expected", &made.expected)}) {
    for (const auto& [name, tensor] : *tensors) {
      const std::string file = fmt::format("{}.{}.{}.bin", stem, role, name);
      write_file_atomically(folder / file, raw_bytes(tensor, raw));
      entry["raw"][fmt::format("{}.{}", role, name)] = file;
    }
  }
  return entry;
}

Acceptance rules_for(const Contract& contract, const std::string& accepts) {
  std::istringstream rules(accepts);
  std::string own;
  for (std::string rule; rules >> rule;) {
    const std::string name = rule.substr(0, rule.find_first_of("=%<>"));
    const auto has_it = [&](const Contract& other) {
      return std::ranges::count(other.scalars, name, &ScalarRole::name) != 0;
    };
    // One that no contract knows is kept, to be refused by name.
    if (has_it(contract) || std::ranges::none_of(all_contracts(), has_it)) own += rule + " ";
  }
  return contract.rules(own);
}

// With ranks, splits by columns and by rows take turns.
std::vector<Recipe> draw_golden_recipes(const Contract& contract, const GoldenOptions& options) {
  require(options.ranks == 1 || contract.can_split(), "{} has no tensor-parallel form", contract.name);
  std::vector<std::vector<Recipe>> kinds;
  for (const char* division : {"columns", "rows"}) {
    Scalars fixed = options.fixed;
    if (contract.rounding && fixed.contains(kDeclaredRounding))
      fixed["arithmetic"] = pairs_with_keys(fixed.text(kDeclaredRounding), contract.rounding->keys);
    if (options.ranks > 1)
      fixed.insert({{"parallel", fmt::format("{}/{}", division, options.ranks)}, {"probe", "cover"}});
    if (options.ranks > 1 || kinds.empty())
      kinds.push_back(draw_recipes(contract, rules_for(contract, options.accepts), Level::kQuick, options.seed, fixed));
  }
  // Any kernel passes a case without rows, so a set of one case must not be that.
  for (std::vector<Recipe>& kind : kinds) {
    const auto has_rows = [&](const Recipe& recipe) { return contract.has_rows_for(recipe.choices, 1); };
    if (const auto first = std::ranges::find_if(kind, has_rows); first != kind.end())
      std::iter_swap(kind.begin(), first);
  }
  std::vector<Recipe> recipes;
  for (std::size_t i = 0; std::cmp_less(i, options.cases); ++i) {
    const std::vector<Recipe>& kind = kinds[i % kinds.size()];
    require(i / kinds.size() < kind.size(), "{} has only {} cases to give, not {}", contract.name, i, options.cases);
    recipes.push_back(kind[i / kinds.size()]);
  }
  return recipes;
}

struct ManifestEntry {
  std::string file;
  std::string contract;
  std::string crc32;
};

std::vector<ManifestEntry> parse_manifest(const nlohmann::ordered_json& manifest) {
  require(json_text(manifest, "format") == kGoldenSetFormat, "the field 'format' must be '{}'", kGoldenSetFormat);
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
  const SetFolder target(folder, options.replace);
  // All are drawn first, so that a request that cannot be met writes nothing.
  std::vector<std::vector<Recipe>> recipes;
  recipes.reserve(options.contracts.size());
  for (const Contract* contract : options.contracts) recipes.push_back(draw_golden_recipes(*contract, options));
  nlohmann::ordered_json manifest{{"format", kGoldenSetFormat},
                                  {"version", kSetVersion},
                                  {"seed", options.seed},
                                  {"cases", nlohmann::ordered_json::array()}};
  for (std::size_t c = 0; c < recipes.size(); ++c) {
    const Contract& contract = *options.contracts[c];
    for (int i = 0; i < options.cases; ++i) {
      const Recipe& recipe = recipes[c][i];
      Case made{&contract, contract.make_problem(recipe.choices, recipe.seed), recipe.seed, recipe.choices.describe()};
      const std::string stem = fmt::format("{}.{}", contract.name, i);
      manifest["cases"].push_back(write_case(target.draft(), stem, made, options.raw));
      const std::vector<Problem> parts =
          options.ranks == 1 ? std::vector<Problem>() : contract.as_product().split(made.problem);
      for (std::size_t rank = 0; rank < parts.size(); ++rank) {
        made.problem = parts[rank];
        manifest["cases"]
            .emplace_back(write_case(target.draft(), fmt::format("{}.rank-{}", stem, rank), made, options.raw))
            .update(
                {{"part_of", stem + ".safetensors"}, {"parallel", recipe.choices.text("parallel")}, {"rank", rank}});
      }
    }
  }
  if (options.raw != RawOrder::kNone) manifest["raw_order"] = options.raw == RawOrder::kRowMajor ? "row" : "column";
  write_json(target.draft() / kGoldenManifest, manifest);
  target.publish();
  return manifest;
}

std::vector<GoldenCase> load_golden_set(const std::filesystem::path& folder) {
  const nlohmann::ordered_json manifest = read_json(folder / kGoldenManifest);
  std::vector<GoldenCase> cases;
  for (const ManifestEntry& entry :
       reading((folder / kGoldenManifest).string(), [&] { return parse_manifest(manifest); })) {
    const std::string path = folder / entry.file;
    const Case& stored = cases.emplace_back(GoldenCase{entry.file, load_case(path)}).stored;
    const std::string bytes = read_file(path);
    const std::string found = checksum(std::as_bytes(std::span(bytes)));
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

KernelReport verify_kernel(Subject& subject, const std::vector<GoldenCase>& cases, const Suppressions& suppressions) {
  KernelReport report{subject.info()};
  for (const GoldenCase& golden : cases) {
    if (golden.stored.contract->name == report.kernel.contract && report.findings.empty())
      check_case(subject, golden.stored, report, {.suppressions = suppressions});
  }
  require_some_case(report);
  report.findings = merge_by_cause(report.findings);
  report.warnings = merge_by_cause(report.warnings);
  return report;
}

}  // namespace quantcheck
