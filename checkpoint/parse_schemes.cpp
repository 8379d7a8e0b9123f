// Reads the configs of compressed-tensors, FP8, ModelOpt and gpt-oss.
#include <fmt/ranges.h>

#include <cstdio>

#include "checkpoint/config_fields.hpp"
#include "checkpoint/schemes.hpp"
#include "io/files.hpp"
#include "reference/formats/operand.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

constexpr const char* kKvCache = "the KV cache";

[[noreturn]] void refuse_value(std::string_view field, std::string_view value) {
  throw Unsupported(fmt::format("its {} is '{}', which cannot be read", field, value));
}

bool has_content(const ordered_json& fields, const char* key) {
  return fields.contains(key) && !fields.at(key).empty();
}

// [rows, columns], or "128x128".
std::optional<ScaleBlocks> blocks_field(const ordered_json& fields, const char* key) {
  if (!has_content(fields, key)) return std::nullopt;
  const ordered_json& value = fields.at(key);
  std::array<int, 2> sides{};
  if (value.is_string()) {
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): six digits cannot overflow.
    if (std::sscanf(lower_case(value).c_str(), "%6d x%6d", sides.data(), &sides[1]) != 2) sides = {};
  } else if (value.is_array() && value.size() == 2 && std::ranges::all_of(value, is_whole_number)) {
    sides = value;
  }
  require(sides[0] > 0 && sides[1] > 0, "the field '{}' must be two positive numbers, not {:.60}", key, value.dump());
  return ScaleBlocks{sides[0], sides[1]};
}

// --- compressed-tensors

ScaleBlocks parse_strategy(const ordered_json& fields) {
  const std::optional<Index> size = whole_field(fields, {"group_size"});
  std::string strategy = word_field(fields, {"strategy"});
  if (strategy.empty() && size) strategy = size == kNoGroups ? "channel" : "group";
  if (strategy.empty() || strategy == "tensor") return kPerTensor;
  if (strategy == "channel" || strategy == "token") return kPerRow;
  if (strategy == "block") {
    const std::optional<ScaleBlocks> blocks = blocks_field(fields, "block_structure");
    if (!blocks) reject("the strategy 'block' needs the field 'block_structure'");
    return *blocks;
  }
  if (strategy != "group" && strategy != "tensor_group") refuse_value("strategy", strategy);
  require(size > 0, "the strategy '{}' needs a positive 'group_size'", strategy);
  return {1, size.value_or(0)};
}

CodeScheme parse_arguments(const ordered_json& fields) {
  const Index bits = whole_field(fields, {"num_bits"}).value_or(kByteBits);
  const std::string type = word_field(fields, {"type"});
  require(bits > 0, "the field 'num_bits' must be positive");
  CodeScheme scheme{.bits = static_cast<int>(bits),
                    .blocks = parse_strategy(fields),
                    .is_symmetric = flag_field(fields, "symmetric").value_or(true)};
  if ((type.empty() || type == "int") && bits <= kByteBits) return scheme;
  if (type == "float" && bits == kByteBits) {
    scheme.element = Element::Kind::kE4M3;
    if (word_field(fields, {"scale_dtype"}).ends_with("uint8")) scheme.narrow_scales = DType::kF8E8M0;
    return scheme;
  }
  // Four-bit floats come in two kinds, which their groups tell apart.
  for (const WeightFormat* format : {&nvfp4_format(), &mxfp4_format()}) {
    const CodeScheme& usual = format->as_row_format()->usual;
    if (type == "float" && bits == usual.bits && scheme.blocks == usual.blocks) return usual;
  }
  refuse_value("type", fmt::format("{} of {} bits, {}", type.empty() ? "int" : type, bits, scheme.blocks.describe()));
}

// Null for those that leave it to the weights' type.
const WeightFormat* parse_compression_format(const std::string& name) {
  const std::map<std::string, const WeightFormat*> known{{"pack-quantized", &compressed_tensors_format()},
                                                         {"int-quantized", &w8a8_format()},
                                                         {"float-quantized", &fp8_format()},
                                                         {"nvfp4-pack-quantized", &nvfp4_format()},
                                                         {"mxfp4-pack-quantized", &mxfp4_format()},
                                                         {"naive-quantized", nullptr},
                                                         {"mixed-precision", nullptr},
                                                         {"", nullptr}};
  if (!known.contains(name)) refuse_value("format", name);
  return known.at(name);
}

