// Where a config contradicts the tensors, or another config. Loaders differ in the file they read, so each is checked.
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/module_names.hpp"

namespace quantcheck {
namespace {

std::string contradiction(const std::optional<Settings>& settings, const StoredLayer& layer) {
  if (!settings)
    return is_lm_head(layer.name) ? "does not set lm_head, so it leaves the layer unquantized"
                                  : "leaves the layer unquantized";
  if (layer.format->describes_itself) return {};
  if (settings->bits && settings->bits != layer.bits) return fmt::format("says bits = {}", *settings->bits);
  if (settings->group_size && !layer.has_group_size(*settings->group_size))
    return fmt::format("says group_size = {}", *settings->group_size);
  if (settings->act_order == false && layer.act_order == true)
    return "says desc_act = false, and g_idx is not in order";
  if (settings->symmetric == true && layer.symmetric == false)
    return "says sym = true, and qzeros are not all the middle code";
  return {};
}

void check_layer_settings(Checkpoint& checkpoint, const QuantConfig& config, const StoredLayer& layer) {
  const auto report = [&](Remark::Severity severity, const char* kind, const std::string& what) {
    checkpoint.add(severity, kind, layer.name,
                   fmt::format("{} {}; the tensors are {}", config.file, what, layer.describe()));
  };
  // Shapes cannot tell v1 from v2, and the zero points have a check of their own.
  if (config.format != layer.format && !(is_gptq(config.format) && is_gptq(layer.format)))
    return report(Remark::kMislabelled, "config_mismatch",
                  fmt::format("says that the format is {}", config.format->name));
  const std::optional<Settings> settings = config.settings_of(layer.name);
  if (const std::string what = contradiction(settings, layer); !what.empty())
    return report(Remark::kMislabelled, "config_mismatch", what);
  if (const std::string what = contradiction(config.settings_of(layer.name, RuleOrder::kExclusionsFirst), layer);
      !what.empty())
    report(Remark::kWarning, "rule_order", fmt::format("{} in GPTQModel, which takes the exclusions first", what));
  if (!settings || !is_gptq(layer.format)) return;
  if (settings->act_order == true && !layer.has_g_idx && layer.groups > 1)
    checkpoint.add(Remark::kDamaged, "missing_tensor", child_of(layer.name, "g_idx"),
                   fmt::format("{} says desc_act = true, which needs it", config.file));
  if (!settings->symmetric && layer.symmetric == false)
    report(Remark::kWarning, "config_default", "leaves out sym, which loaders take for true");
  if (is_router(layer.name) && !config.by_autoround)
    report(Remark::kWarning, "config_default",
           "has no autoround_version, without which vLLM expects an unquantized router");
}

void check_plain_modules(Checkpoint& checkpoint, const QuantConfig& config) {
  if (config.format->describes_itself) return;
  std::vector<std::string> modules = checkpoint.plain_linear_modules();
  if (checkpoint.files.has("lm_head.weight") && !checkpoint.layers.contains("lm_head")) modules.emplace_back("lm_head");
  for (const std::string& module : modules) {
    if (!config.settings_of(module)) continue;
    if (!config.settings_of(module, RuleOrder::kExclusionsFirst)) {
      checkpoint.add(
          Remark::kWarning, "rule_order", module,
          fmt::format("{} leaves it unquantized in GPTQModel, but not in vLLM, which takes the rules in order",
                      config.file));
      continue;
    }
    // Where the config does not name its modules, recent loaders go by the tensors.
    const bool is_named = is_lm_head(module) || !config.only_modules.empty();
    checkpoint.add(is_named ? Remark::kMislabelled : Remark::kWarning, "config_mismatch", module,
                   fmt::format("{} has it quantized, but it has only a plain weight", config.file));
  }
}

}  // namespace

void check_configs(Checkpoint& checkpoint) {
  const std::vector<QuantConfig>& configs = checkpoint.config.quantization;
  const auto needs_config = [](const auto& entry) {
    const StoredLayer& layer = entry.second;
    // gpt-oss's own code reads its original files, and knows their format.
    const bool is_original = layer.row.convention == Convention::kGptOss && !layer.row.has_joined_names;
    return !layer.format->describes_itself && !is_original;
  };
  if (configs.empty() && std::ranges::any_of(checkpoint.layers, needs_config))
    checkpoint.add(Remark::kWarning, "no_config", checkpoint.folder,
                   "it has no quantization config, so loaders must be told the settings");
  for (const QuantConfig& config : configs) {
    if (!config.contradiction.empty())
      checkpoint.add(Remark::kMislabelled, "config_mismatch", config.file, config.contradiction);
    if (config.format != configs[0].format) {
      checkpoint.add(Remark::kMislabelled, "config_mismatch", config.file,
                     fmt::format("by this file the format is {}, and by {} it is {}", config.format->name,
                                 configs[0].file, configs[0].format->name));
    }
    if (config.schemes) {
      check_schemes(checkpoint, config.file, *config.schemes);
      continue;
    }
    if (config.format == &marlin_format() && config.fields.contains("is_marlin_format") &&
        !config.fields.contains("checkpoint_format"))
      checkpoint.add(Remark::kWarning, "old_spelling", config.file,
                     "it says Marlin only by is_marlin_format, and a loader that looks for checkpoint_format takes it "
                     "for plain GPTQ");
    for (const auto& [name, layer] : checkpoint.layers) {
      if (checkpoint.is_sound(layer)) check_layer_settings(checkpoint, config, layer);
    }
    check_plain_modules(checkpoint, config);
  }
}

}  // namespace quantcheck
