// The configs of a repacked model.
// They are made from the tensors; the source's lists of modules stay where they are true.
#include "checkpoint/module_names.hpp"
#include "checkpoint/rope_config.hpp"
#include "transcode/repack_plan.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

ordered_json settings_json(const StoredLayer& layer) {
  return {{"bits", layer.bits}, {"group_size", layer.group_size}};
}

const StoredLayer& most_common(const std::vector<const StoredLayer*>& layers) {
  std::map<std::pair<int, Index>, int> counts;
  for (const StoredLayer* layer : layers) ++counts[{layer->bits, layer->group_size}];
  return **std::ranges::max_element(layers, {},
                                    [&](const StoredLayer* layer) { return counts[{layer->bits, layer->group_size}]; });
}

// The source's ways to leave modules out also cover those that are not linear layers of the blocks, such as a vision
// tower.
void carry_over_exclusions(const QuantConfig& old, const std::vector<const StoredLayer*>& layers, bool to_awq,
                           ordered_json& fields) {
  for (const std::string& part : old.other_modules) {
    if (std::ranges::any_of(layers, [&](const StoredLayer* layer) { return has_any(layer->name, {part}); })) continue;
    if (to_awq) fields["modules_to_not_convert"].push_back(part);
    if (!to_awq) fields["dynamic"]["-:.*" + NamePattern::escaped(part)] = ordered_json::object();
  }
  if (old.by_autoround) fields["autoround_version"] = old.fields.at("autoround_version");
  if (!to_awq && !old.fields.value("dynamic", ordered_json()).is_null())
    fields["dynamic"].update(old.fields.at("dynamic"));
}

// Puts a rule before all others for each module that the fields would get wrong.
void add_exceptions(const RepackPlan& plan, bool to_awq, ordered_json& fields) {
  const QuantConfig config = parse_quant_config(fields);
  ordered_json rules = ordered_json::object();
  for (const PlannedModule& module : plan.modules) {
    const std::optional<Settings> found = config.settings_of(module.name);
    const std::string pattern = NamePattern::escaped(module.name) + "$";
    if (!module.layer) {
      if (found && to_awq) fields["modules_to_not_convert"].push_back(module.name);
      if (found && !to_awq) rules["-:" + pattern] = ordered_json::object();
      continue;
    }
    const StoredLayer& layer = *module.layer;
    const bool has_size = found && found->group_size && layer.has_group_size(*found->group_size);
    if (has_size && found->bits == layer.bits && !(found->symmetric == true && layer.symmetric != true) &&
        !(found->act_order == false && layer.act_order == true))
      continue;
    require(!to_awq, "{}: its group size is {}, and AWQ's config has only one for all layers, {}", layer.name,
            layer.group_size, fields.at("group_size").dump());
    rules["+:" + pattern] = settings_json(layer);
  }
  if (fields.contains("dynamic")) {
    for (const auto& rule : fields.at("dynamic").items()) {
      if (!rules.contains(rule.key())) rules[rule.key()] = rule.value();
    }
  }
  if (!rules.empty()) fields["dynamic"] = rules;
}

ordered_json group_json(const StoredLayer& layer) {
  const bool has_groups = layer.group_size != kNoGroups;
  const ordered_json weights{{"num_bits", layer.bits},
                             {"type", "int"},
                             {"symmetric", !layer.row.zero_type},
                             {"strategy", has_groups ? "group" : "channel"},
                             {"group_size", has_groups ? ordered_json(layer.group_size) : ordered_json()},
                             {"dynamic", false}};
  return {{"targets", ordered_json::array()},
          {"weights", weights},
          {"input_activations", nullptr},
          {"format", "pack-quantized"}};
}

// The commonest scheme goes by class, and the others by name, which both compressed-tensors and vLLM put first.
ordered_json compressed_tensors_fields(const Checkpoint& source, const RepackPlan& plan,
                                       const std::vector<const StoredLayer*>& layers) {
  std::vector<ordered_json> groups{group_json(most_common(layers))};
  groups[0]["targets"].push_back("Linear");
  for (const StoredLayer* layer : layers) {
    const ordered_json own = group_json(*layer);
    auto group = std::ranges::find(groups, own["weights"], [](const ordered_json& other) { return other["weights"]; });
    if (group == groups.end()) group = groups.insert(group, own);
    const bool is_linear = !is_lm_head(layer->name) && !is_embedding(layer->name);
    if (group != groups.begin() || !is_linear) (*group)["targets"].push_back(layer->name);
  }

  // A tied head has no tensor, and is a linear module all the same.
  std::set<std::string> ignored;
  if (!source.layers.contains("lm_head")) ignored.insert("lm_head");
  for (const PlannedModule& module : plan.modules) {
    if (!module.layer) ignored.insert(module.name);
  }
  for (const std::string& name : plan.copied) {
    const bool is_matrix = leaf_of(name) == "weight" && source.files.spec(name).shape.size() == 2;
    if (is_matrix && !is_embedding(parent_of(name))) ignored.insert(parent_of(name));
  }
  ordered_json fields{{"quant_method", compressed_tensors_format().name},
                      {"format", "pack-quantized"},
                      {"quantization_status", "compressed"},
                      {"ignore", ignored}};
  for (std::size_t i = 0; i < groups.size(); ++i) fields["config_groups"][fmt::format("group_{}", i)] = groups[i];
  return fields;
}

