#include "checkpoint/stored_layer.hpp"

#include "checkpoint/module_names.hpp"
#include "reference/layout/awq_layout.hpp"
#include "reference/layout/bit_stream.hpp"
#include "reference/layout/gptq_layout.hpp"
#include "reference/layout/int8_layout.hpp"
#include "reference/layout/marlin_layout.hpp"

namespace quantcheck {
namespace {

Words words_in(const TensorMap& tensors, std::string_view name) {
  return to_matrix<std::uint32_t>(tensor_named(tensors, name));
}
Floats floats_in(const TensorMap& tensors, std::string_view name) {
  return to_matrix<float>(tensor_named(tensors, name));
}

awq::GemvFast gemv_fast_in(const TensorMap& tensors) {
  return {words_in(tensors, "qweight"), floats_in(tensors, "qzeros"), floats_in(tensors, "scales")};
}

}  // namespace

// A plain reader's zero point of 2^bits has the same field as a zero point of 0.
Words encode_zeros(const StoredLayer& layer, const Codes& zeros, Index first_column) {
  const Codes wrapped = zeros.unaryExpr([&](int zero) { return zero & top_code(layer.bits); });
  Words words = write_zero_points(wrapped, layer.bits, writer_for(layer.reader));
  const Codes read_back = read_zero_points(words, layer.bits, layer.reader);
  for (Index i = 0; i < zeros.size(); ++i) {
    if (read_back.data()[i] == zeros.data()[i]) continue;
    reject(
        "its zero point [{}, {}] is {}, which the {} reader takes for {}{}", i / zeros.cols(),
        first_column + i % zeros.cols(), zeros.data()[i], name_of(layer.reader), read_back.data()[i],
        layer.reader == ZeroReader::kPlain ? "; --reader wrap or carry writes it for the readers that can get 0" : "");
  }
  return words;
}

std::pair<const char*, const char*> StoredLayer::marlin_names() const {
  return has_awq_names ? std::pair("qweight", "scales") : std::pair("B", "s");
}

TensorSpecs StoredLayer::tensors() const {
  using enum DType;
  const TensorSpec scales{scale_type, {groups, n}};
  const auto padded = [&] { return awq::padded_groups(k, k / groups); };
  switch (layout) {
    case Layout::kAwqGemm:
      return {{"qweight", {kI32, {k, n / kNibblesPerWord}}},
              {"qzeros", {kI32, {groups, n / kNibblesPerWord}}},
              {"scales", scales}};
    case Layout::kAwqGemv:
      return {{"qweight", {kI32, {n, k / kNibblesPerWord}}},
              {"qzeros", {kI32, {n, padded() / kNibblesPerWord}}},
              {"scales", {scale_type, {n, padded()}}}};
    case Layout::kAwqGemvFast:
      return {{"qweight", {kI16, {n / awq::kFastTileColumns, k}}},
              {"qzeros", {scale_type, {padded(), n}}},
              {"scales", {scale_type, {padded(), n}}}};
    case Layout::kMarlin:
      return {{marlin_names().first, {kI32, {k / marlin::kTileRows, n * marlin::kTileRows * bits / kWordBits}}},
              {marlin_names().second, scales}};
    case Layout::kExl2:
      return {{"q_weight", {kI32, {word_rows, n}}},
              {"q_scale", {kI32, {groups, n / kNibblesPerWord}}},
              {"q_scale_max", {kF16, {groups}}},
              {"q_groups", {kI16, {2 * groups}}},
              {"q_invperm", {kI32, {k}}}};
    case Layout::kExl3: {
      constexpr Index kSignsPerElement = 16;
      TensorSpecs specs{{"trellis", {kI16, {k / exl3::kTileSide, n / exl3::kTileSide, bits * exl3::kTileSide}}}};
      specs[has_input_signs ? "su" : "suh"] =
          has_input_signs ? TensorSpec{kI16, {k / kSignsPerElement}} : TensorSpec{kF16, {k}};
      specs[has_output_signs ? "sv" : "svh"] =
          has_output_signs ? TensorSpec{kI16, {n / kSignsPerElement}} : TensorSpec{kF16, {n}};
      if (codebook != exl3::Codebook::k3Inst) specs[std::string(name_of(codebook))] = {kI32, {}};
      return specs;
    }
    case Layout::kInt8:
      return {{"weight", {kI8, {k, n}}}, {"wide_scales", {kF32, {groups, n}}}};
    default:
      TensorSpecs specs{{"qweight", {kI32, {k * bits / kWordBits, n}}},
                        {"qzeros", {kI32, {groups, n * bits / kWordBits}}},
                        {"scales", scales}};
      if (has_g_idx) specs["g_idx"] = {kI32, {k}};
      return specs;
  }
}

double StoredLayer::bits_per_weight() const {
  double bytes = 0;
  for (const auto& [leaf, spec] : tensors()) bytes += static_cast<double>(spec.bytes());
  return 8 * bytes / static_cast<double>(k * n);
}

bool StoredLayer::holds(Index rows, Index columns) const {
  if (layout == Layout::kExl3) return k == exl3::padded(rows) && n == exl3::padded(columns);
  return k == rows && n == (layout == Layout::kExl2 ? exl2::padded_columns(columns) : columns);
}

std::string StoredLayer::describe() const {
  const std::string width = bits == 0 ? "" : fmt::format(", {} bits", bits);
  if (layout == Layout::kExl3)
    return fmt::format("exl3{}, K = {}, N = {}, codebook {}", width, k, n, name_of(codebook));
  const std::string grouping = group_size > 0 ? fmt::format("groups of {}", group_size)
                                              : fmt::format("{} {}", groups, groups == 1 ? "group" : "groups");
  return fmt::format("{}{}, K = {}, N = {}, {}{}", name_of(layout), width, k, n, grouping,
                     act_order == true ? ", activation order" : "");
}

TensorMap read_layer(const ModelFiles& files, const StoredLayer& layer) {
  TensorMap tensors;
  for (const auto& [leaf, spec] : layer.tensors()) tensors[leaf] = files.read(child_of(layer.name, leaf));
  return tensors;
}

exl2::Layer decode_exl2(const TensorMap& tensors) {
  return exl2::unpack({words_in(tensors, "q_weight"), words_in(tensors, "q_scale"),
                       to_vector<float>(tensor_named(tensors, "q_scale_max")),
                       to_vector<int>(tensor_named(tensors, "q_groups")),
                       to_vector<int>(tensor_named(tensors, "q_invperm"))});
}

Floats exl3_scales(const TensorMap& tensors, const std::string& name) {
  return tensors.contains(name) ? floats_in(tensors, name)
                                : exl3::unpack_signs(to_matrix<int>(tensor_named(tensors, name.substr(0, 2))));
}

exl3::Layer decode_exl3(const StoredLayer& layer, const TensorMap& tensors) {
  const Codes states = exl3::unpack(to_matrix<int>(tensor_named(tensors, "trellis")));
  return {exl3::from_tiles(exl3::decode(states, layer.codebook), layer.n), exl3_scales(tensors, "suh"),
          exl3_scales(tensors, "svh")};
}

AffineLayer decode(const StoredLayer& layer, const TensorMap& tensors) {
  const auto words = [&](std::string_view name) { return words_in(tensors, name); };
  const auto floats = [&](std::string_view name) { return floats_in(tensors, name); };
  switch (layer.layout) {
    case Layout::kAwqGemm:
      return awq::unpack_gemm({words("qweight"), words("qzeros"), floats("scales")});
    case Layout::kAwqGemv:
      return awq::unpack_gemv({words("qweight"), words("qzeros"), floats("scales")}, layer.k / layer.groups);
    case Layout::kAwqGemvFast:
      return awq::unpack_gemv_fast(gemv_fast_in(tensors), layer.k / layer.groups);
    case Layout::kMarlin:
      return marlin::unpack({layer.bits, words(layer.marlin_names().first), floats(layer.marlin_names().second)},
                            layer.group_size);
    case Layout::kExl2:
      return exl2::to_affine(decode_exl2(tensors));
    case Layout::kExl3:
      throw std::logic_error("an EXL3 layer has no codes on a grid");
    case Layout::kInt8:
      return int8::to_affine({to_matrix<int>(tensor_named(tensors, "weight")), floats("wide_scales")},
                             layer.group_size);
    default:
      return gptq::unpack({layer.bits, words("qweight"), words("qzeros"), floats("scales"),
                           layer.has_g_idx ? to_vector<int>(tensor_named(tensors, "g_idx"))
                                           : consecutive_groups(layer.k, layer.group_size)},
                          layer.reader);
  }
}

Floats dequantize(const StoredLayer& layer, const TensorMap& tensors) {
  if (layer.layout == Layout::kExl3) return exl3::dequantize(decode_exl3(layer, tensors));
  if (layer.layout == Layout::kAwqGemvFast)
    return awq::dequantize_gemv_fast(gemv_fast_in(tensors), layer.k / layer.groups);
  return dequantize(decode(layer, tensors));
}

TensorMap encode(const StoredLayer& layer, const AffineLayer& values) {
  const auto words = [](const Words& packed) { return to_tensor(DType::kI32, packed); };
  const auto scales = [&](const Floats& stored) { return to_tensor(layer.scale_type, stored); };
  const auto awq_tensors = [&](const auto& packed) -> TensorMap {
    return {{"qweight", words(packed.qweight)}, {"qzeros", words(packed.qzeros)}, {"scales", scales(packed.scales)}};
  };
  switch (layer.layout) {
    case Layout::kAwqGemm:
      return awq_tensors(awq::pack_gemm(values));
    case Layout::kAwqGemv:
      return awq_tensors(awq::pack_gemv(values));
    case Layout::kAwqGemvFast: {
      const awq::GemvFast packed = awq::pack_gemv_fast(values);
      return {{"qweight", to_tensor(DType::kI16, packed.qweight)},
              {"qzeros", scales(packed.offsets)},
              {"scales", scales(packed.scales)}};
    }
    case Layout::kMarlin: {
      const marlin::Packed packed = marlin::pack_symmetric(values, identity_order(layer.k));
      return {{layer.marlin_names().first, words(packed.qweight)},
              {layer.marlin_names().second, scales(packed.scales)}};
    }
    case Layout::kExl2:
    case Layout::kExl3:
      throw std::logic_error("the layer has no affine form to be written from");
    case Layout::kInt8: {
      const int8::Layer packed = int8::from_affine(values, layer.group_size);
      return {{"weight", to_tensor(DType::kI8, packed.weight)}, {"wide_scales", to_tensor(DType::kF32, packed.scales)}};
    }
    default:
      TensorMap tensors{{"qzeros", words(encode_zeros(layer, values.zeros))},
                        {"qweight", words(pack_columns(values.codes, layer.bits))},
                        {"scales", scales(values.scales)}};
      if (layer.has_g_idx) tensors["g_idx"] = to_tensor(DType::kI32, values.g_idx);
      return tensors;
  }
}

}  // namespace quantcheck
