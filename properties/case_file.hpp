// A case as one self-describing safetensors file: a saved failure, or a golden case (docs/golden.md).
#pragma once

#include <filesystem>

#include "properties/contract.hpp"

namespace quantcheck {

struct Case {
  const Contract* contract = nullptr;
  Problem problem;
  std::uint64_t seed = 0;  // Of the simulator's schedule.
  std::string origin;      // How the inputs were made, for people.
  TensorMap expected;      // The reference's outputs; only golden cases have them.
  // The kernel that failed; only saved failures have these. The plug-in is empty for a built-in kernel.
  std::string kernel;
  std::string plugin;
};

std::string serialize_case(const Case& stored);
// Throws an InputError that names the file, unless it holds a valid problem of a known contract.
Case load_case(const std::filesystem::path& path);

}  // namespace quantcheck
