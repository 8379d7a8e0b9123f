#include "reference/formats/block_format.hpp"

#include <algorithm>

namespace quantcheck {
namespace {

// Of equally near values it takes the lowest code.
int nearest_code(const std::vector<double>& values, double wanted) {
  int best = -1;
  for (int code = 0; code < std::ssize(values); ++code) {
    if (!std::isfinite(values[code])) continue;
    if (best < 0 || std::abs(values[code] - wanted) < std::abs(values[best] - wanted)) best = code;
  }
  return best;
}

}  // namespace

BlockFormat::BlockFormat(BlockScheme given)
    : WeightFormat({.name = given.name, .has_integer_codes = false, .has_common_fields = false}),
      scheme(std::move(given)) {}

StoredLayer BlockFormat::layer_of(Index k, Index n) const {
  require(k > 0 && k % scheme.group_size == 0, "{} needs K to be a multiple of {}, not {}", name, scheme.group_size, k);
  return {.format = this,
          .bits = scheme.bits,
          .k = k,
          .n = n,
          .groups = k / scheme.group_size,
          .group_size = scheme.group_size,
          .scale_type = scheme.scale_type};
}

ScaledMatrix BlockFormat::matrix_of(Codes codes, Floats scales) const {
  const StoredLayer layer = layer_of(codes.rows(), codes.cols());
  require_shape(scales, layer.groups, layer.n, "scales");
  return {.bits = scheme.bits,
          .codes = std::move(codes),
          .scales = std::move(scales),
          .g_idx = consecutive_groups(layer.k, scheme.group_size),
          .element = scheme.element,
          .scale_type = scheme.scale_type};
}

ScaledMatrix BlockFormat::round_to_nearest(const Floats& weights) const {
  const StoredLayer layer = layer_of(weights.rows(), weights.cols());
  std::vector<double> values;
  double largest = 0;
  for (int code = 0; code <= top_code(scheme.bits); ++code) {
    values.push_back(scheme.element.value(code));
    if (std::isfinite(values.back())) largest = std::max(largest, std::abs(values.back()));
  }
  const Doubles exact_scales = tabulate<double>(layer.groups, layer.n, [&](Index group, Index n) {
    return weights.col(n).segment(group * layer.group_size, layer.group_size).cwiseAbs().maxCoeff() / largest;
  });
  const Floats scales = to_matrix<float>(to_tensor(scheme.scale_type, exact_scales));
  require_finite(scales, "scales");
  const Codes codes = tabulate<int>(layer.k, layer.n, [&](Index k, Index n) {
    const double scale = scales(k / layer.group_size, n);
    return nearest_code(values, scale == 0 ? 0 : weights(k, n) / scale);
  });
  return matrix_of(codes, scales);
}

// A name such as `qweight` is also other formats', so one tensor alone says nothing.
Claim BlockFormat::claim(const FoundLayer& found) const {
  const bool has_all =
      std::ranges::all_of(scheme.tensors, [&](const TensorForm& tensor) { return found.has(tensor.name); });
  return has_all ? Claim::kOwnNames : Claim::kNone;
}

StoredLayer BlockFormat::outline(const FoundLayer& /*found*/) const {
  return {.format = this, .scale_type = scheme.scale_type};
}

std::vector<Reading> BlockFormat::readings(const FoundLayer& found) const {
  const auto [k, n] = sides(found);
  return {{scheme.bits, {k}, {n}, {k / scheme.group_size}, {scheme.group_size, 1}, scheme.group_size}};
}

std::optional<ProductForm> BlockFormat::own_product(const StoredLayer& layer, const TensorMap& stored, Index /*rows*/,
                                                    Index /*columns*/) const {
  ProductForm form{product_contract(), sizes(layer), stored};
  form.scalars["group_size"] = layer.group_size;
  return form;
}

void BlockFormat::require_own_sizes(const LayerOptions& options) const {
  require(options.single_bits(scheme.bits) == scheme.bits &&
              options.single_group_size(scheme.group_size) == scheme.group_size,
          "{} has {} bits, in groups of {}", name, scheme.bits, scheme.group_size);
}

TensorMap BlockFormat::quantize(const Floats& weights, const Floats& hessian, const LayerOptions& options) const {
  require_own_sizes(options);
  require(hessian.size() == 0 && !options.act_order && options.symmetric.value_or(true),
          "{} rounds to nearest and has no zero points: it takes no hessian, act_order or symmetric=false", name);
  return encode(layer_of(weights.rows(), weights.cols()), round_to_nearest(weights));
}

TensorMap BlockFormat::pack(const TensorMap& fields, const LayerOptions& options) const {
  require_own_sizes(options);
  require(!fields.contains("zeros"), "{} has no zero points", name);
  const ScaledMatrix values =
      matrix_of(to_matrix<int>(matrix_named(fields, "codes")), to_matrix<float>(matrix_named(fields, "scales")));
  require_codes(values.codes, scheme.bits, "codes");
  require(!fields.contains("g_idx") || indices_in(fields, "g_idx") == values.g_idx,
          "the layer has activation order, which the {} layout cannot hold", name);
  return encode(layer_of(values.codes.rows(), values.codes.cols()), values);
}

}  // namespace quantcheck
