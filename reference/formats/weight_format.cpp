#include "reference/formats/weight_format.hpp"

#include "reference/algorithm/gptq_quantize.hpp"
#include "reference/formats/gptq/layout.hpp"

namespace quantcheck {
namespace {

Index only_item(const std::vector<Index>& items, std::string_view name, Index usual) {
  require(items.size() <= 1, "{} must be one number: only EXL2 takes a list", name);
  return items.empty() ? usual : items.front();
}

// Of consecutive groups. Under activation order any will do.
Index size_of_groups(const Indices& g_idx, Index groups) {
  return groups == 1 ? kNoGroups : std::max<Index>(1, std::ranges::count(g_idx, 0));
}

Codes levels_of(const ScaledMatrix& matrix) { return matrix.codes - matrix.zeros(matrix.g_idx, Eigen::all); }

}  // namespace

int LayerOptions::single_bits(int usual) const {
  const Index width = only_item(bits, "bits", usual);
  require(std::in_range<int>(width), "bits is out of range: {}", width);
  return static_cast<int>(width);
}

Index LayerOptions::single_group_size(Index usual) const { return only_item(group_sizes, "group_size", usual); }

Scalars WeightFormat::sizes(const StoredLayer& layer) const {
  return {{"k", layer.k}, {"n", layer.n}, {"bits", layer.bits}, {"groups", layer.groups}};
}

std::string WeightFormat::describe_scales(const StoredLayer& layer) const {
  const char* order = layer.act_order == true ? ", activation order" : "";
  if (layer.group_size > 0) return fmt::format("groups of {}{}", layer.group_size, order);
  return fmt::format("{} {}{}", layer.groups, layer.groups == 1 ? "group" : "groups", order);
}

StoredLayer WeightFormat::outline(const FoundLayer& found) const {
  return {.format = this, .scale_type = found.scale_type("scales")};
}

Floats WeightFormat::dequantize(const StoredLayer& layer, const TensorMap& stored) const {
  return quantcheck::dequantize(decode(layer, stored));
}

std::optional<ProductForm> WeightFormat::own_product(const StoredLayer& /*layer*/, const TensorMap& /*stored*/,
                                                     Index /*rows*/, Index /*columns*/) const {
  return std::nullopt;
}

ZeroReader WeightFormat::zero_reader(std::optional<ZeroReader> /*wanted*/, int /*bits*/) const {
  return ZeroReader::kV2;
}

TensorMap WeightFormat::quantize(const Floats& weights, const Floats& hessian, const LayerOptions& options) const {
  require(!options.act_order || hessian.size() != 0, "act_order needs a hessian");
  const gptq::Options settings{options.single_bits(), options.single_group_size(), options.symmetric.value_or(true)};
  if (hessian.size() == 0) return store(gptq::quantize_rtn(weights, settings).layer, settings.group_size, options);
  const Indices perm =
      options.act_order ? activation_order(hessian_diagonal(hessian, true)) : identity_order(weights.rows());
  const InverseFactor<float> factor = factor_inverse(hessian, perm, kGptqDamping);
  return store(gptq::quantize(weights, hessian_diagonal(hessian, false), factor, settings).layer, settings.group_size,
               options);
}

NamedValues WeightFormat::unpack(const StoredLayer& layer, const TensorMap& stored) const {
  const ScaledMatrix values = decode(layer, stored);
  NamedValues fields{{{"bits", values.bits}},
                     {{"codes", as_u8(values.codes)},
                      {"scales", to_tensor(layer.scale_type, values.scales)},
                      {"g_idx", as_i32(values.g_idx)}}};
  // A plain reader's zero point can be 256.
  if (values.zeros.size() != 0) fields.tensors["zeros"] = as_i16(values.zeros);
  return fields;
}

TensorMap WeightFormat::pack(const TensorMap& fields, const LayerOptions& options) const {
  const int bits = options.single_bits(0);
  require(bits > 0, "bits must be given, and be positive");
  const Tensor& scales = matrix_named(fields, "scales");
  ScaledMatrix values{bits, to_matrix<int>(matrix_named(fields, "codes")),
                      to_matrix<int>(matrix_named(fields, "zeros")), to_matrix<float>(scales)};
  if (scales.dtype() == DType::kBF16) values.scale_type = DType::kBF16;
  const Index k = values.codes.rows();
  const Index groups = values.scales.rows();
  if (fields.contains("g_idx")) {
    values.g_idx = indices_in(fields, "g_idx");
  } else {
    require(!options.group_sizes.empty() || k % groups == 0,
            "{} groups do not divide {} rows: give group_size or g_idx", groups, k);
    values.g_idx = consecutive_groups(k, options.single_group_size(k / groups));
  }
  return store(values, size_of_groups(values.g_idx, groups), options);
}

TensorMap WeightFormat::store(const ScaledMatrix& values, Index group_size, const LayerOptions& options) const {
  gptq::require_width(values.bits);
  require_consistent(values);
  require_codes(values.codes, values.bits, "codes");
  const StoredLayer layer{.format = this,
                          .bits = values.bits,
                          .k = values.codes.rows(),
                          .n = values.codes.cols(),
                          .groups = values.scales.rows(),
                          .group_size = group_size,
                          .scale_type = values.scale_type,
                          .reader = zero_reader(options.zero_reader, values.bits),
                          .has_g_idx = family == Family::kGptq};
  require(layer.has_g_idx || values.g_idx == consecutive_groups(layer.k, group_size),
          "the layer has activation order, which the {} layout cannot hold", name);
  TensorMap stored = encode(layer, values);
  require(levels_of(decode(layer, stored)) == levels_of(values),
          "the {} layout cannot hold these codes and zero points", name);
  return stored;
}

}  // namespace quantcheck
