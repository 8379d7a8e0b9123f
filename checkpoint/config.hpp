// A model's quantization settings, in all their places and spellings (docs/formats/gptq-awq.md, section 6).
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>
#include <optional>

#include "checkpoint/pattern.hpp"
#include "checkpoint/schemes.hpp"
#include "reference/formats/registry.hpp"

namespace quantcheck {

// The object in which `repack` says what no other tool has a field for.
constexpr const char* kOwnField = "quantcheck";
constexpr int kOwnFieldVersion = 1;

// What a config leaves open is empty: loaders have different defaults.
struct Settings {
  std::optional<Index> bits;
  std::optional<Index> group_size;
  std::optional<bool> act_order;
  std::optional<bool> symmetric;
};

struct ModuleRule {
  NamePattern pattern;
  bool excludes = false;
  Settings overrides;
};

// vLLM takes the rules as they stand, and GPTQModel the exclusions first.
enum class RuleOrder : std::uint8_t { kAsWritten, kExclusionsFirst };

struct QuantConfig {
  std::string file;
  nlohmann::ordered_json fields;  // As they were found.
  // Of compressed-tensors, FP8, ModelOpt and MXFP4. Of the members below, these set only `format` and `ranks`.
  std::optional<Schemes> schemes;

  const WeightFormat* format = &gptq_format();
  bool states_layout = false;
  std::string contradiction;  // Between its own fields, if any.
  Settings base;
  std::vector<ModuleRule> rules;
  bool lm_head = false;
  bool qkv_quantized = true;
  bool by_autoround = false;
  std::vector<std::string> only_modules;  // Both are substrings of names.
  std::vector<std::string> other_modules;
  std::vector<int> gptqmodel_version;  // If that wrote it.
  std::optional<ZeroReader> stated_reader;
  Index ranks = 1;  // If the folder is one rank's.

  // Empty if the module stays unquantized.
  [[nodiscard]] std::optional<Settings> settings_of(const std::string& module,
                                                    RuleOrder order = RuleOrder::kAsWritten) const;
  // The one that gets back what the config's writer stored as v1.
  [[nodiscard]] ZeroReader v1_reader(int bits) const;
};

// Throws an InputError that names a bad field, and Unsupported for another format.
QuantConfig parse_quant_config(const nlohmann::ordered_json& fields);

inline constexpr std::array kKnownModelTypes{"llama", "mistral", "mixtral", "qwen2", "qwen3", "gpt2"};

struct ModelConfig {
  nlohmann::ordered_json document = nlohmann::ordered_json::object();  // config.json
  std::vector<QuantConfig> quantization;  // From every place that has one. The first is the most explicit.

  [[nodiscard]] std::string model_type() const;  // Empty if it names none.
  // Whether it is one of the types whose tensors and arithmetic are known here.
  [[nodiscard]] bool has_known_type() const;
  // Of the language model, which may be nested.
  [[nodiscard]] std::optional<Index> size(const std::string& key) const;
  // Null unless the first config has schemes, and quantizes the module's weights.
  [[nodiscard]] const ModuleScheme* scheme_of(const std::string& module) const;
};

inline constexpr std::array kQuantConfigFiles{"quantize_config.json", "quant_config.json", "quantization_config.json",
                                              "hf_quant_config.json"};

ModelConfig read_model_config(const std::filesystem::path& folder);

}  // namespace quantcheck
