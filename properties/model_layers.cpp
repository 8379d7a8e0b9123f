#include "properties/model_layers.hpp"

#include <algorithm>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/gguf/linear_layers.hpp"
#include "checkpoint/module_names.hpp"
#include "reference/formats/exl2/format.hpp"
#include "reference/formats/operand.hpp"
#include "reference/formats/row_format.hpp"
#include "reference/random.hpp"

namespace quantcheck {
namespace {

bool is_linear_layer(const std::string& name, const TensorSpec& spec) {
  const bool plain = spec.dtype == DType::kF16 || spec.dtype == DType::kBF16 || spec.dtype == DType::kF32;
  return plain && spec.shape.size() == 2 && spec.elements() > 0 && name.ends_with("weight") &&
         !has_any(name, {"embed", "wte", "wpe", "lm_head"});
}

// As [K, N]. A quantized model's other layers are left out.
std::vector<std::pair<std::string, Shape>> find_linear_layers(const Checkpoint& model) {
  if (!model.layers.empty() || model.has(Remark::kDamaged)) model.require_decodable();
  std::vector<std::pair<std::string, Shape>> found;
  found.reserve(model.layers.size());
  for (const auto& [name, layer] : model.layers)
    found.emplace_back(name, Shape{layer.k, layer.n / std::max<Index>(1, layer.row.experts)});
  for (const auto& [name, place] : model.files.tensors()) {
    const Shape& stored = place.entry->spec.shape;
    if (model.layers.empty() && is_linear_layer(name, place.entry->spec))
      found.emplace_back(name, has_input_rows(name) ? stored : Shape{stored[1], stored[0]});
  }
  require(
      !found.empty(),
      "{} holds no linear layer: no F16, BF16 or F32 matrix other than an embedding has a name that ends in 'weight'",
      model.folder.string());
  return found;
}

Scalars exl2_choices(const exl2::Groups& groups) {
  const auto [bits, sizes, counts] = exl2::Runs(groups);
  return {{"bits", bits},
          {"group_sizes", sizes},
          {"group_counts", counts},
          {"groups", std::ssize(groups)},
          {"word_rows", exl2::total_words(groups)}};
}

// The contracts with integer codes have GPTQ's widths and fp16 scales.
bool suits_integer_contracts(const StoredLayer& layer, const ScaledMatrix& values) {
  if (row_format_of(layer) == nullptr) return true;
  const bool has_width = (layer.bits >= 2 && layer.bits <= 4) || layer.bits == kByteBits;
  return has_width && values.scales == values.scales.unaryExpr(&round_to_half);
}

// Empty if its product has no such scales.
std::optional<NarrowLayer> as_narrow_layer(const StoredLayer& stored, const TensorMap& tensors) {
  const RowFormat* format = row_format_of(stored);
  if (format == nullptr || format->has_integer_codes || stored.row.zero_type) return std::nullopt;
  NarrowLayer layer{format->name + ".matmul"};
  if (stored.bits == kByteBits) {
    const bool has_blocks = stored.row.block_outputs == kFp8Block && stored.has_group_size(kFp8Block);
    const bool is_whole =
        stored.groups == 1 && (stored.row.block_outputs == 1 || stored.row.block_outputs == kNoGroups);
    if (!has_blocks && !is_whole) return std::nullopt;
    const char* without_blocks = stored.row.block_outputs == 1 ? "channel" : "tensor";
    layer.choices = {{"weight_scaling", has_blocks ? "block" : without_blocks},
                     {"weight_dtype", stored.row.element == Element::Kind::kE5M2 ? "e5m2" : "e4m3"},
                     {"scale_format", "f32"}};
  }
  // The first expert stands for all.
  layer.values = format->decode_outputs(stored, tensors, 0, stored.n / std::max<Index>(1, stored.row.experts));
  return layer;
}

ModelLayer load_quantized_layer(const Checkpoint& model, const StoredLayer& stored) {
  const TensorMap tensors = read_layer(model.files, stored);
  ModelLayer layer{.name = stored.name, .narrow = as_narrow_layer(stored, tensors)};
  if (const Index experts = stored.row.experts) {
    layer.weights = row_format_of(stored)->weights_of_outputs(stored, tensors, 0, stored.n / experts);
    return layer;
  }
  layer.weights = dequantize(stored, tensors);
  if (stored.is(exl2_format())) {
    layer.exl2 = decode_exl2(tensors);
    layer.own_choices = exl2_choices(layer.exl2->groups);
  } else if (!stored.has_unequal_groups && stored.format->has_integer_codes) {
    ScaledMatrix values = decode(stored, tensors);
    if (!suits_integer_contracts(stored, values)) return layer;
    if (row_format_of(stored) != nullptr) values.scale_type = DType::kF16;
    layer.affine = std::move(values);
    layer.own_choices = {{"bits", stored.bits},
                         {"group_size", stored.group_size},
                         {"act_order", stored.act_order == true ? 1 : 0},
                         {"has_zeros", stored.symmetric == true ? 0 : 1}};
  }
  return layer;
}

// Up to `count` of the layers, each of another shape while there are any.
Indices pick_layers(const std::vector<Shape>& shapes, int count, std::uint64_t seed) {
  Indices order = Random(seed).permutation(std::ssize(shapes));
  std::map<Shape, int> seen;
  std::vector<int> repeats(shapes.size());
  for (const int i : order) repeats[i] = seen[shapes[i]]++;
  std::ranges::stable_sort(order, {}, [&](int i) { return repeats[i]; });
  order.resize(std::min<std::size_t>(order.size(), count));
  return order;
}

std::vector<ModelLayer> load_gguf_layers(const std::filesystem::path& path, int count, std::uint64_t seed) {
  const gguf::Model model(path);
  model.require_decodable();
  const std::vector<gguf::LinearLayer> found = gguf::linear_layers(model);
  // Layers of one shape may have several types, and each type is worth a case.
  std::vector<Shape> kinds;
  kinds.reserve(found.size());
  for (const gguf::LinearLayer& layer : found) kinds.push_back({layer.k(), layer.n(), layer.tensor->type.id});
  Random random(seed);
  std::vector<ModelLayer> layers;
  for (const int i : pick_layers(kinds, count, seed)) {
    const Index expert = random.below(found[i].experts());
    layers.push_back({found[i].name(expert), found[i].weights(expert)});
    const gguf::BlockType* type = found[i].tensor->type.blocks;
    if (type != nullptr && std::ranges::count(gguf::weight_types(), type->id, &gguf::BlockType::id) != 0)
      layers.back().narrow = {"gguf.matmul", {{"weight_type", std::string(type->name)}}, {}, found[i].blocks(expert)};
  }
  return layers;
}

}  // namespace

std::set<Shape> model_layer_shapes(const std::filesystem::path& path) {
  std::set<Shape> shapes;
  if (gguf::is_model(path)) {
    const gguf::Model model(path, {.headers_only = true});
    model.require_undamaged();
    for (const gguf::LinearLayer& layer : gguf::linear_layers(model)) shapes.insert({layer.k(), layer.n()});
    return shapes;
  }
  for (const auto& [name, shape] : find_linear_layers(Checkpoint(path, {.headers_only = true}))) shapes.insert(shape);
  return shapes;
}

std::vector<ModelLayer> load_model_layers(const std::filesystem::path& path, int count, std::uint64_t seed) {
  if (gguf::is_model(path)) return load_gguf_layers(path, count, seed);
  const bool is_plain = Checkpoint(path, {.headers_only = true}).layers.empty();
  const Checkpoint model(path, {.headers_only = is_plain});
  const auto found = find_linear_layers(model);
  std::vector<Shape> shapes;
  shapes.reserve(found.size());
  for (const auto& [name, shape] : found) shapes.push_back(shape);

  std::vector<ModelLayer> layers;
  for (const int i : pick_layers(shapes, count, seed)) {
    const std::string& name = found[i].first;
    if (is_plain) {
      const Floats stored = to_matrix<float>(model.files.read(name));
      layers.push_back({name, has_input_rows(name) ? stored : stored.transpose()});
    } else {
      layers.push_back(load_quantized_layer(model, model.layers.at(name)));
    }
    reading(path.string(), [&] { require_finite(layers.back().weights, name); });
  }
  return layers;
}

}  // namespace quantcheck
