#include "checkpoint/loaders.hpp"

#include <bit>

#include "checkpoint/module_names.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;
using enum LoaderVerdict::Kind;

constexpr const char* kStopKey = "experts_implementation";
constexpr const char* kStopValue = "quantized";

// A loader's verdict is that of its first rule that applies.
struct LoaderRule {
  bool applies;
  LoaderVerdict::Kind kind;
  const char* reason;
};
using LoaderRules = std::vector<LoaderRule>;

// All that the rules ask about a checkpoint.
struct LoaderFacts {
  explicit LoaderFacts(const Checkpoint& own)
      : checkpoint(&own),
        first(&own.layers.begin()->second),
        config(own.config.quantization.empty() ? QuantConfig() : own.config.quantization[0]),
        type(own.config.model_type()) {}

  [[nodiscard]] bool any_layer(const std::function<bool(const StoredLayer&)>& holds) const {
    return std::ranges::any_of(checkpoint->layers, [&](const auto& entry) { return holds(entry.second); });
  }
  [[nodiscard]] bool has_module(const char* part) const {
    return any_layer([&](const StoredLayer& layer) { return has_any(layer.name, {part}); });
  }
  [[nodiscard]] ordered_json key(const char* name) const {
    return checkpoint->config.document.value(name, ordered_json());
  }
  [[nodiscard]] bool lacks(const char* name) const { return key(name).empty(); }

  [[nodiscard]] bool is(const WeightFormat& format) const { return first->is(format); }
  [[nodiscard]] bool gptq() const { return is_gptq(first->format); }
  [[nodiscard]] bool awq() const { return is_awq(first->format); }
  [[nodiscard]] bool has_remark(std::string_view kind) const {
    return std::ranges::count(checkpoint->remarks, kind, &Remark::kind) != 0;
  }
  [[nodiscard]] bool merged() const { return has_module("gate_up_proj"); }
  [[nodiscard]] bool has_new_expert_names() const { return type == "mixtral" && !has_module("block_sparse_moe"); }
  [[nodiscard]] bool is_stopped() const { return key(kStopKey) == kStopValue; }
  [[nodiscard]] Index group_size() const { return config.base.group_size.value_or(first->group_size); }
  [[nodiscard]] bool has_group_size(std::initializer_list<Index> sizes) const {
    return std::ranges::count(sizes, group_size()) != 0;
  }
  [[nodiscard]] bool has_zero_of_0() const {
    return any_layer([](const StoredLayer& layer) { return layer.has_zero_point_of_0; });
  }

  [[nodiscard]] ordered_json rope(const char* spelling, const char* name) const {
    return key(spelling).is_object() ? key(spelling).value(name, ordered_json()) : ordered_json();
  }
  [[nodiscard]] bool has_rope_type(const char* name) const {
    return rope("rope_scaling", "type") == name || rope("rope_scaling", "rope_type") == name ||
           rope("rope_parameters", "rope_type") == name;
  }
  [[nodiscard]] bool has_rope_only_in_new_spelling() const {
    constexpr int kAssumedBase = 10000;
    const ordered_json base = rope("rope_parameters", "rope_theta");
    const ordered_json scaling = rope("rope_parameters", "rope_type");
    return (lacks("rope_theta") && !base.is_null() && base != kAssumedBase) ||
           (lacks("rope_scaling") && !scaling.is_null() && scaling != "default");
  }
  [[nodiscard]] bool has_window() const {
    // Mistral and Qwen have a window unless the key is there, and null.
    const bool is_absent = !checkpoint->config.document.contains("sliding_window");
    const bool has_size = !lacks("sliding_window") || (is_absent && type != "mixtral");
    return has_size && (type.starts_with("qwen") ? key("use_sliding_window") == true : type.starts_with("mi"));
  }

  const Checkpoint* checkpoint;
  const StoredLayer* first;
  QuantConfig config;
  std::string type;
};

// What was tried is whole, sound models of the known types, with one setting for all layers.
LoaderRules rules_of_what_was_tried(const LoaderFacts& model) {
  const Checkpoint& checkpoint = *model.checkpoint;
  const bool has_exceptions = !model.config.rules.empty() || !model.config.only_modules.empty() ||
                              model.config.lm_head || model.config.by_autoround ||
                              !checkpoint.activation_scales.empty();
  const bool is_configured = !model.lacks("quantization_config") || model.first->format->describes_itself;
  return {
      {checkpoint.has(Remark::kDamaged) || checkpoint.has(Remark::kMislabelled), kUntried, "the checkpoint has faults"},
      {model.has_remark("partial_model"), kUntried, "the folder holds only part of a model"},
      {!checkpoint.config.has_known_type(), kUntried, "no model of this model_type was tried"},
      {!is_configured, kUntried, "config.json has no quantization_config"},
      {model.awq() && !model.is(awq_format()), kUntried, "AWQ's GEMV layouts were not tried"},
      {has_exceptions && !model.first->format->describes_itself, kUntried, "some layers have settings of their own"},
      {model.has_rope_type("yarn") || model.has_rope_type("longrope"), kUntried, "this RoPE scaling was not tried"},
      {model.gptq() && !model.first->symmetric && model.config.base.symmetric != true, kUntried,
       "it depends on the zero points, which --headers leaves unread"}};
}