ordered_json gptq_or_awq_fields(const Checkpoint& source, const RepackPlan& plan,
                                const std::vector<const StoredLayer*>& layers, const RepackOptions& options) {
  const auto any = [&](const auto& holds) { return std::ranges::any_of(layers, holds); };
  const StoredLayer& usual = most_common(layers);
  const bool to_awq = usual.is(awq_format());
  ordered_json fields{{"quant_method", to_awq ? "awq" : "gptq"}};
  fields.update(settings_json(usual));
  if (to_awq) {
    fields.update({{"zero_point", true}, {"version", "gemm"}});
  } else if (usual.is(int8_format())) {
    fields["quant_method"] = int8_format().method;
  } else {
    fields["checkpoint_format"] = usual.format->name;
    fields["desc_act"] = any([](const StoredLayer* layer) { return layer->act_order == true; });
    fields["sym"] = !any([](const StoredLayer* layer) { return layer->symmetric != true; });
  }
  // vLLM no longer reads the other two keys, and would take `gptq` for plain GPTQ.
  if (usual.is(marlin_format())) fields.update({{"quant_method", "marlin"}, {"is_marlin_format", true}});
  // GPTQModel refuses asymmetric v1 unless it is told that the zero points are stored as it stores them.
  if (usual.is(gptq_format()) && fields.at("sym") == false && options.reader != "wrap")
    fields["meta"] = {{"quantizer", {"quantcheck:" QUANTCHECK_VERSION, "gptqmodel:7.7.0+compatible"}}};
  if (any([](const StoredLayer* layer) { return is_lm_head(layer->name); })) fields["lm_head"] = true;
  if (!source.config.quantization.empty()) carry_over_exclusions(source.config.quantization[0], layers, to_awq, fields);
  add_exceptions(plan, to_awq, fields);
  return fields;
}

ordered_json quantization_fields(const Checkpoint& source, const RepackPlan& plan, const RepackOptions& options,
                                 Index rank) {
  std::vector<const StoredLayer*> layers;
  for (const PlannedModule& module : plan.modules) {
    if (module.layer) layers.push_back(&*module.layer);
  }
  const StoredLayer& usual = *layers.front();
  ordered_json fields = usual.is(compressed_tensors_format()) ? compressed_tensors_fields(source, plan, layers)
                                                              : gptq_or_awq_fields(source, plan, layers, options);
  const QuantConfig* old = source.config.quantization.empty() ? nullptr : source.config.quantization.data();
  ordered_json& own = fields[kOwnField] = {{"version", kOwnFieldVersion}};
  if (usual.is(gptq_format())) own["zero_reader"] = options.reader.empty() ? "plain" : options.reader;
  if (options.ranks > 1) own.update({{"rank", rank}, {"ranks", options.ranks}});
  if (old != nullptr && old->ranks > 1)
    own.update({{"rank", old->fields.at(kOwnField).value("rank", 0)}, {"ranks", old->ranks}});
  return fields;
}

bool transformers_would_misread(const Checkpoint& source, const RepackPlan& plan, const RepackOptions& options) {
  const auto is_misnamed = [](const PlannedModule& module) {
    return module.layer && (module.sources.size() > 1 || has_any(module.name, {"block_sparse_moe.experts."}));
  };
  const bool has_zero_of_0 = std::ranges::any_of(
      source.layers, [](const auto& entry) { return entry.second.has_zero_point_of_0 && entry.second.bits != 3; });
  // Some other types have gate_up_proj of their own.
  const bool was_merged = source.config.has_known_type() && std::ranges::any_of(source.layers, [](const auto& entry) {
                            return leaf_is(entry.first, {"gate_up_proj"});
                          });
  // compressed-tensors passes over GPT-2's layers, which are of another class than Linear.
  const bool has_other_class =
      options.target == compressed_tensors_format().name && source.config.model_type() == "gpt2";
  return options.target == "marlin" || options.target == "int8" || has_other_class ||
         (options.reader == "wrap" && has_zero_of_0) ||
         (options.target != "awq" && !source.activation_scales.empty()) || was_merged ||
         std::ranges::any_of(plan.modules, is_misnamed);
}

}  // namespace

void write_repacked_configs(const Checkpoint& source, const RepackPlan& plan, const RepackOptions& options, Index rank,
                            const std::filesystem::path& folder) {
  const ordered_json fields = quantization_fields(source, plan, options, rank);
  ordered_json model = source.config.document;
  if (model.contains("text_config") && model["text_config"].contains("quantization_config"))
    model["text_config"]["quantization_config"] = fields;
  model["quantization_config"] = fields;
  model.erase("compression_config");
  spell_out_rope(model);
  set_stop_for_transformers(model, transformers_would_misread(source, plan, options));
  write_json(folder / "config.json", model);
  if (fields.contains("checkpoint_format")) write_json(folder / kQuantConfigFiles[0], fields);

  if (!source.owns_folder) return;
  for (const std::filesystem::path& file : companion_files(source.folder))
    std::filesystem::copy_file(file, folder / file.filename());
}

}  // namespace quantcheck
