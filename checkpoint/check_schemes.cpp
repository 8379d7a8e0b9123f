// Where a config with schemes contradicts the tensors, and where vLLM would read it otherwise than its writer.
#include <fmt/ranges.h>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/module_names.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

class SchemeCheck {
 public:
  SchemeCheck(Checkpoint& checkpoint, const std::string& file, const Schemes& schemes)
      : checkpoint_(&checkpoint), file_(&file), schemes_(&schemes) {}

  void check_layer(const StoredLayer& layer) const {
    const ModuleScheme* scheme = schemes_->scheme_of(layer.name);
    if (scheme == nullptr) return contradict(layer, "leaves the layer unquantized");
    if (const std::string what = difference(*scheme, layer); !what.empty()) return contradict(layer, what);
    // Without these two, the weights are not known.
    if (!scheme->weights.is_symmetric && !layer.row.zero_type)
      report(Remark::kDamaged, "missing_tensor", child_of(layer.name, kZeroPointsName),
             "says symmetric = false, which needs it");
    if (scheme->has_act_order && !layer.has_g_idx && layer.groups > 1)
      report(Remark::kDamaged, "missing_tensor", child_of(layer.name, kGroupIndexName),
             "sets actorder, which needs it");
    check_calibration(*scheme, layer);
    check_vllm_match(*scheme, layer.name);
  }

  void check_plain_modules() const {
    // Its loaders quantize only experts, whatever it lists.
    if (schemes_->method == mxfp4_format().name) return;
    std::vector<std::string> modules = checkpoint_->plain_linear_modules();
    const bool is_head_plain = checkpoint_->files.has("lm_head.weight") && !checkpoint_->layers.contains("lm_head");
    if (is_head_plain && !checkpoint_->layers.empty() && !checkpoint_->damaged_modules.contains("lm_head"))
      modules.emplace_back("lm_head");
    // Loaders rename the modules of some other types before they match them.
    const ModelConfig& config = checkpoint_->config;
    const bool is_sure = config.has_known_type() || config.model_type().empty();
    for (const std::string& module : modules) {
      if (schemes_->scheme_of(module) != nullptr)
        report(is_sure ? Remark::kMislabelled : Remark::kWarning, "config_mismatch", module,
               "has it quantized, but it has only a plain weight");
    }
  }

  void check_fused_layers() const {
    std::set<std::string> seen;
    for (const auto& [name, layer] : checkpoint_->layers) {
      const FusedLayer fused = fused_layer_of(name);
      if (!seen.insert(fused.name).second) continue;
      std::set<std::string> kinds;
      std::vector<std::string> texts;
      for (const std::string& part : fused.parts) {
        if (!checkpoint_->layers.contains(part) && !checkpoint_->files.has(child_of(part, "weight"))) continue;
        const std::string kind = describe_scheme(schemes_->scheme_of(part));
        kinds.insert(kind);
        texts.push_back(fmt::format("{} {}", leaf_of(part), kind));
      }
      if (kinds.size() > 1)
        report(Remark::kWarning, kFusedSchemesDiffer, fused.name,
               fmt::format("has {}; vLLM runs them as one layer, with one scheme", fmt::join(texts, ", and ")));
    }
  }

  // Loaders keep these scales in the model's type.
  void check_scale_type() const {
    const nlohmann::ordered_json& model = checkpoint_->config.document;
    const bool is_bfloat = model.value("dtype", model.value("torch_dtype", nlohmann::ordered_json())) == "bfloat16";
    const auto has_half_scales = [](const auto& entry) {
      return entry.second.is(compressed_tensors_format()) && entry.second.scale_type == DType::kF16;
    };
    if (is_bfloat && std::ranges::any_of(checkpoint_->layers, has_half_scales))
      checkpoint_->add(Remark::kWarning, "config_default", "config.json",
                       "its dtype is bfloat16, to which loaders round the fp16 scales unless they are told float16");
  }

