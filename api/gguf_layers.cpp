#include "api/gguf_layers.hpp"

#include <nlohmann/json.hpp>

#include "checkpoint/gguf/tensor_types.hpp"
#include "reference/formats/gguf/quantize.hpp"

namespace quantcheck::api {
namespace {

void require_options_fit(const gguf::BlockType& type, const nlohmann::ordered_json& given) {
  const nlohmann::ordered_json own{{"bits", type.bits}, {"group_size", type.group_size}, {"act_order", false}};
  for (const auto& option : given.items()) {
    if (option.key() == "layout" || option.value().is_null()) continue;
    require(own.contains(option.key()), "{} takes no {}", type.name, option.key());
    require(own.at(option.key()) == option.value(), "{} has {}={}, not {}", type.name, option.key(),
            own.at(option.key()).dump(), option.value().dump());
  }
}

}  // namespace

const gguf::BlockType* gguf_layout(std::string_view layout) {
  constexpr std::string_view kPrefix = "gguf_";
  if (layout == "mxfp4" || layout == "nvfp4") return nullptr;
  if (layout.starts_with(kPrefix)) layout.remove_prefix(kPrefix.size());
  const std::optional<gguf::TensorType> type = gguf::quantized_type_named(layout);
  if (!type) return nullptr;
  if (!type->is_decodable()) throw Unsupported(fmt::format("GGUF's type {} cannot be decoded or written", type->name));
  return type->blocks;
}

TensorMap quantize_gguf(const gguf::BlockType& type, const nlohmann::ordered_json& given, const Floats& weights) {
  require_options_fit(type, given);
  return {{"weight", gguf::quantize(type, weights.transpose())}};
}

TensorMap dequantize_gguf(const gguf::BlockType& type, const nlohmann::ordered_json& given, const TensorMap& layer) {
  require_options_fit(type, given);
  const Floats weights = gguf::dequantize(type, matrix_named(layer, "weight")).transpose();
  return {{"weight", as_f32(weights)}};
}

}  // namespace quantcheck::api
