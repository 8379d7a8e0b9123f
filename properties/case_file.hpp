// A case as one self-describing safetensors file: a saved failure, or a golden case (docs/golden.md).
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>

#include "properties/contract.hpp"

namespace quantcheck {

constexpr const char* kCaseFormat = "quantcheck-case";

// What a kernel was built from, and for. Whatever a file says of this is only ever shown, never built or loaded.
struct Provenance {
  std::vector<std::string> files;  // Sources, or a plug-in.
  std::vector<std::string> nvcc_options;
  std::string architecture;
  std::string card;
};

nlohmann::ordered_json provenance_to_json(const Provenance& provenance);
Provenance provenance_from_json(const nlohmann::ordered_json& object);

struct Case {
  const Contract* contract = nullptr;
  Problem problem;
  std::uint64_t seed = 0;   // Of the simulator's schedule.
  std::string origin;       // How the inputs were made, for people.
  TensorMap expected;       // The reference's outputs; only golden cases have them.
  std::string model_layer;  // If the inputs were cut from a model's weights.
  // The kernel that failed; only saved failures have these.
  std::string kernel;
  bool is_builtin = false;
  Provenance provenance;  // Only the architecture and the card are saved. Cases of 0.1.0 have the rest too.

  std::string summary;  // The part of `origin` that tells it from the simplest case.
  bool on_full_card = false;

  Sequence sequence = Sequence::kNone;
  std::vector<Problem> others;  // Of the sequence's further calls.

  // Of a large case: the scalars that the kernel gets. Its tensors are copies of the problem's.
  Scalars whole;
  bool is_sample = false;       // See Job::is_sample.
  bool only_addresses = false;  // Its outputs are no copies of the problem's, and are not judged.

  [[nodiscard]] bool is_large() const { return !whole.empty(); }
  [[nodiscard]] const Scalars& scalars() const { return is_large() ? whole : problem.scalars; }
};

// As a case file and a recipe spell them.
const char* sequence_name(Sequence sequence);
Sequence parse_sequence(const std::string& name);

std::string serialize_case(const Case& stored);
// Throws an InputError that names the file, unless it holds a valid problem of a known contract.
Case load_case(const std::filesystem::path& path);
// It may also be a case of a user's own contract, for which only Python has kernels.
Case load_any_case(const std::filesystem::path& path);
// All cases in and below the folder, in the order of their paths. Throws an InputError if there is none.
std::vector<Case> load_corpus(const std::filesystem::path& folder);

}  // namespace quantcheck
