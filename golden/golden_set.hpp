// A golden set: a folder of case files with the references' outputs, and a manifest that lists them (docs/golden.md).
#pragma once

#include "properties/checker.hpp"

namespace quantcheck {

constexpr const char* kGoldenSetFormat = "quantcheck-golden";
constexpr const char* kGoldenManifest = "manifest.json";

enum class RawOrder : std::uint8_t { kNone, kRowMajor, kColumnMajor };

struct GoldenOptions {
  std::vector<const Contract*> contracts;
  int cases = 1;  // For each contract.
  std::uint64_t seed = 1;
  Scalars fixed;        // Values for axes that would otherwise vary.
  std::string accepts;  // As a kernel's. Each contract heeds the rules on its own scalars.
  Index ranks = 1;      // With more, each case is followed by its ranks' cases.
  RawOrder raw = RawOrder::kNone;
  bool replace = false;
};

// Returns the manifest. The folder changes only once the whole set is ready.
nlohmann::ordered_json make_golden_set(const std::filesystem::path& folder, const GoldenOptions& options);

struct GoldenCase {
  std::string file;
  Case stored;
};

// Throws an InputError for a set that is malformed, incomplete or damaged.
std::vector<GoldenCase> load_golden_set(const std::filesystem::path& folder);

// Why the stored outputs are not what today's reference gives, or what its judge accepts where rounding is free.
std::optional<std::string> verify_against_reference(const Case& stored);
KernelReport verify_kernel(Subject& subject, const std::vector<GoldenCase>& cases,
                           const Suppressions& suppressions = {});

}  // namespace quantcheck
