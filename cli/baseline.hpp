// Reads an earlier report of `check`, for --baseline.
#pragma once

#include "properties/case_check.hpp"

namespace quantcheck::cli {

struct Baseline {
  std::uint64_t seed;
  std::string level;
  Provenance provenance;
  // What chose its kernels, besides the files.
  std::vector<std::string> globs;
  std::string only = "*";
  std::vector<KernelReport>
      kernels;  // With their declarations and judged cases. `plugin` is "built-in", or a user's file.

  [[nodiscard]] const KernelReport* find(const KernelInfo& kernel, const std::string& file) const;
  // Whether those reports have each of its kernels, with each of its cases.
  [[nodiscard]] bool is_covered_by(const std::vector<KernelReport>& reports) const;
};

constexpr const char* kBuiltIn = "built-in";

// Throws an InputError that names the file and the field.
Baseline load_baseline(const std::string& path);

}  // namespace quantcheck::cli
