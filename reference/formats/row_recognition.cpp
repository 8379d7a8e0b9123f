// How a RowFormat tells its layers from their tensors.
#include <algorithm>

#include "reference/formats/operand.hpp"
#include "reference/formats/registry.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

// Several formats share most names, so the types decide.
const WeightFormat* row_format_by_tensors(const FoundLayer& found) {
  const bool is_stated = found.stated_format != nullptr && found.stated_format->as_row_format() != nullptr;
  const bool has_scales = found.has("weight_scale") || found.has("weight_scale_inv");
  const auto has_codes = [&](DType type) {
    return found.has_type("weight_packed", type) || (found.has_type("weight", type) && (has_scales || is_stated));
  };
  if (found.has("blocks") || found.has_type("scales", DType::kU8)) return &mxfp4_format();
  if (has_codes(DType::kF8E4M3) || has_codes(DType::kF8E5M2)) return &fp8_format();
  if (has_codes(DType::kI8)) return &w8a8_format();
  if (has_codes(DType::kI32) || found.has(kShapeName)) return &compressed_tensors_format();
  if (found.has("weight_global_scale") || found.has("weight_scale_2")) return &nvfp4_format();
  if (has_codes(DType::kU8)) {
    const bool is_nvfp4 =
        has_scales ? found.has_type("weight_scale", DType::kF8E4M3) : found.stated_format == &nvfp4_format();
    return is_nvfp4 ? &nvfp4_format() : &mxfp4_format();
  }
  for (const DType type : {DType::kF8E4M3Fnuz, DType::kF8E5M2Fnuz, DType::kF6E2M3, DType::kF6E3M2, DType::kF4}) {
    if (has_codes(type)) throw Unsupported(fmt::format("weights of the type {} cannot be read", dtype_name(type)));
  }
  // The codes are missing, or have no type that codes have.
  if (is_stated && (has_scales || found.has("weight_packed"))) return found.stated_format;
  return found.has("weight_packed") ? &compressed_tensors_format() : nullptr;
}

bool is_ordinary_float(DType type) { return type == DType::kF16 || type == DType::kBF16 || type == DType::kF32; }

// Writers differ in its type, and in whether it has an axis. A tensor that is something else is then misshapen.
TensorSpec single_value_like(const FoundLayer& found, const char* leaf, DType usual_type) {
  if (!found.has(leaf)) return {usual_type, {1}};
  const TensorSpec& spec = found.tensors->at(leaf);
  const bool has_fit_type = is_floating(usual_type) ? is_ordinary_float(spec.dtype) : spec.dtype == usual_type;
  return {has_fit_type ? spec.dtype : usual_type, spec.elements() == 1 ? spec.shape : Shape{1}};
}

}  // namespace

Claim RowFormat::claim(const FoundLayer& found) const {
  return row_format_by_tensors(found) == this ? Claim::kOwnNames : Claim::kNone;
}

std::optional<ScaleBlocks> RowFormat::blocks_that_fit(const Shape& scales, Index k, Index n,
                                                      const std::optional<ScaleBlocks>& stated) const {
  std::vector<ScaleBlocks> candidates;
  if (stated || has_fixed_blocks()) candidates.push_back(stated.value_or(usual.blocks));
  if (!has_fixed_blocks()) {
    candidates.insert(candidates.end(), {kPerTensor, kPerRow, {kFp8Block, kFp8Block}});
    if (scales.size() == 2 && scales[1] > 0 && k % scales[1] == 0) candidates.push_back({1, k / scales[1]});
  }
  for (const ScaleBlocks& blocks : candidates) {
    // Axes of length 1 may be left out, from the last on.
    Shape wanted = blocks.shape_for(n, k);
    while (wanted.size() > scales.size() && wanted.back() == 1) wanted.pop_back();
    if (wanted == scales) return blocks;
  }
  return std::nullopt;
}

// Scales that fit nothing are misshapen, and the config says what they should have been.
void RowFormat::read_scales(const FoundLayer& found, StoredLayer& layer) const {
  const char* leaf = names(layer.row.convention).scales;
  const TensorSpec spec = found.has(leaf) ? found.tensors->at(leaf) : TensorSpec{DType::kF32, {0, 0}};
  const bool is_power_of_two = spec.dtype == DType::kU8 || spec.dtype == DType::kF8E8M0;
  if (usual.narrow_scales == DType::kF8E4M3) {
    layer.scale_type = DType::kF8E4M3;
  } else if (usual.narrow_scales) {
    layer.scale_type = is_power_of_two ? spec.dtype : DType::kU8;
  } else {
    const bool fits = is_ordinary_float(spec.dtype) || (is_power_of_two && usual.element != Element::Kind::kInteger);
    layer.scale_type = fits ? spec.dtype : DType::kF32;
  }
  if (layer.k <= 0 || layer.n <= 0) return;

  std::optional<ScaleBlocks> stated;
  if (found.stated_group_size && !has_fixed_blocks()) stated = ScaleBlocks{1, *found.stated_group_size};
  if (found.stated_scheme && !has_fixed_blocks()) stated = found.stated_scheme->blocks;
  const std::optional<ScaleBlocks> fitting = blocks_that_fit(spec.shape, layer.k, layer.n, stated);
  const ScaleBlocks blocks = fitting.value_or(stated.value_or(usual.blocks));
  layer.row.block_outputs = blocks.rows;
  layer.group_size = blocks.channels;
  layer.groups = group_count(layer.k, blocks.channels);
  if (fitting) layer.row.scale_axes = static_cast<int>(spec.shape.size());
}

StoredLayer RowFormat::outline(const FoundLayer& found) const {
  StoredLayer layer{.format = this, .bits = usual.bits, .row = {.element = usual.element}};
  read_codes(found, layer);
  const RowNames own = names(layer.row.convention);
  if (layer.row.convention != Convention::kGptOss && found.has(own.codes) &&
      found.tensors->at(own.codes).shape.size() > 2)
    throw Unsupported(fmt::format("{} with a leading axis of experts cannot be read", name));
  read_scales(found, layer);

  if (usual.element == Element::Kind::kInteger && found.has(kZeroPointsName)) {
    const bool may_be_packed = has_integer_codes && layer.row.block_outputs == 1;
    layer.row.zero_type = may_be_packed && !found.has_type(kZeroPointsName, DType::kI8) ? DType::kI32 : DType::kI8;
  }
  TensorSpecs& singles = layer.row.single_values;
  if (own.global_scale != nullptr) singles[own.global_scale] = single_value_like(found, own.global_scale, DType::kF32);
  for (const char* leaf : kInputScaleNames) {
    if (found.has(leaf)) singles[leaf] = single_value_like(found, leaf, DType::kF32);
  }
  if (found.has_type(kInputZeroPointName, DType::kI8))
    singles[kInputZeroPointName] = single_value_like(found, kInputZeroPointName, DType::kI8);
  return layer;
}

std::vector<Reading> RowFormat::readings(const FoundLayer& found) const {
  const StoredLayer layer = outline(found);
  const Index k_multiple = has_fixed_blocks() ? usual.blocks.channels : 1;
  return {{layer.bits, {layer.k}, {layer.n}, {layer.groups}, {k_multiple, 1}, layer.group_size}};
}

}  // namespace quantcheck
