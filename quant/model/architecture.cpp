#include "quant/model/architecture.hpp"

#include <nlohmann/json.hpp>

#include <cmath>
#include <numbers>

#include "checkpoint/rope_config.hpp"
#include "io/files.hpp"
#include "reference/errors.hpp"

namespace quantcheck::quant {
namespace {

using nlohmann::ordered_json;

// A null counts as absent.
class Fields {
 public:
  explicit Fields(const ordered_json& object) : object_(&object) {}

  [[nodiscard]] bool has(const char* key) const { return object_->contains(key) && !object_->at(key).is_null(); }

  [[nodiscard]] Index size(const char* key, std::optional<Index> fallback = {}) const {
    constexpr Index kLargest = Index{1} << 24;
    if (!has(key) && fallback) return *fallback;
    const Index value = json_integer(*object_, key);
    require(value > 0 && value <= kLargest, "field '{}' must be from 1 to {}, not {}", key, kLargest, value);
    return value;
  }
  [[nodiscard]] double positive(const char* key, std::optional<double> fallback = {}) const {
    if (!has(key) && fallback) return *fallback;
    const ordered_json& value = json_field(*object_, key);
    require(value.is_number() && value > 0, "field '{}' must be a positive number", key);
    return value;
  }
  [[nodiscard]] bool flag(const char* key, bool fallback) const {
    require(!has(key) || object_->at(key).is_boolean(), "field '{}' must be true or false", key);
    return has(key) ? object_->at(key).get<bool>() : fallback;
  }
  [[nodiscard]] std::string text(const char* key, const std::string& fallback) const {
    return has(key) ? json_text(*object_, key) : fallback;
  }

