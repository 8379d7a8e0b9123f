#include "transcode/repack_plan.hpp"

#include "checkpoint/module_names.hpp"
#include "reference/formats/gptq/layout.hpp"

namespace quantcheck {
namespace {

void require_known_reader(const RepackOptions& options) {
  const std::map<std::string, std::set<std::string>> readers{
      {"gptq", {"plain", "wrap", "carry"}}, {"exllama", {"plain", "wrap"}}, {"marlin", {"marlin", "gptq_marlin"}}};
  require(std::ranges::count(kRepackTargets, options.target) != 0, "there is no layout '{}' to repack to",
          options.target);
  require(options.reader.empty() ||
              (readers.contains(options.target) && readers.at(options.target).contains(options.reader)),
          "--to {} has no reader '{}'; gptq has plain, wrap and carry, exllama plain and wrap, and marlin gptq_marlin",
          options.target, options.reader);
}

StoredLayer in_target_layout(StoredLayer layer, const RepackOptions& options) {
  const std::string& target = options.target;
  require(target != "exllama" || (!layer.is(awq_gemv_format()) && !layer.is(awq_gemv_fast_format())),
          "it is in AWQ's GEMV layout, and exllama's kernels are fed only from GEMM; repack to awq first");
  require(layer.group_size != 0 && (layer.bits != 0 || target == "int8"),
          "its groups differ in width or size, which only EXL2 can express");
  // exllama loads GPTQ's checkpoints.
  layer.format = target == "exllama" ? &gptq_format() : &format_named(target);
  layer.has_g_idx = is_gptq(layer.format);
  layer.has_awq_names = false;
  layer.row = {};
  layer.reader =
      layer.is(gptq_format()) ? parse_zero_reader(options.reader.empty() ? "plain" : options.reader) : ZeroReader::kV2;
  if (layer.groups == 1) layer.act_order = false;
  if (layer.scale_type != DType::kBF16 || target == "exllama") layer.scale_type = DType::kF16;
  if (layer.is(compressed_tensors_format())) {
    require(layer.act_order != true, "it has activation order, which compressed-tensors and vLLM no longer load");
    require(layer.groups == 1 || layer.k % layer.group_size == 0,
            "compressed-tensors has no short last group, and {} does not divide K = {}", layer.group_size, layer.k);
    if (layer.groups == 1) layer.group_size = kNoGroups;
  }
  require(layer.has_g_idx || layer.act_order != true, "it has activation order, which the {} layout cannot express",
          target);
  if (layer.is(int8_format())) layer.bits = 8;
  if (layer.has_g_idx) gptq::require_width(layer.bits);
  // Of GPTQModel's readers, that for 3 bits wraps.
  if (!is_defined_at(layer.reader, layer.bits)) layer.reader = ZeroReader::kWrap;
  if (layer.is(awq_format())) {
    require(layer.bits == 4, "AWQ has 4 bits, not {}", layer.bits);
    require(layer.groups == 1 || layer.k % layer.group_size == 0,
            "AWQ has no short last group, and {} does not divide K = {}", layer.group_size, layer.k);
    if (layer.groups == 1 && layer.group_size != layer.k) layer.group_size = kNoGroups;
  }
  return layer;
}

void require_readable_by_target(const StoredLayer& layer, const RepackOptions& options) {
  std::string obstacle;
  if (options.target == "exllama") obstacle = exllama_obstacle(layer);
  if (options.target == "marlin")
    obstacle = options.reader == "gptq_marlin" ? gptq_marlin_obstacle(layer) : marlin_obstacle(layer);
  require(obstacle.empty(), "{}", obstacle);
}

// Of a module's weights and its bias: all that two must share to be merged.
std::string form_of(const Checkpoint& source, const std::string& module) {
  const std::string bias = child_of(module, "bias");
  const std::string weights = source.layers.contains(module) ? source.layers.at(module).describe()
                                                             : source.files.spec(child_of(module, "weight")).describe();
  return fmt::format(
      "{}, {}", weights,
      source.files.has(bias) ? "with a bias of " + source.files.spec(bias).describe() : "without a bias");
}

PlannedModule plan_module(const Checkpoint& source, const std::string& name, const std::vector<std::string>& sources,
                          const RepackOptions& options) {
  PlannedModule planned{name, sources};
  require(form_of(source, sources.front()) == form_of(source, sources.back()), "gate is {}, but up is {}",
          form_of(source, sources.front()), form_of(source, sources.back()));
  std::optional<StoredLayer> whole;
  if (source.layers.contains(sources[0])) whole = in_target_layout(source.layers.at(sources[0]), options);
  const Shape shape = whole ? Shape{whole->n, whole->k} : source.files.spec(child_of(sources[0], "weight")).shape;
  if (const std::string bias = child_of(sources[0], "bias"); source.files.has(bias))
    require(source.files.spec(bias).shape == Shape{shape[0]}, "its bias is {}, for {} columns",
            source.files.spec(bias).describe(), shape[0]);
  for (Index rank = 0; rank < options.ranks; ++rank)
    planned.windows.push_back(
        windows_of_rank(name, shape[1], shape[0] * std::ssize(sources), rank, options.ranks, source.config));
  if (!whole) return planned;
  whole->name = name;
  whole->symmetric =
      std::ranges::all_of(sources, [&](const std::string& part) { return source.layers.at(part).symmetric == true; });
  // vLLM fuses only layers of one scheme, so all have zero points if any needs them.
  const auto is_symmetric = [](const auto& entry) { return entry.second.symmetric == true; };
  if (whole->is(compressed_tensors_format()) && !std::ranges::all_of(source.layers, is_symmetric))
    whole->row.zero_type = DType::kI32;
  planned.layer = cut_layer(*whole, planned.windows[0]);
  require_readable_by_target(*planned.layer, options);
  return planned;
}

}  // namespace

RepackPlan plan_repack(const Checkpoint& source, const RepackOptions& options) {
  require_known_reader(options);
  require(source.config.quantization.empty() || source.config.quantization[0].ranks == 1 || options.ranks == 1,
          "{} is one rank's part already", source.folder.string());
  std::set<std::string> linear;
  for (const auto& [name, layer] : source.layers) linear.insert(name);
  std::ranges::copy(source.plain_linear_modules(), std::inserter(linear, linear.end()));
  std::map<std::string, std::vector<std::string>> outputs;
  for (const std::string& name : linear) {
    const bool merges = options.merge_gate_up && leaf_is(name, {"gate_proj", "up_proj"});
    outputs[merges ? child_of(parent_of(name), "gate_up_proj") : name].push_back(name);
  }
  require(!options.merge_gate_up || outputs.size() < linear.size(), "{} has no gate_proj and up_proj to merge",
          source.folder.string());

  RepackPlan plan;
  for (const auto& output : outputs) {
    plan.modules.push_back(reading(output.first, [&] {
      require(
          output.second == std::vector{output.first} || (output.second.size() == 2 && !linear.contains(output.first)),
          "merging needs just gate_proj and up_proj, and the folder has {}", output.second[0]);
      return plan_module(source, output.first, output.second, options);
    }));
  }
  // What a quantized layer does not use is left out: it could pass for a part of the new layout.
  for (const auto& [name, place] : source.files.tensors()) {
    const bool is_planned = source.layers.contains(parent_of(name)) ||
                            (linear.contains(parent_of(name)) && leaf_is(name, {"weight", "bias"}));
    if (!is_planned) plan.copied.push_back(name);
  }
  return plan;
}

}  // namespace quantcheck