const WeightFormat* format_for_weights(const CodeScheme& weights, bool is_packed) {
  if (weights.element == Element::Kind::kE4M3) return &fp8_format();
  if (weights.element == Element::Kind::kInteger) return is_packed ? &compressed_tensors_format() : &w8a8_format();
  return weights.narrow_scales == DType::kF8E4M3 ? &nvfp4_format() : &mxfp4_format();
}

void parse_input_activations(const ordered_json& fields, ModuleScheme& scheme) {
  const CodeScheme activations = parse_arguments(fields);
  const bool is_local =
      fields.value("dynamic", ordered_json()).is_string() && word_field(fields, {"dynamic"}) == "local";
  const bool is_dynamic = is_local || flag_field(fields, "dynamic").value_or(false);
  if (!is_dynamic && activations.blocks != kPerTensor)
    throw Unsupported(fmt::format("static activations with {} cannot be read", activations.blocks.describe()));
  scheme.activations = activations;
  scheme.is_calibrated = is_local || !is_dynamic;
}

std::optional<ModuleScheme> parse_group(const ordered_json& fields, const std::string& common_format) {
  const std::string own_format = word_field(fields, {"format"});
  const std::string format = own_format.empty() ? common_format : own_format;
  if (fields.value("weights", ordered_json()).is_null()) return std::nullopt;
  const WeightFormat* stated = parse_compression_format(format);
  const ordered_json& weights = object_field(fields, "weights");
  ModuleScheme scheme{.weights = parse_arguments(weights)};

  const ordered_json order = weights.value("actorder", ordered_json());
  const std::string order_word = order.is_boolean() ? "" : word_field(weights, {"actorder"});
  scheme.has_act_order = order == true || order_word == "group" || order_word == "dynamic";
  if (!fields.value("input_activations", ordered_json()).is_null())
    parse_input_activations(object_field(fields, "input_activations"), scheme);

  const bool is_packed =
      stated == nullptr ? format != "naive-quantized" && !scheme.activations : stated == &compressed_tensors_format();
  scheme.format = format_for_weights(scheme.weights, is_packed);
  require(stated == nullptr || stated == scheme.format, "the format '{}' cannot hold weights of {}", format,
          scheme.weights.describe());
  return scheme;
}

// Weights that are sparse, but stored whole, mean what they say.
void refuse_other_meanings(const ordered_json& fields) {
  for (const char* key : {"sparsity_config", "moe_sparsity_config"}) {
    if (!has_content(fields, key)) continue;
    const std::string format = word_field(object_field(fields, key), {"format"});
    if (format != "dense") throw Unsupported(fmt::format("its {} (format '{}') cannot be read", key, format));
  }
  if (has_content(fields, "transform_config"))
    throw Unsupported("it has a transform_config, which changes what the weights mean and cannot be read");
}

Schemes parse_compressed_tensors(const ordered_json& fields) {
  refuse_other_meanings(fields);
  Schemes schemes{.method = compressed_tensors_format().name, .format = &compressed_tensors_format()};
  const std::string format = word_field(fields, {"format"});
  // Where only the KV cache is quantized, the format is "dense".
  if (format != "dense") parse_compression_format(format);
  for (const auto& group : object_field(fields, "config_groups").items()) {
    reading(fmt::format("the group '{}'", group.key()), [&] {
      if (group.value().is_array()) throw Unsupported("it names a preset scheme, and only schemes in full can be read");
      require(group.value().is_object(), "it must be an object");
      schemes.add_group({group.key(), parse_group(group.value(), format)}, names_field(group.value(), "targets"));
    });
    if (has_content(group.value(), "output_activations")) schemes.others_quantized.insert("the outputs of layers");
    if (!schemes.groups.back().scheme && has_content(group.value(), "input_activations"))
      schemes.others_quantized.insert("the inputs of unquantized modules");
  }
  for (const std::string& entry : names_field(fields, "ignore")) schemes.ignored.emplace_back(entry);
  if (has_content(fields, "kv_cache_scheme")) schemes.others_quantized.insert(kKvCache);
  const std::vector<int> version = parse_version(word_field(fields, {"version"}));
  schemes.has_padded_words = !version.empty() && version <= std::vector{0, 17, 1};
  return schemes;
}

// --- The others have one scheme for all linear layers but those that they list.