 private:
  static std::string describe_scheme(const ModuleScheme* scheme) {
    return scheme == nullptr ? "unquantized" : "in " + scheme->describe();
  }

  void report(Remark::Severity severity, const char* kind, const std::string& subject, const std::string& what) const {
    checkpoint_->add(severity, kind, subject, fmt::format("{} {}", *file_, what));
  }

  void contradict(const StoredLayer& layer, const std::string& what) const {
    report(Remark::kMislabelled, "config_mismatch", layer.name,
           fmt::format("{}; the tensors are {}", what, layer.describe()));
  }

  [[nodiscard]] std::string difference(const ModuleScheme& scheme, const StoredLayer& layer) const {
    if (!layer.is(*scheme.format)) return fmt::format("says that the format is {}", scheme.format->name);
    // Without blocks, writers of FP8 differ in the scales' name, and some have one for each channel.
    const bool is_loose = schemes_->method == fp8_format().name && scheme.weights.blocks == kPerTensor;
    if (layer.row.convention != scheme.convention && !is_loose) {
      const RowNames names = scheme.format->as_row_format()->names(scheme.convention);
      return fmt::format("calls for the names {} and {}", names.codes,
                         names.global_scale == nullptr ? names.scales : names.global_scale);
    }
    // Narrower integers may each have a byte.
    if (layer.format->has_integer_codes && scheme.weights.bits != layer.bits)
      return fmt::format("says num_bits = {}", scheme.weights.bits);
    const ScaleBlocks found{layer.row.block_outputs, layer.group_size};
    if (found.shape_for(layer.n, layer.k) != scheme.weights.blocks.shape_for(layer.n, layer.k) &&
        !(is_loose && found == kPerRow))
      return "says " + scheme.weights.blocks.describe();
    if (scheme.weights.is_symmetric && layer.symmetric == false) return "says symmetric = true";
    if (!scheme.has_act_order && layer.act_order == true) return "sets no actorder, and weight_g_idx is not in order";
    return {};
  }

  void check_calibration(const ModuleScheme& scheme, const StoredLayer& layer) const {
    if (!scheme.is_calibrated || !scheme.activations) return;
    const TensorSpecs& stored = layer.row.single_values;
    const bool has_divisor = layer.is(nvfp4_format()) && layer.row.convention == Convention::kCompressedTensors;
    std::vector<const char*> wanted;
    if (!stored.contains("activation_scale")) wanted.push_back(has_divisor ? "input_global_scale" : "input_scale");
    if (!scheme.activations->is_symmetric) wanted.push_back(kInputZeroPointName);
    for (const char* leaf : wanted) {
      if (!stored.contains(leaf))
        report(Remark::kMislabelled, "missing_tensor", child_of(layer.name, leaf),
               "has calibrated activations, which need it");
    }
  }

  void check_vllm_match(const ModuleScheme& scheme, const std::string& module) const {
    if (schemes_->format != &compressed_tensors_format()) return;
    const SchemeGroup* group = schemes_->group_in_vllm(module);
    if (group != nullptr && group->scheme == scheme) return;
    report(
        Remark::kWarning, "rule_order", module,
        fmt::format("gives it the group '{}', but vLLM takes targets in their order and by fused layers, and finds {}",
                    schemes_->group_of(module)->name, group == nullptr ? "none" : "'" + group->name + "'"));
  }

  Checkpoint* checkpoint_;
  const std::string* file_;
  const Schemes* schemes_;
};

}  // namespace

void check_schemes(Checkpoint& checkpoint, const std::string& file, const Schemes& schemes) {
  const SchemeCheck check(checkpoint, file, schemes);
  for (const auto& [name, layer] : checkpoint.layers) {
    if (checkpoint.is_sound(layer)) check.check_layer(layer);
  }
  check.check_plain_modules();
  check.check_fused_layers();
  check.check_scale_type();
}

}  // namespace quantcheck