LoaderRules refusals_of_vllm(const LoaderFacts& model) {
  const bool gptq = model.gptq();
  return {
      {!gptq && !model.awq(), kRefuses, "it does not have this format"},
      {model.is_stopped() && model.type != "mixtral", kRefuses, "config.json stops it, as it stops transformers"},
      {gptq && model.config.base.act_order == true && model.group_size() != kNoGroups, kRefuses,
       "it takes no activation order"},
      {gptq && model.config.base.symmetric == false, kRefuses,
       "it takes only symmetric GPTQ, but loads 4 bits after `quantcheck repack --to compressed-tensors`"},
      {gptq && model.first->bits != 4 && model.first->bits != 8, kRefuses, "it takes only 4 or 8 bits"},
      {gptq && !model.has_group_size({kNoGroups, 32, 64, 128}), kRefuses, "it takes groups of 32, 64 or 128, or none"}};
}

LoaderRules rules_of_vllm(const LoaderFacts& model) {
  const bool has_short_group = model.any_layer([](const StoredLayer& layer) {
    return layer.groups > 1 && layer.group_size > 0 && layer.k % layer.group_size != 0;
  });
  return {{model.lacks("architectures"), kRefuses, "config.json lacks `architectures`"},
          {model.has_new_expert_names(), kRefuses, "it wants the experts under block_sparse_moe"},
          {model.gptq() && model.merged(), kRefuses, "it takes a merged layer for an unquantized one"},
          {model.key("scale_attn_by_inverse_layer_idx") == true, kRefuses, "it lacks scale_attn_by_inverse_layer_idx"},
          {has_short_group, kUntried, "a short last group needs a kernel that was not tried"},
          {model.type == "mixtral" && !model.has_group_size({32, 64, 128}), kUntried,
           "experts in groups of this size were not tried"}};
}

// `transformers` runs GPTQ and AWQ through GPTQModel.
LoaderRules shared_refusals(const LoaderFacts& model) {
  const ordered_json damping =
      model.config.fields.is_object() ? model.config.fields.value("damp_percent", ordered_json()) : ordered_json();
  const bool has_kernel =
      model.has_group_size({kNoGroups, 16, 32, 64, 128}) || (model.gptq() && model.has_group_size({256, 512, 1024}));
  return {
      {model.is(exl2_format()), kRefuses, "it does not have this format"},
      {model.is_stopped(), kRefuses, "config.json stops it, since it would get these layers wrong without an error"},
      {model.gptq() && damping.is_number() && (damping <= 0 || damping >= 1), kRefuses,
       "damp_percent must be between 0 and 1"},
      {(model.gptq() || model.awq()) && !has_kernel, kRefuses, "it has no kernel for this group size"}};
}

LoaderRule rule_of_wrapped_zeros(const LoaderFacts& model) {
  const bool is_wrapped =
      model.is(gptq_format()) && model.first->reader != ZeroReader::kCarry && model.first->bits != 3;
  return {is_wrapped && model.has_zero_of_0(), kMisreads, "after a zero point of 0 it gets the next column wrong"};
}

LoaderRules rules_of_transformers(const LoaderFacts& model) {
  return {{model.is(exl3_format()), kMisreads, "it does not know the format, and gives the layers random weights"},
          {model.is(marlin_format()) || model.is(int8_format()), kUntried,
           "without the stop in config.json, it may take the layers for others"},
          {model.type == "gpt2", kRefuses, "it fails on GPT-2's quantized layers"},
          {model.type == "mixtral", kMisreads, "it gives quantized experts random weights"},
          {model.merged(), kMisreads, "it gives gate_proj and up_proj random weights"},
          rule_of_wrapped_zeros(model)};
}

LoaderRules rules_of_gptqmodel(const LoaderFacts& model) {
  const bool has_other_names = model.merged() || (model.type == "mixtral" && !model.has_new_expert_names()) ||
                               (model.type == "gpt2" && !model.has_module("transformer."));
  const bool is_trusted = model.config.gptqmodel_version >= std::vector{0, 9, 0};
  return {{model.is(exl3_format()) || model.is(marlin_format()), kRefuses, "it does not load this format"},
          {model.is(int8_format()), kUntried, "without the stop in config.json, it may take the layers for others"},
          {has_other_names, model.gptq() ? kRefuses : kMisreads, "it wants other names for some layers"},
          {model.is(gptq_format()) && model.config.base.symmetric == false && !is_trusted, kRefuses,
           "it takes asymmetric v1 only if meta.quantizer names it"},
          rule_of_wrapped_zeros(model)};
}

