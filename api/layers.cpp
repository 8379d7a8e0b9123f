// qc_quantize, qc_pack, qc_unpack and qc_dequantize, for every format in the registry.
#include "api/exchange.hpp"
#include "api/gguf_layers.hpp"
#include "checkpoint/stored_layer.hpp"
#include "io/scalars_json.hpp"

namespace quantcheck::api {
namespace {

using nlohmann::ordered_json;

const WeightFormat& format_called(const std::string& name) {
  require(gguf_layout(name) == nullptr, "{} is a type of GGUF's, which only quantize and dequantize take", name);
  try {
    return format_named(name);
  } catch (const InputError& error) {
    reject("{}; and GGUF's types, such as q4_k and gguf_mxfp4", error.what());
  }
}

const WeightFormat& format_option(const ordered_json& given) { return format_called(json_text(given, "layout")); }

// A number, or a list of them.
std::vector<Index> sizes_option(const ordered_json& given, const char* name) {
  if (!given.contains(name)) return {};
  if (!given.at(name).is_array()) return {json_integer(given, name)};
  require(!given.at(name).empty(), "{} is an empty list", name);
  return json_integers(given, name);
}

LayerOptions layer_options(const ordered_json& given) {
  LayerOptions options{.bits = sizes_option(given, "bits"),
                       .group_sizes = sizes_option(given, "group_size"),
                       .act_order = option_or(given, "act_order", false),
                       .seed = seed_option(given)};
  options.proportions = option_or(given, "proportions", options.proportions);
  if (given.contains("symmetric")) options.symmetric = option_or(given, "symmetric", false);
  if (given.contains("zero_reader")) options.zero_reader = parse_zero_reader(json_text(given, "zero_reader"));
  if (given.contains("codebook")) options.codebook = exl3::parse_codebook(json_text(given, "codebook"));
  options.strategy = option_or(given, "strategy", options.strategy);
  options.element = option_or(given, "element", options.element);
  if (given.contains("convention")) options.convention = parse_convention(json_text(given, "convention"));
  if (given.contains("experts")) options.experts = json_integer(given, "experts");
  return options;
}

StoredLayer recognise(const ordered_json& given, const TensorMap& tensors) {
  Settings settings;
  if (given.contains("bits")) settings.bits = json_integer(given, "bits");
  if (given.contains("group_size")) settings.group_size = json_integer(given, "group_size");
  require(settings.group_size.value_or(1) > 0 || settings.group_size == kNoGroups,
          "group_size must be positive, or -1");
  StoredLayer layer = recognise_layer(format_option(given), settings, tensors);
  layer.reader = layer.format->zero_reader(layer_options(given).zero_reader, layer.bits);
  return layer;
}

// The option `target` names the format in which the fields are to be packed again.
void require_fields_suit_target(const ordered_json& given) {
  if (!given.contains("target")) return;
  const WeightFormat& source = format_option(given);
  const WeightFormat& target = format_called(json_text(given, "target"));
  if (&source == &target) return;
  for (const WeightFormat* format : {&source, &target}) {
    require(format->has_common_fields,
            "{} cannot be repacked as {}: {} shares its codes and scales with no other layout", source.name,
            target.name, format->name);
  }
}

TensorMap quantize_layer(const ordered_json& given, const TensorMap& tensors) {
  const Floats weights = to_matrix<float>(matrix_named(tensors, "weight"));
  require_finite(weights, "weight");
  if (const gguf::BlockType* type = gguf_layout(json_text(given, "layout"))) {
    require(!tensors.contains("hessian"), "{} takes no hessian", type->name);
    return quantize_gguf(*type, given, weights);
  }
  const Floats hessian = tensors.contains("hessian") ? to_matrix<float>(matrix_named(tensors, "hessian")) : Floats();
  if (hessian.size() != 0) require_shape(hessian, weights.rows(), weights.rows(), "the hessian of a [k, n] weight");
  const WeightFormat& format = format_option(given);
  LayerOptions options = layer_options(given);
  require(format.as_row_format() != nullptr || (options.strategy.empty() && options.element.empty()),
          "{} takes no strategy or element", format.name);
  if (const DType type = tensors.at("weight").dtype(); type == DType::kF16 || type == DType::kBF16)
    options.weight_type = type;
  return format.quantize(weights, hessian, options);
}

}  // namespace

extern "C" const qc_answer* qc_quantize(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) {
    return Reply{.tensors = quantize_layer(given, copy_tensors(tensors, count))};
  });
}

extern "C" const qc_answer* qc_pack(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) {
    return Reply{.tensors = format_option(given).pack(copy_tensors(tensors, count), layer_options(given))};
  });
}

extern "C" const qc_answer* qc_unpack(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) {
    require_fields_suit_target(given);
    const TensorMap stored = copy_tensors(tensors, count);
    const StoredLayer layer = recognise(given, stored);
    NamedValues fields = layer.format->unpack(layer, stored);
    if (given.contains("target") && layer.is(compressed_tensors_format()) && layer.scale_type == DType::kF32) {
      const Floats scales = floats_in(fields.tensors, "scales");
      require(json_text(given, "target") == layer.format->name || scales == scales.unaryExpr(&round_to_half),
              "its scales are fp32, and the target would round them");
    }
    return Reply{scalars_to_json(fields.scalars), std::move(fields.tensors)};
  });
}

extern "C" const qc_answer* qc_dequantize(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) {
    const TensorMap stored = copy_tensors(tensors, count);
    if (const gguf::BlockType* type = gguf_layout(json_text(given, "layout")))
      return Reply{.tensors = dequantize_gguf(*type, given, stored)};
    const StoredLayer layer = recognise(given, stored);
    return Reply{.tensors = {{"weight", to_tensor(layer.format->dequantized_type(layer), dequantize(layer, stored))}}};
  });
}

}  // namespace quantcheck::api
