// A RowFormat for the C library and Python: from a user's weights, options and fields, and back.
#include <algorithm>

#include "reference/formats/operand.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {

CodeScheme RowFormat::scheme_from(const LayerOptions& options) const {
  CodeScheme scheme = usual;
  scheme.bits = options.single_bits(usual.bits);
  scheme.is_symmetric = options.symmetric.value_or(true);
  if (options.element == "e5m2" && usual.element == Element::Kind::kE4M3) scheme.element = Element::Kind::kE5M2;
  require(has_integer_codes ? scheme.bits >= 1 && scheme.bits <= kByteBits : scheme.bits == usual.bits,
          "{} has no codes of {} bits", name, scheme.bits);
  require(options.element.empty() || options.element == scheme.element_name(), "{} has no element '{}'", name,
          options.element);
  require(scheme.is_symmetric || usual.element == Element::Kind::kInteger, "{} has no zero points", name);

  const Index size = options.single_group_size(has_fixed_blocks() ? usual.blocks.channels : kFp8Block);
  require(size > 0 || size == kNoGroups, "the group size must be positive or -1, not {}", size);
  const std::map<std::string, ScaleBlocks> strategies{
      {"tensor", kPerTensor}, {"channel", kPerRow}, {"group", {1, size}}, {"block", {size, size}}};
  if (!options.strategy.empty()) {
    require(strategies.contains(options.strategy), "the strategy must be tensor, channel, group or block, not '{}'",
            options.strategy);
    scheme.blocks = strategies.at(options.strategy);
  } else if (!options.group_sizes.empty()) {
    scheme.blocks = strategies.at("group");
  }
  require(!has_fixed_blocks() || scheme.blocks == usual.blocks, "{} has {}", name, usual.blocks.describe());
  return scheme;
}

TensorMap RowFormat::quantize(const Floats& weights, const Floats& hessian, const LayerOptions& options) const {
  require(hessian.size() == 0 && !options.act_order, "{} rounds to nearest: it takes no hessian or act_order", name);
  const StoredLayer layer = layer_for(weights.rows(), weights.cols(), scheme_from(options), options.weight_type);
  return write(layer, weights, options.weight_type, consecutive_groups(layer.k, layer.group_size));
}

NamedValues RowFormat::unpack(const StoredLayer& layer, const TensorMap& stored) const {
  if (has_common_fields) return WeightFormat::unpack(layer, stored);
  const ScaledMatrix values = decode(layer, stored);
  const auto of_blocks = Eigen::seq(0, Eigen::last, rows_per_group(layer.n, layer.row.block_outputs));
  NamedValues fields{{{"bits", layer.bits},
                      {"element", scheme_of(layer).element_name()},
                      {"convention", std::string(name_of(layer.row.convention))}},
                     {{"codes", to_tensor(values.element.is_integer() ? DType::kI8 : DType::kU8, values.codes)},
                      {"scales", to_tensor<float>(values.scale_type, values.scales(Eigen::all, of_blocks))}}};
  if (layer.row.experts != 0) fields.scalars["experts"] = layer.row.experts;
  if (layer.row.zero_type) fields.tensors["zeros"] = to_tensor<int>(DType::kI8, values.zeros(Eigen::all, of_blocks));
  for (const auto& [leaf, spec] : layer.row.single_values) fields.tensors[leaf] = tensor_named(stored, leaf);
  return fields;
}

TensorMap RowFormat::pack(const TensorMap& fields, const LayerOptions& options) const {
  require(!has_integer_codes || !options.bits.empty(), "bits must be given, and be positive");
  CodeScheme scheme = scheme_from(options);
  const Tensor& scales = matrix_named(fields, "scales");
  ScaledMatrix values{.bits = scheme.bits,
                      .codes = to_matrix<int>(matrix_named(fields, "codes")),
                      .scales = to_matrix<float>(scales),
                      .element = Element(scheme.element)};
  const Index k = values.codes.rows();
  const Index n = values.codes.cols();
  const std::optional<ScaleBlocks> blocks =
      blocks_that_fit({values.scales.cols(), values.scales.rows()}, k, n,
                      options.group_sizes.empty() ? std::nullopt : std::optional(scheme.blocks));
  if (!blocks)
    reject("scales that are {} fit no {} layer with K = {} and N = {}", scales.spec().describe(), name, k, n);
  scheme.blocks = *blocks;
  if (fields.contains("zeros")) {
    require(values.element.is_integer(), "{} has no zero points", name);
    values.zeros = to_matrix<int>(matrix_named(fields, "zeros"));
    scheme.is_symmetric = has_integer_codes && (values.zeros.array() == middle_code(scheme.bits)).all();
  }

  StoredLayer layer = layer_for(k, n, scheme, scales.dtype() == DType::kF64 ? DType::kF32 : scales.dtype());
  layer.row.convention = options.convention;
  layer.row.experts = options.experts;
  require(options.convention == Convention::kGptOss ? options.experts > 0 && n % options.experts == 0
                                                    : options.experts == 0,
          "only gpt-oss has experts, and their number must divide N");
  const Indices in_order = consecutive_groups(k, layer.group_size);
  values.block_columns = rows_per_group(n, blocks->rows);
  values.g_idx = fields.contains("g_idx") ? indices_in(fields, "g_idx") : in_order;
  layer.has_g_idx = values.g_idx != in_order;
  Indices sorted = values.g_idx;
  std::ranges::sort(sorted);
  require(has_integer_codes ? sorted == in_order : !layer.has_g_idx, "the {} layout cannot hold this g_idx", name);
  require_consistent(values);

  TensorMap stored = encode(layer, values);
  const ScaledMatrix back = decode(layer, stored);
  const ScaledMatrix given = take_columns(values, 0, n);
  const bool keeps_zeros = scheme.is_symmetric || back.zeros == given.zeros;
  require(back.codes == given.codes && back.scales == given.scales && keeps_zeros,
          "the {} layout cannot hold these codes, scales and zero points", name);

  // The single values keep their names and their bits.
  if (const char* leaf = names(layer.row.convention).global_scale) stored[leaf] = tensor_named(fields, leaf);
  for (const auto& [leaf, tensor] : fields) {
    if (leaf == kInputZeroPointName || std::ranges::count(kInputScaleNames, leaf) != 0) stored[leaf] = tensor;
  }
  return stored;
}

}  // namespace quantcheck
