#include "reference/formats/row_format.hpp"

#include <algorithm>

#include "reference/algorithm/min_max.hpp"
#include "reference/formats/operand.hpp"

namespace quantcheck {
namespace {

// The scales are spread over the outputs before the codec sees them, so each output is a block of its own.
OperandScheme operand_scheme_of(const StoredLayer& layer) { return {layer.row.element, 1, layer.group_size}; }

std::vector<std::string> scale_extents(const StoredLayer& layer) {
  if (layer.row.convention == Convention::kGptOss) return {"experts", "n/experts", "groups"};
  std::vector<std::string> extents{"scale_rows", "groups"};
  extents.resize(layer.row.scale_axes);
  return extents;
}

}  // namespace

CodeScheme RowFormat::scheme_of(const StoredLayer& layer) const {
  return {layer.row.element,
          layer.bits,
          {layer.row.block_outputs, layer.group_size},
          !layer.row.zero_type,
          usual.narrow_scales};
}

StoredLayer RowFormat::layer_for(Index k, Index n, const CodeScheme& scheme, DType type) const {
  const auto [block_outputs, group_size] = scheme.blocks;
  require(block_outputs != 1 || group_size == kNoGroups || k % group_size == 0,
          "{} has no short last group, and {} does not divide K = {}", name, group_size, k);
  require(has_fixed_blocks() || is_floating(type), "scales must be floats, not {}", dtype_name(type));
  StoredLayer layer{
      .format = this,
      .bits = scheme.bits,
      .k = k,
      .n = n,
      .groups = group_count(k, group_size),
      .group_size = group_size,
      .scale_type = usual.narrow_scales == DType::kF8E8M0 ? DType::kU8 : usual.narrow_scales.value_or(type),
      .row = {.element = scheme.element,
              .block_outputs = block_outputs,
              .scale_axes = scheme.blocks == kPerTensor ? 1 : 2}};
  if (!scheme.is_symmetric) layer.row.zero_type = has_integer_codes && block_outputs == 1 ? DType::kI32 : DType::kI8;
  return layer;
}

std::vector<TensorForm> RowFormat::tensors(const StoredLayer& layer) const {
  std::vector<TensorForm> forms{
      codes_form(layer),
      {names(layer.row.convention).scales, layer.scale_type, scale_extents(layer), "scales", Content::kValues, 0}};
  if (layer.row.zero_type == DType::kI8)
    forms.push_back({kZeroPointsName, DType::kI8, scale_extents(layer), "zero points", Content::kValues, 0});
  for (const auto& [leaf, spec] : layer.row.single_values)
    forms.push_back({leaf, spec.dtype, std::vector<std::string>(spec.shape.size(), "1"), "for the whole layer"});
  return forms;
}

Scalars RowFormat::sizes(const StoredLayer& layer) const {
  Scalars all = WeightFormat::sizes(layer);
  all["scale_rows"] = group_count(layer.n, layer.row.block_outputs);
  all["experts"] = layer.row.experts;
  return all;
}

Multiples RowFormat::shard_multiples(const StoredLayer& layer) const {
  return {1, std::max({Index{1}, layer.row.block_outputs, layer.row.experts})};
}

std::string RowFormat::describe_scales(const StoredLayer& layer) const {
  std::string text = scheme_of(layer).blocks.describe();
  if (layer.row.element == Element::Kind::kE5M2) text += ", e5m2";
  if (layer.row.zero_type) text += ", zero points";
  if (layer.act_order == true) text += ", activation order";
  if (layer.row.has_padded_words) text += ", padded words";
  if (layer.row.experts != 0)
    text += fmt::format(", {} experts of {} rows", layer.row.experts, layer.n / layer.row.experts);
  return text;
}

// Narrow scales do not tell the model's type, and their readers take bf16.
DType RowFormat::dequantized_type(const StoredLayer& layer) const {
  if (layer.row.convention == Convention::kModelOpt) return DType::kF32;
  return dtype_bits(layer.scale_type) == kByteBits ? DType::kBF16 : layer.scale_type;
}

Floats RowFormat::spread_over_outputs(const StoredLayer& layer, const Tensor& tensor, Index first, Index count) {
  const Index block = rows_per_group(layer.n, layer.row.block_outputs);
  return tabulate<float>(layer.groups, count, [&](Index group, Index i) {
    return stored_scale(tensor, (first + i) / block * layer.groups + group);
  });
}

Tensor RowFormat::gather_by_blocks(const StoredLayer& layer, const Floats& values, Index block_columns,
                                   const char* leaf) {
  const Index block = rows_per_group(layer.n, layer.row.block_outputs);
  require(block_columns == block, "the scales are for blocks of {} outputs, and not of {}", block_columns, block);
  Tensor tensor(layer.tensors().at(leaf));
  for (Index i = 0; i < tensor.size(); ++i) {
    const double value = values(i % layer.groups, i / layer.groups);
    tensor.set(i, tensor.dtype() == DType::kU8 ? e8m0_code(value) : value);
  }
  return tensor;
}

ScaledMatrix RowFormat::decode_outputs(const StoredLayer& layer, const TensorMap& stored, Index first,
                                       Index count) const {
  const RowNames own = names(layer.row.convention);
  const Tensor& codes = tensor_named(stored, own.codes);
  const Index row_bytes = codes.size() / layer.n;
  const auto spread = [&](const char* leaf) {
    return as_f32(Floats(spread_over_outputs(layer, tensor_named(stored, leaf), first, count).transpose()));
  };
  Operand operand{Tensor({codes.dtype(), {count, row_bytes}}), spread(own.scales)};
  std::ranges::copy(codes.bytes().subspan(first * row_bytes, count * row_bytes), operand.codes.bytes().begin());
  if (layer.row.zero_type) operand.zero_points = spread(kZeroPointsName);
  ScaledMatrix matrix = decode_operand(operand_scheme_of(layer), operand);
  matrix.scale_type = layer.scale_type == DType::kU8 ? DType::kF8E8M0 : layer.scale_type;
  return matrix;
}

Floats RowFormat::weights_of_outputs(const StoredLayer& layer, const TensorMap& stored, Index first,
                                     Index count) const {
  return quantcheck::dequantize(decode_outputs(layer, stored, first, count), kSingleFormat);
}

ScaledMatrix RowFormat::decode(const StoredLayer& layer, const TensorMap& stored) const {
  return decode_outputs(layer, stored, 0, layer.n);
}

Floats RowFormat::dequantize(const StoredLayer& layer, const TensorMap& stored) const {
  const FloatFormat format = format_of(dequantized_type(layer));
  return weights_of_outputs(layer, stored, 0, layer.n).unaryExpr([&](float weight) {
    return static_cast<float>(format.round(weight));
  });
}

TensorMap RowFormat::encode(const StoredLayer& layer, const ScaledMatrix& values) const {
  const RowNames own = names(layer.row.convention);
  const OperandScheme scheme{layer.row.element, layer.row.block_outputs, layer.group_size};
  TensorMap stored{{own.codes, encode_operand(scheme, values).codes.reshaped(layer.tensors().at(own.codes).shape)},
                   {own.scales, gather_by_blocks(layer, values.scales, values.block_columns, own.scales)}};
  if (layer.row.zero_type)
    stored[kZeroPointsName] =
        gather_by_blocks(layer, values.zeros.cast<float>(), values.block_columns, kZeroPointsName);
  return stored;
}

TensorMap RowFormat::write(const StoredLayer& layer, const Floats& weights, DType type, const Indices& g_idx) const {
  return encode(layer, quantize_min_max(weights, scheme_of(layer), type, g_idx));
}

}  // namespace quantcheck
