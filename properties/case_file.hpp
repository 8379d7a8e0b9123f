// A case as one self-describing safetensors file: a saved failure, or a golden case (docs/golden.md).
#pragma once

#include <filesystem>

#include "properties/contract.hpp"

namespace quantcheck {

// How to get a user's kernels again.
struct Provenance {
  std::vector<std::string> files;  // Sources, or a plug-in.
  std::vector<std::string> nvcc_options;
  std::string architecture;
};

nlohmann::ordered_json provenance_to_json(const Provenance& provenance);
Provenance provenance_from_json(const nlohmann::ordered_json& object);

struct Case {
  const Contract* contract = nullptr;
  Problem problem;
  std::uint64_t seed = 0;  // Of the simulator's schedule.
  std::string origin;      // How the inputs were made, for people.
  TensorMap expected;      // The reference's outputs; only golden cases have them.
  // The kernel that failed; only saved failures have these. A built-in kernel has no files.
  std::string kernel;
  Provenance provenance;

  // See Job::sampled.
  [[nodiscard]] bool is_sampled() const { return problem.notes.contains("sampled"); }
};

std::string serialize_case(const Case& stored);
// Throws an InputError that names the file, unless it holds a valid problem of a known contract.
Case load_case(const std::filesystem::path& path);
// All cases in and below the folder, in the order of their paths.
std::vector<Case> load_corpus(const std::filesystem::path& folder);

}  // namespace quantcheck
