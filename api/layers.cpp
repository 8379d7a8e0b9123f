// qc_pack, qc_unpack and qc_dequantize.
#include "api/layers.hpp"

#include "properties/problem.hpp"
#include "reference/layout/gptq_layout.hpp"

namespace quantcheck::api {
namespace {

using nlohmann::ordered_json;

// Of v1's readers, only wrap gets every zero point back at every width.
ZeroReader reader_option(const ordered_json& options, Layout layout, int bits) {
  const ZeroReader reader =
      parse_zero_reader(option_or<std::string>(options, "zero_reader", layout == Layout::kGptq ? "wrap" : "v2"));
  require(is_defined_at(reader, bits), "the zero_reader {} does not exist at {} bits", name_of(reader), bits);
  return reader;
}

StoredLayer recognise(const ordered_json& options, const TensorMap& tensors) {
  Settings settings;
  if (options.contains("bits")) settings.bits = json_integer(options, "bits");
  if (options.contains("group_size")) settings.group_size = json_integer(options, "group_size");
  require(settings.group_size.value_or(1) > 0 || settings.group_size == kNoGroups,
          "group_size must be positive, or -1");
  TensorSpecs specs;
  for (const auto& [name, tensor] : tensors) specs[name] = tensor.spec();
  StoredLayer layer = recognise_layer(layout_named(json_text(options, "layout")), settings, specs);
  if (is_gptq(layer.layout)) layer.reader = reader_option(options, layer.layout, layer.bits);
  return layer;
}

Reply unpack_exl2(const TensorMap& tensors) {
  const exl2::Layer layer = decode_exl2(tensors);
  Indices bits;
  Indices rows;
  for (const exl2::Group& group : layer.groups) {
    bits.push_back(group.bits);
    rows.push_back(static_cast<int>(group.rows));
  }
  return {.tensors = {{"codes", as_u8(layer.codes)},
                      {"scale_codes", as_u8(layer.scale_codes)},
                      {"scale_max", as_f16(layer.scale_max)},
                      {"perm", as_i32(layer.perm)},
                      {"group_bits", as_i32(bits)},
                      {"group_rows", as_i32(rows)}}};
}

TensorMap pack_exl2(const TensorMap& fields) {
  const Indices bits = to_vector<int>(tensor_named(fields, "group_bits"));
  const Indices rows = to_vector<int>(tensor_named(fields, "group_rows"));
  require(bits.size() == rows.size(), "group_bits has {} items, and group_rows {}", bits.size(), rows.size());
  const Codes codes = to_matrix<int>(matrix_named(fields, "codes"));
  return store_exl2({exl2::lay_out_groups({bits.begin(), bits.end()}, {rows.begin(), rows.end()},
                                          std::vector<Index>(bits.size(), 1), codes.rows()),
                     to_vector<int>(tensor_named(fields, "perm")), codes,
                     to_matrix<int>(matrix_named(fields, "scale_codes")),
                     to_vector<float>(tensor_named(fields, "scale_max"))});
}

Reply unpack_layer(const ordered_json& options, const TensorMap& tensors) {
  const StoredLayer layer = recognise(options, tensors);
  if (layer.layout == Layout::kExl2) return unpack_exl2(tensors);
  if (layer.layout == Layout::kExl3) {
    const Codes states = exl3::unpack(to_matrix<int>(tensors.at("trellis")));
    return {{{"bits", layer.bits}, {"codebook", name_of(layer.codebook)}},
            {{"states", as_i32(states)},
             {"suh", as_f16(exl3_scales(tensors, "suh")).reshaped({layer.k})},
             {"svh", as_f16(exl3_scales(tensors, "svh")).reshaped({layer.n})}}};
  }
  const AffineLayer values = decode(layer, tensors);
  // A plain reader's zero point can be 256.
  return {{{"bits", values.bits}},
          {{"codes", as_u8(values.codes)},
           {"zeros", as_i16(values.zeros)},
           {"scales", to_tensor(layer.layout == Layout::kInt8 ? DType::kF32 : layer.scale_type, values.scales)},
           {"g_idx", as_i32(values.g_idx)}}};
}

// Of consecutive groups. Under activation order any will do.
Index group_size_of(const Indices& g_idx, Index groups) {
  return groups == 1 ? kNoGroups : std::max<Index>(1, std::ranges::count(g_idx, 0));
}

TensorMap pack_layer(const ordered_json& options, const TensorMap& fields) {
  const Layout layout = layout_named(json_text(options, "layout"));
  if (layout == Layout::kExl2) return pack_exl2(fields);
  const int bits = option_or(options, "bits", 0);
  require(bits > 0, "bits must be given, and be positive");
  if (layout == Layout::kExl3) {
    return store_exl3(to_matrix<int>(matrix_named(fields, "states")), bits, codebook_option(options),
                      to_matrix<float>(tensor_named(fields, "suh")), to_matrix<float>(tensor_named(fields, "svh")));
  }
  const Tensor& scales = matrix_named(fields, "scales");
  AffineLayer values{bits, to_matrix<int>(matrix_named(fields, "codes")), to_matrix<int>(matrix_named(fields, "zeros")),
                     to_matrix<float>(scales)};
  const Index k = values.codes.rows();
  const Index groups = values.scales.rows();
  const bool has_order = fields.contains("g_idx");
  require(has_order || options.contains("group_size") || k % groups == 0,
          "{} groups do not divide {} rows: give group_size or g_idx", groups, k);
  values.g_idx = has_order ? to_vector<int>(fields.at("g_idx"))
                           : consecutive_groups(k, option_or(options, "group_size", k / groups));
  return store_affine(values, group_size_of(values.g_idx, groups), options,
                      scales.dtype() == DType::kBF16 ? DType::kBF16 : DType::kF16);
}

}  // namespace

const Tensor& matrix_named(const TensorMap& tensors, std::string_view name) {
  const Tensor& tensor = tensor_named(tensors, name);
  require(tensor.shape().size() == 2 && tensor.size() != 0, "{} must be a matrix with entries, not {}", name,
          tensor.spec().describe());
  return tensor;
}

exl3::Codebook codebook_option(const ordered_json& options) {
  return exl3::parse_codebook(option_or<std::string>(options, "codebook", "mul1"));
}

TensorMap store_affine(const AffineLayer& values, Index group_size, const ordered_json& options, DType scale_type) {
  gptq::require_width(values.bits);
  require_consistent(values);
  require_codes(values.codes, values.bits, "codes");
  StoredLayer layer{.layout = layout_named(json_text(options, "layout")),
                    .bits = values.bits,
                    .k = values.codes.rows(),
                    .n = values.codes.cols(),
                    .groups = values.scales.rows(),
                    .group_size = group_size,
                    .scale_type = scale_type};
  layer.has_g_idx = is_gptq(layer.layout);
  if (layer.has_g_idx) layer.reader = reader_option(options, layer.layout, layer.bits);
  require(layer.has_g_idx || values.g_idx == consecutive_groups(layer.k, group_size),
          "the layer has activation order, which the {} layout cannot hold", name_of(layer.layout));
  TensorMap tensors = encode(layer, values);
  const AffineLayer stored = decode(layer, tensors);
  const auto levels = [](const AffineLayer& affine) -> Codes {
    return affine.codes - affine.zeros(affine.g_idx, Eigen::all);
  };
  require(levels(stored) == levels(values), "the {} layout cannot hold these codes and zero points",
          name_of(layer.layout));
  return tensors;
}

TensorMap store_exl2(const exl2::Layer& layer) {
  const exl2::Packed packed = exl2::pack(layer);
  return {{"q_weight", as_i32(packed.q_weight)},
          {"q_scale", as_i32(packed.q_scale)},
          {"q_scale_max", as_f16(packed.q_scale_max)},
          {"q_groups", as_i16(packed.q_groups)},
          {"q_invperm", as_i32(packed.q_invperm)}};
}

TensorMap store_exl3(const Codes& states, int bits, exl3::Codebook codebook, const Floats& input_scales,
                     const Floats& output_scales) {
  const Index k = input_scales.size();
  const Index n = output_scales.size();
  require(k == exl3::padded(k) && n == exl3::padded(n), "EXL3 needs multiples of {} rows and columns, not {} x {}",
          exl3::kRunValues, k, n);
  require_shape(states, k * n / exl3::kTileValues, exl3::kTileValues, "states");
  TensorMap tensors{
      {"trellis",
       as_i16(exl3::pack(states, bits)).reshaped({k / exl3::kTileSide, n / exl3::kTileSide, bits * exl3::kTileSide})},
      {"suh", as_f16(input_scales).reshaped({k})},
      {"svh", as_f16(output_scales).reshaped({n})}};
  if (codebook != exl3::Codebook::k3Inst)
    tensors[std::string(name_of(codebook))] = as_i32(std::vector{exl3::multiplier_of(codebook)}).reshaped({});
  return tensors;
}

extern "C" const qc_answer* qc_pack(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) {
    return Reply{.tensors = pack_layer(given, copy_tensors(tensors, count))};
  });
}

extern "C" const qc_answer* qc_unpack(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) { return unpack_layer(given, copy_tensors(tensors, count)); });
}

extern "C" const qc_answer* qc_dequantize(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) {
    const TensorMap stored = copy_tensors(tensors, count);
    return Reply{.tensors = {{"weight", as_f16(dequantize(recognise(given, stored), stored))}}};
  });
}

}  // namespace quantcheck::api