Schemes one_scheme_but_for(const ordered_json& fields, std::string method, const ModuleScheme& scheme) {
  Schemes schemes{.method = std::move(method), .format = scheme.format};
  schemes.add_group({"all", scheme}, {"Linear"});
  for (const char* key : {"ignored_layers", "modules_to_not_convert", "exclude_modules", "ignore"}) {
    for (const std::string& entry : names_field(fields, key))
      schemes.ignored.push_back(ModuleTarget::part_of_name(entry));
  }
  return schemes;
}

ModuleScheme fp8_scheme(const ScaleBlocks& weights, const ScaleBlocks& activations) {
  return {.format = &fp8_format(),
          .weights = {.element = Element::Kind::kE4M3, .blocks = weights},
          .activations = CodeScheme{.element = Element::Kind::kE4M3, .blocks = activations},
          .is_calibrated = activations == kPerTensor};
}

Schemes parse_fp8(const ordered_json& fields) {
  const std::string timing = word_field(fields, {"activation_scheme"});
  if (!timing.empty() && timing != "dynamic" && timing != "static") refuse_value("activation_scheme", timing);
  const std::string element = word_field(fields, {"fmt"});
  if (!element.empty() && element != "e4m3" && element != "e5m2") refuse_value("fmt", element);
  const std::string scale_format = word_field(fields, {"scale_fmt"});
  if (!scale_format.empty() && scale_format != "ue8m0" && scale_format != "float")
    refuse_value("scale_fmt", scale_format);

  const std::optional<ScaleBlocks> blocks = blocks_field(fields, "weight_block_size");
  const ScaleBlocks dynamic = blocks ? ScaleBlocks{1, blocks->channels} : kPerRow;
  ModuleScheme scheme = fp8_scheme(blocks.value_or(kPerTensor), timing == "static" ? kPerTensor : dynamic);
  if (blocks) scheme.convention = Convention::kDeepSeek;
  if (scheme.activations && scale_format == "ue8m0") scheme.activations->narrow_scales = DType::kF8E8M0;
  Schemes schemes = one_scheme_but_for(fields, "fp8", scheme);
  // Its loaders never quantize the head, so configs do not list it.
  schemes.ignored.emplace_back("lm_head");
  return schemes;
}

Schemes parse_modelopt(const ordered_json& fields) {
  const std::string algorithm = word_field(fields, {"quant_algo"});
  const CodeScheme& nvfp4 = nvfp4_format().as_row_format()->usual;
  const std::map<std::string, ModuleScheme> known{
      {"fp8", fp8_scheme(kPerTensor, kPerTensor)},
      {"fp8_per_channel_per_token", fp8_scheme(kPerRow, kPerRow)},
      {"nvfp4", {&nvfp4_format(), Convention::kModelOpt, nvfp4, false, nvfp4, true}},
      {"w4a16_nvfp4", {&nvfp4_format(), Convention::kModelOpt, nvfp4}}};
  if (!known.contains(algorithm))
    refuse_value("quant_algo", algorithm.empty() ? "null" : json_text(fields, "quant_algo"));
  const Index group_size = whole_field(fields, {"group_size"}).value_or(kNvfp4Block);
  if (algorithm.ends_with("nvfp4") && group_size != kNvfp4Block) refuse_value("group_size", std::to_string(group_size));
  Schemes schemes = one_scheme_but_for(fields, "modelopt", known.at(algorithm));
  if (has_content(fields, "kv_cache_quant_algo") || has_content(fields, "kv_cache_scheme"))
    schemes.others_quantized.insert(kKvCache);
  return schemes;
}

}  // namespace

std::optional<Schemes> parse_schemes(const ordered_json& fields) {
  const std::string method = word_field(fields, {"quant_method"});
  if (method == "compressed-tensors" || method == "compressed_tensors") return parse_compressed_tensors(fields);
  if (method == "fp8") return parse_fp8(fields);
  if (method == "mxfp4")
    return one_scheme_but_for(fields, method,
                              {&mxfp4_format(), Convention::kGptOss, mxfp4_format().as_row_format()->usual});
  if (!method.empty() && !method.starts_with("modelopt")) return std::nullopt;
  // hf_quant_config.json nests what config.json has at the top.
  const ordered_json& own = fields.contains("quantization") ? fields.at("quantization") : fields;
  if (!method.empty() || own.contains("quant_algo")) return parse_modelopt(own);
  return fields.contains("config_groups") ? std::optional(parse_compressed_tensors(fields)) : std::nullopt;
}

}  // namespace quantcheck
