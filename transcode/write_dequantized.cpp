// A checkpoint's quantized layers as plain weights, in one file.
#include "checkpoint/module_names.hpp"
#include "checkpoint/values.hpp"
#include "transcode/layer_progress.hpp"
#include "transcode/repack.hpp"
#include "transcode/strip.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

// As [N, K], or [experts, N, K]. EXL2 and EXL3 do not store how much is padding, so the config and a bias must show it.
Shape unpadded_shape(const Checkpoint& source, const StoredLayer& layer) {
  if (const Index experts = layer.row.experts) return {experts, layer.n / experts, layer.k};
  if (!layer.format->describes_itself) return {layer.n, layer.k};
  Shape shape = shape_by_config(source.config, layer.name).value_or(Shape{0, 0});
  if (!layer.holds(layer.k, shape[0])) shape[0] = layer.bias ? layer.bias->elements() : layer.n;
  if (!layer.holds(shape[1], layer.n)) shape[1] = layer.k;
  return shape;
}

}  // namespace

void write_dequantized(const Checkpoint& source, const fs::path& file, std::optional<DType> type,
                       const Metadata& metadata, const Progress& on_progress) {
  source.require_decodable();
  require(!source.is_in_own_folder(file), "{} lies within the input, where loaders would take it for a shard",
          file.string());

  TensorSpecs specs;
  for (const auto& [name, layer] : source.layers)
    specs[child_of(name, "weight")] = {type.value_or(layer.format->dequantized_type(layer)),
                                       unpadded_shape(source, layer)};
  SafetensorsWriter writer(file, specs, metadata, Durability::kLeftToTheSystem);
  LayerProgress progress(source, on_progress);
  for (const auto& entry : source.layers) {
    progress.begin("dequantizing", entry.first);
    const PackedLayer layer(source, entry.first);
    const std::string name = child_of(entry.first, "weight");
    const TensorSpec& spec = specs.at(name);
    const Index columns = spec.shape.back();
    const Index rows = spec.elements() / columns;
    const Index row_bytes = spec.bytes() / rows;
    // The inspection has made sure that the weights fit their own type.
    const bool may_overflow = spec.dtype != layer.form.format->dequantized_type(layer.form);
    for_each_strip(layer.form.n, [&](Index first, Index count) {
      Tensor weights = layer.dequantized(first, count, spec.dtype);
      require(!may_overflow || is_all_finite(weights),
              "a weight of {} is too large for {}; without --dtype it is written as {}", entry.first,
              dtype_name(spec.dtype), dtype_name(layer.form.format->dequantized_type(layer.form)));
      if (columns != layer.form.k) weights = slice_columns(weights, 0, columns);
      writer.write_part(name, first * row_bytes, weights.bytes().first(std::min(count, rows - first) * row_bytes));
    });
  }
  writer.commit();
}

}  // namespace quantcheck
