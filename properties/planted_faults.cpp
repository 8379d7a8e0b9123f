#include "properties/planted_faults.hpp"

#include <nlohmann/json.hpp>

#include "device/runner/runner.hpp"
#include "io/files.hpp"
#include "io/scalars_json.hpp"

namespace quantcheck {

KernelReport PlantedFault::check(const Installation& installation, std::uint64_t seed) const {
  const std::filesystem::path folder = installation.prefix() / "tests/faults";
  const std::filesystem::path stale = folder / (name + ".stale");
  if (std::filesystem::exists(stale))
    reject("the fault {} no longer fits the code; mend faults/faults.json: {}", name, read_file(stale));
  const Runner runner({installation, DeviceKind::kSim, {folder / (name + ".so")}});
  const auto subject =
      std::ranges::find(runner.subjects(), kernel, [](const auto& loaded) { return loaded->info().name; });
  require(subject != runner.subjects().end(), "the fault {} has no kernel '{}'", name, kernel);
  return check_kernel(**subject, {.level = deep ? Level::kDeep : Level::kQuick,
                                  .seed = seed,
                                  .shrink = caught_as == FindingKind::kWrongResult,
                                  .fixed = deep.value_or(Scalars())});
}

std::vector<PlantedFault> read_planted_faults(const std::filesystem::path& list) {
  std::vector<PlantedFault> faults;
  for (const auto& entry : read_json(list)) {
    faults.push_back({json_text(entry, "name"), json_text(entry, "kernel"),
                      parse_finding_kind(json_text(entry, "caught_as")), entry.value("cause", "")});
    if (entry.contains("deep")) faults.back().deep = scalars_from_json(entry.at("deep"));
  }
  return faults;
}

}  // namespace quantcheck
