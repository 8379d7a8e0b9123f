// How a porter's hardware computes, from the JSON file of `golden make --declare` (docs/golden.md).
#pragma once

#include <filesystem>

#include "reference/scalars.hpp"

namespace quantcheck {

// Among the fixed choices, the pairs for contracts that are no products. Each takes those whose keys it has.
constexpr const char* kDeclaredRounding = "rounding_rules";

struct Declaration {
  Scalars fixed;        // The axes arithmetic and zero_reader, and that.
  std::string accepts;  // As a kernel's.
};

// Throws an InputError that names a bad field.
Declaration read_declaration(const std::filesystem::path& path);

}  // namespace quantcheck