LoaderRules refusals_of_exllamav2(const LoaderFacts& model) {
  return {{!model.is(exl2_format()) && (!model.gptq() || model.first->bits != 4), kRefuses,
           "it takes only EXL2 and 4-bit GPTQ"}};
}

LoaderRules rules_of_both_exllamas(const LoaderFacts& model) {
  return {{model.lacks("architectures"), kRefuses, "config.json lacks `architectures`"},
          {model.lacks(model.type == "gpt2" ? "layer_norm_epsilon" : "rms_norm_eps"), kRefuses,
           "config.json lacks the norms' epsilon"},
          {model.merged() || model.has_new_expert_names(), kRefuses, "it wants other names for some layers"}};
}

LoaderRules misreadings_of_both_exllamas(const LoaderFacts& model) {
  const bool lacks_base = model.lacks("rope_theta") && model.rope("rope_parameters", "rope_theta").is_null();
  return {
      {model.type == "mixtral" && lacks_base, kMisreads, "without rope_theta it takes 10000, and Mixtral has 1000000"},
      {model.has_window(), kMisreads, "it ignores the sliding window, so longer texts differ"}};
}

LoaderRules rules_of_exllamav2(const LoaderFacts& model) {
  constexpr Index kSmallestGroup = 32;
  const Index size = model.group_size();
  const bool is_deducible =
      size == kNoGroups || (size >= kSmallestGroup && std::has_single_bit(static_cast<std::uint64_t>(size)));
  const bool reorders_biased = model.any_layer([&](const StoredLayer& layer) {
    const auto has_bias = [&](const char* leaf) {
      return model.checkpoint->files.has(child_of(parent_of(layer.name), leaf));
    };
    const bool is_down = leaf_is(layer.name, {"down_proj", "c_proj"});
    return is_down && layer.act_order == true && (has_bias("up_proj.bias") || has_bias("c_fc.bias"));
  });
  const bool has_both_types =
      !model.rope("rope_scaling", "type").is_null() && !model.rope("rope_scaling", "rope_type").is_null();
  return {{has_both_types, kRefuses, "rope_scaling has both `type` and `rope_type`"},
          {model.gptq() && model.type == "gpt2", kRefuses, "it wants other names for GPT-2's layers"},
          {model.has_rope_only_in_new_spelling(), kMisreads, "it reads RoPE only from rope_theta and rope_scaling"},
          {model.type == "qwen3", kMisreads,
           "it gives every Qwen3 a LayerNorm for its queries and keys, and not an RMSNorm"},
          {model.is(exl2_format()) && reorders_biased, kMisreads, "it sorts the MLP's channels, but not their bias"},
          {model.gptq() && !is_deducible, kMisreads, "it takes the group size for a power of two from 32"},
          {model.gptq() && model.has_zero_of_0(), kMisreads, "it gets a zero point of 0 wrong"}};
}

LoaderRules refusals_of_exllamav3(const LoaderFacts& model) {
  return {{!model.is(exl3_format()), kRefuses, "it takes only EXL3"},
          {model.type == "gpt2", kRefuses, "it does not have GPT-2"},
          {model.has_rope_type("dynamic"), kRefuses, "it does not have dynamic RoPE"}};
}

// --- compressed-tensors, FP8, ModelOpt and gpt-oss. Of these, only compressed-tensors was given to the loaders.

LoaderRule rule_of_other_methods(const LoaderFacts& model) {
  return {model.config.format != &compressed_tensors_format(), kUntried, "this quant_method was not tried"};
}

bool states_act_order(const LoaderFacts& model) {
  return model.any_layer([&](const StoredLayer& layer) {
    const ModuleScheme* scheme = model.checkpoint->config.scheme_of(layer.name);
    return scheme != nullptr && scheme->has_act_order;
  });
}

bool has_padded_words(const LoaderFacts& model) {
  return model.any_layer([](const StoredLayer& layer) { return layer.row.has_padded_words; });
}

LoaderRules row_refusals_of_vllm(const LoaderFacts& model) {
  return {{model.is_stopped() && model.type != "mixtral", kRefuses, "config.json stops it, as it stops transformers"},
          {states_act_order(model), kRefuses, "it takes no activation order"},
          {model.has_remark(kFusedSchemesDiffer), kRefuses, "the parts of a fused layer must be quantized alike"},
          {model.has_remark(kFusedScalesDiffer), kMisreads, "it gives the parts of a fused layer one global scale"},
          {model.has_remark("rule_order"), kUntried, "it matches some modules to another group than their writer did"}};
}

