// The configs that give each module a scheme: compressed-tensors', and in its terms FP8's, ModelOpt's and gpt-oss's
// (docs/formats/compressed-tensors.md).
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "checkpoint/pattern.hpp"
#include "reference/formats/registry.hpp"

namespace quantcheck {

struct ModuleScheme {
  const WeightFormat* format = nullptr;
  Convention convention = Convention::kCompressedTensors;
  CodeScheme weights;
  bool has_act_order = false;
  std::optional<CodeScheme> activations;  // Empty if they stay as they are.
  bool is_calibrated = false;             // The layer then stores a scale for them, or NVFP4's global scale.

  [[nodiscard]] std::string describe() const;
  bool operator==(const ModuleScheme&) const = default;
};

// One entry of a list of modules.
class ModuleTarget {
 public:
  // A full name, a class, or "re:" and a regular expression. Throws an InputError for a bad one.
  explicit ModuleTarget(std::string entry);
  // Whole parts of a name, such as "mlp.gate", in which * stands for anything.
  static ModuleTarget part_of_name(const std::string& glob);

  [[nodiscard]] bool is_pattern() const { return pattern_.has_value(); }
  [[nodiscard]] bool matches_name(const std::string& module) const;

  std::string text;

 private:
  std::optional<NamePattern> pattern_;
  bool is_part_ = false;
};

struct SchemeGroup {
  std::string name;
  std::optional<ModuleScheme> scheme;  // Empty if it leaves the weights as they are.
};

struct Schemes {
  struct Entry {
    ModuleTarget target;
    std::size_t group;
  };

  // Each is null for a module that is ignored, or that no target matches.
  [[nodiscard]] const SchemeGroup* group_of(const std::string& module) const;
  [[nodiscard]] const SchemeGroup* group_in_vllm(const std::string& module) const;
  [[nodiscard]] const ModuleScheme* scheme_of(const std::string& module) const;
  // It takes a target over from any earlier group.
  void add_group(SchemeGroup group, const std::vector<std::string>& targets);

  std::string method;
  const WeightFormat* format = nullptr;  // That names the config as a whole.
  std::vector<SchemeGroup> groups;
  std::vector<Entry> entries;  // In the order of the file.
  std::vector<ModuleTarget> ignored;
  bool has_padded_words = false;           // By the version of its writer.
  std::set<std::string> others_quantized;  // Besides linear layers and their inputs, such as "the KV cache".

 private:
  [[nodiscard]] bool ignores(const std::string& module) const;
  [[nodiscard]] const SchemeGroup* first_group_naming(const std::string& module) const;
};

// Empty for a config of another kind. Throws an InputError that names a bad field, and Unsupported for a format, a
// type, a sparsity or a transform that cannot be read.
std::optional<Schemes> parse_schemes(const nlohmann::ordered_json& fields);

}  // namespace quantcheck