 private:
  const ordered_json* object_;
};

std::string activation_named(const std::string& name) {
  if (name == "silu" || name == "swish") return "silu";
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return "gelu_tanh";
  if (name != "gelu") throw Unsupported(fmt::format("the activation '{}' is not supported", name));
  return name;
}

Rope parse_rope(const ordered_json& config, Index context, double usual_base) {
  const ordered_json parameters = rope_parameters_of(config);
  const Fields fields(parameters);
  if (std::ranges::any_of(parameters, &ordered_json::is_object))
    throw Unsupported("rope_parameters for each of the layer_types are not supported");
  if (fields.positive("partial_rotary_factor", Fields(config).positive("partial_rotary_factor", 1)) != 1)
    throw Unsupported("a partial_rotary_factor other than 1 is not supported");

  Rope rope{.scaling = fields.text("rope_type", "default"),
            .base = fields.positive("rope_theta", usual_base),
            .original_context = static_cast<double>(context)};
  if (rope.scaling == "default") return rope;
  if (rope.scaling != "linear" && rope.scaling != "dynamic" && rope.scaling != "llama3")
    throw Unsupported(
        fmt::format("the RoPE scaling '{}' is not supported; linear, dynamic and llama3 are", rope.scaling));
  rope.factor = fields.positive("factor");
  if (rope.scaling != "llama3") return rope;
  rope.low_frequency_factor = fields.positive("low_freq_factor");
  rope.high_frequency_factor = fields.positive("high_freq_factor");
  rope.original_context = fields.positive("original_max_position_embeddings");
  require(rope.high_frequency_factor > rope.low_frequency_factor, "high_freq_factor must be above low_freq_factor");
  return rope;
}

// What `transformers` takes where a config leaves a key out.
struct TypeDefaults {
  const char* class_name;
  Index context;
  Index kv_heads;   // 0 for as many as there are heads.
  Index head_size;  // 0 for their share of the hidden size.
  Index window;
  double epsilon;
  double rope_base;
  std::vector<Index> end_tokens;
};

const std::map<std::string, TypeDefaults>& known_types() {
  static const std::map<std::string, TypeDefaults> types{
      {"llama", {"LlamaForCausalLM", 2048, 0, 0, 0, 1e-6, 1e4, {2}}},
      {"mistral", {"MistralForCausalLM", 131072, 8, 0, 4096, 1e-6, 1e4, {2}}},
      {"mixtral", {"MixtralForCausalLM", 131072, 8, 0, 0, 1e-5, 1e6, {2}}},
      {"qwen2", {"Qwen2ForCausalLM", 32768, 32, 0, 4096, 1e-6, 1e4, {}}},
      {"qwen3", {"Qwen3ForCausalLM", 32768, 32, 128, 4096, 1e-6, 1e4, {}}},
      {"gpt2", {"GPT2LMHeadModel", 1024, 0, 0, 0, 1e-5, 0, {50256}}}};
  return types;
}

bool is_listed_as_sliding(const ordered_json& kinds, Index block) {
  require(kinds.is_array() && block < std::ssize(kinds), "field 'layer_types' must have an entry for each block");
  if (kinds.at(block) == "sliding_attention") return true;
  if (kinds.at(block) == "full_attention") return false;
  throw Unsupported(fmt::format("{} in layer_types is not supported", kinds.at(block).dump()));
}

Index window_of(const ordered_json& config, const std::string& type, Index block) {
  constexpr Index kUsualFullBlocks = 28;
  const Fields fields(config);
  const bool is_qwen = type.starts_with("qwen");
  if (type == "llama" || (is_qwen && !fields.flag("use_sliding_window", false))) return 0;
  // A null turns the window off.
  const Index window =
      fields.size("sliding_window", config.contains("sliding_window") ? 0 : known_types().at(type).window);
  if (type != "mixtral" && fields.has("layer_types"))
    return is_listed_as_sliding(config.at("layer_types"), block) ? window : 0;
  return is_qwen && block < config.value("max_window_layers", kUsualFullBlocks) ? 0 : window;
}

Index count_parts(const Fields& fields, const char* key) {
  constexpr Index kMostParts = 512;
  require(fields.size(key) <= kMostParts, "field '{}' may be at most {}", key, kMostParts);
  return fields.size(key);
}

Architecture parse_llama(const ordered_json& config, const std::string& type) {
  const TypeDefaults& usual = known_types().at(type);
  const Fields fields(config);
  Architecture model{.hidden = fields.size("hidden_size"),
                     .inner = fields.size("intermediate_size"),
                     .heads = fields.size("num_attention_heads"),
                     .context = fields.size("max_position_embeddings", usual.context),
                     .epsilon = fields.positive("rms_norm_eps", usual.epsilon),
                     .activation = activation_named(fields.text("hidden_act", "silu")),
                     .tied_head = fields.flag("tie_word_embeddings", false),
                     .has_head_norms = type == "qwen3"};
  // A null means as many as there are heads, whatever the type's default.
  const bool has_usual_heads = usual.kv_heads != 0 && !config.contains("num_key_value_heads");
  model.kv_heads = fields.size("num_key_value_heads", has_usual_heads ? usual.kv_heads : model.heads);
  model.head_size = fields.size("head_dim", usual.head_size != 0 ? usual.head_size : model.hidden / model.heads);
  model.rope = parse_rope(config, model.context, usual.rope_base);

  const bool attention_bias = (type == "llama" || type == "qwen3") && fields.flag("attention_bias", false);
  model.biases = {.qkv = attention_bias || type == "qwen2",
                  .attention_output = attention_bias,
                  .mlp = type == "llama" && fields.flag("mlp_bias", false)};
  if (type == "mixtral") {
    model.experts = count_parts(fields, fields.has("num_experts") ? "num_experts" : "num_local_experts");
    model.experts_per_token = fields.size("num_experts_per_tok", 2);
    require(model.experts_per_token <= model.experts, "num_experts_per_tok may be at most num_local_experts");
  }
  for (Index block = 0; block < count_parts(fields, "num_hidden_layers"); ++block)
    model.blocks.push_back({window_of(config, type, block), 1 / std::sqrt(static_cast<double>(model.head_size))});
  return model;
}

Architecture parse_gpt2(const Fields& fields) {
  Architecture model{.is_gpt2 = true,
                     .hidden = fields.size("n_embd"),
                     .heads = fields.size("n_head"),
                     .context = fields.size("n_positions"),
                     .epsilon = fields.positive("layer_norm_epsilon", known_types().at("gpt2").epsilon),
                     .activation = activation_named(fields.text("activation_function", "gelu_new")),
                     .tied_head = fields.flag("tie_word_embeddings", true),
                     .biases = {true, true, true}};
  model.inner = fields.size("n_inner", 4 * model.hidden);
  model.kv_heads = model.heads;
  model.head_size = model.hidden / model.heads;
  const double scale =
      fields.flag("scale_attn_weights", true) ? 1 / std::sqrt(static_cast<double>(model.head_size)) : 1;
  const bool by_depth = fields.flag("scale_attn_by_inverse_layer_idx", false);
  for (Index block = 0; block < count_parts(fields, "n_layer"); ++block)
    model.blocks.push_back({0, by_depth ? scale / static_cast<double>(block + 1) : scale});
  return model;
}

// By `model_type`, or without one by the name of the class.
std::string supported_type(const ordered_json& config) {
  const Fields fields(config);
  const std::string name =
      fields.has("architectures") && !config.at("architectures").empty() ? config.at("architectures").at(0) : "";
  const std::string type = fields.text("model_type", "");
  require(!name.empty() || !type.empty(), "field 'model_type' is missing or empty");
  for (const auto& [known_type, usual] : known_types()) {
    if ((name.empty() || name == usual.class_name) && (type.empty() || type == known_type)) return known_type;
  }
  throw Unsupported(fmt::format(
      "the architecture {} (model_type '{}') is not supported; Llama, Mistral, Mixtral, Qwen2, Qwen3 and GPT-2 are",
      name.empty() ? type : name, type));
}

}  // namespace

std::vector<float> Rope::frequencies(Index head_size, Index length) const {
  const auto size = static_cast<double>(head_size);
  const double excess = std::max(1.0, static_cast<double>(length) / original_context);
  const double own_base =
      scaling == "dynamic" ? base * std::pow(factor * excess - (factor - 1), size / (size - 2)) : base;
  std::vector<float> all(head_size / 2);
  for (std::size_t pair = 0; pair < all.size(); ++pair) {
    const double plain = std::pow(own_base, -2 * static_cast<double>(pair) / size);
    // Llama 3 slows the long waves, keeps the short ones, and blends those between.
    double kept = scaling == "linear" ? 0 : 1;
    if (scaling == "llama3") {
      const double turns = original_context * plain / (2 * std::numbers::pi);
      kept = std::clamp((turns - low_frequency_factor) / (high_frequency_factor - low_frequency_factor), 0.0, 1.0);
    }
    all[pair] = static_cast<float>(plain * (kept + (1 - kept) / factor));
  }
  return all;
}

void Architecture::require_length(Index length, std::string_view what) const {
  require(!is_gpt2 || length <= context, "{} is {} tokens, and the model has only {} positions", what, length, context);
}

std::string Architecture::length_warning(Index length, std::string_view what) const {
  // These two scalings stretch the context that the config states.
  const bool is_stretched = rope.scaling == "linear" || rope.scaling == "dynamic";
  const auto reach = static_cast<Index>(static_cast<double>(context) * (is_stretched ? rope.factor : 1));
  if (length <= reach) return {};
  return fmt::format(
      "{} is {} tokens, beyond the model's context of {} (max_position_embeddings), where it was never trained", what,
      length, reach);
}

std::vector<Index> parse_end_tokens(const ordered_json& config) {
  if (!Fields(config).has("eos_token_id")) return {};
  if (config.at("eos_token_id").is_array()) return json_integers(config, "eos_token_id");
  return {json_integer(config, "eos_token_id")};
}

Architecture parse_architecture(const ordered_json& config) {
  const std::string type = supported_type(config);
  const Fields fields(config);
  Architecture model = type == "gpt2" ? parse_gpt2(fields) : parse_llama(config, type);
  model.type = type;
  model.class_name = known_types().at(type).class_name;
  model.vocabulary = fields.size("vocab_size");
  require(model.heads % model.kv_heads == 0, "num_attention_heads must be a multiple of num_key_value_heads");
  require(model.head_size > 0 && model.head_size % 2 == 0, "a head must have an even size, not {}", model.head_size);
  if (!fields.flag("is_causal", true)) throw Unsupported("attention that is not causal (is_causal) is not supported");
  model.end_tokens = config.contains("eos_token_id") ? parse_end_tokens(config) : known_types().at(type).end_tokens;
  return model;
}

}  // namespace quantcheck::quant