LoaderRules row_rules_of_vllm(const LoaderFacts& model) {
  const bool is_weight_only = !model.any_layer([&](const StoredLayer& layer) {
    const ModuleScheme* scheme = model.checkpoint->config.scheme_of(layer.name);
    return !layer.is(compressed_tensors_format()) || scheme == nullptr || scheme->activations;
  });
  const bool is_beyond_marlin = model.any_layer([](const StoredLayer& layer) {
    const bool has_width = layer.bits == 4 || (layer.bits == kByteBits && !layer.row.zero_type);
    const bool has_groups =
        layer.groups == 1 || layer.group_size == 32 || layer.group_size == 64 || layer.group_size == 128;
    return !has_width || !has_groups || layer.row.block_outputs != 1;
  });
  const bool has_other_modules = model.type == "gpt2" || model.type == "mixtral" || model.has_module("lm_head") ||
                                 model.has_module("embed_tokens");
  return {rule_of_other_methods(model),
          {!is_weight_only, kUntried, "only packed integers with 16-bit activations were tried"},
          {is_beyond_marlin, kUntried, "these widths or groups need a kernel that was not tried"},
          {has_other_modules, kUntried, "GPT-2, experts, and a quantized head or embedding were not tried"}};
}

LoaderRules row_refusals_of_transformers(const LoaderFacts& model) {
  return {
      {model.is_stopped(), kRefuses, "config.json stops it, since it would get these layers wrong without an error"},
      {states_act_order(model), kRefuses, "compressed-tensors 0.21 takes no activation order"}};
}

LoaderRules row_rules_of_transformers(const LoaderFacts& model) {
  const bool has_packed_zeros =
      model.any_layer([](const StoredLayer& layer) { return layer.row.zero_type == DType::kI32; });
  return {rule_of_other_methods(model),
          {has_padded_words(model), kUntried, "compressed-tensors 0.21 no longer has this packing"},
          {model.type == "gpt2" || model.type == "mixtral" || model.merged(), kUntried,
           "GPT-2, experts and merged layers were not tried"},
          {has_packed_zeros, kLoads, "with compressed-tensors 0.21; its release 0.20.1 refuses zero points"}};
}

LoaderVerdict first_verdict(const char* loader, const char* version, const std::vector<LoaderRules>& lists) {
  for (const LoaderRules& rules : lists) {
    const auto rule = std::ranges::find(rules, true, &LoaderRule::applies);
    if (rule != rules.end()) return {loader, version, rule->kind, rule->reason};
  }
  return {loader, version, kLoads, ""};
}

}  // namespace

std::vector<LoaderVerdict> loader_verdicts(const Checkpoint& checkpoint) {
  if (checkpoint.layers.empty()) return {};
  const LoaderFacts model(checkpoint);
  const LoaderRules whole{
      {model.config.ranks > 1, kRefuses, "this is one rank's part, and it divides a whole model itself"}};
  const LoaderRules tried = rules_of_what_was_tried(model);
  using Lists = std::vector<LoaderRules>;
  Lists vllm{whole, refusals_of_vllm(model), tried, rules_of_vllm(model)};
  Lists transformers{whole, shared_refusals(model), tried, rules_of_transformers(model)};
  Lists gptqmodel{whole, shared_refusals(model), tried, rules_of_gptqmodel(model)};
  if (row_format_of(*model.first) != nullptr) {
    vllm = {whole, row_refusals_of_vllm(model), tried, row_rules_of_vllm(model), rules_of_vllm(model)};
    transformers = {whole, row_refusals_of_transformers(model), tried, row_rules_of_transformers(model)};
    gptqmodel = {LoaderRules{{true, kUntried, "this format was not tried"}}};
  }
  const LoaderRules exllamas = rules_of_both_exllamas(model);
  const LoaderRules misreadings = misreadings_of_both_exllamas(model);
  return {first_verdict("vLLM", "0.36.0", vllm), first_verdict("transformers", "5.27.1", transformers),
          first_verdict("GPTQModel", "7.7.0", gptqmodel),
          first_verdict("exllamav2", "0.3.2",
                        {whole, refusals_of_exllamav2(model), tried, exllamas, rules_of_exllamav2(model), misreadings}),
          first_verdict("exllamav3", "1.7.4", {whole, refusals_of_exllamav3(model), tried, exllamas, misreadings})};
}

void set_stop_for_transformers(ordered_json& config, bool is_needed) {
  if (config.value(kStopKey, ordered_json()) == kStopValue) config.erase(kStopKey);
  if (is_needed) config[kStopKey] = kStopValue;
}

}  // namespace quantcheck
