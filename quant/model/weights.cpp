#include "quant/model/weights.hpp"

#include <fmt/ranges.h>

#include "checkpoint/columns.hpp"
#include "checkpoint/values.hpp"
#include "device/ordered_work.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck::quant {
namespace {

Architecture read_architecture(const std::filesystem::path& folder) {
  require(std::filesystem::is_directory(folder), "{}: there is no such folder", folder.string());
  const std::filesystem::path path = folder / "config.json";
  const nlohmann::ordered_json config = read_json(path);
  Architecture model = reading(path.string(), [&] { return parse_architecture(config); });
  if (const std::filesystem::path generation = folder / "generation_config.json"; std::filesystem::exists(generation)) {
    const nlohmann::ordered_json settings = read_json(generation);
    model.end_tokens = reading(generation.string(), [&] { return parse_end_tokens(settings); });
  }
  return model;
}

Naming naming_in(const ModelFiles& files) {
  if (files.has("wte.weight")) return Naming::kBare;
  return files.has("model.embed_tokens.weight") ? Naming::kExllama : Naming::kTransformers;
}

Tensor finite_halves(Tensor stored, const std::string& name) {
  Tensor halves = as_halves(std::move(stored));
  if (!is_all_finite(halves))
    throw DataError(DataFault::kNotFinite,
                    fmt::format("{} has a value that is not finite, or too large for fp16", name));
  return halves;
}

// [N, K], in the type that the format's own code computes.
Tensor expand_layer(const ModelFiles& files, const StoredLayer& layer) {
  const TensorMap stored = quantcheck::read_layer(files, layer);
  Tensor weight({layer.format->dequantized_type(layer), {layer.n, layer.k}});
  const auto expand = [&](std::size_t i) {
    const Index first = static_cast<Index>(i) * kColumnGranule;
    const Index count = std::min(kColumnGranule, layer.n - first);
    return to_tensor<float>(weight.dtype(),
                            row_format_of(layer)->weights_of_outputs(layer, stored, first, count).transpose());
  };
  auto next = weight.bytes().begin();
  run_in_order(ceil_div(layer.n, kColumnGranule), static_cast<int>(std::thread::hardware_concurrency()), expand,
               [&](std::size_t /*i*/, const Tensor& rows) {
                 next = std::ranges::copy(rows.bytes(), next).out;
                 return true;
               });
  return weight;
}

// Empty if the input stays as it is, or if the layer lacks the scale that calibration should have left.
std::optional<InputCodes> input_codes_of(const Checkpoint& checkpoint, const StoredLayer& layer) {
  const ModuleScheme* scheme = checkpoint.config.scheme_of(layer.name);
  if (scheme == nullptr || !scheme->activations) return std::nullopt;
  InputCodes codes{*scheme->activations};
  if (!scheme->is_calibrated) return codes;

  const auto has = [&](const char* leaf) { return layer.row.single_values.contains(leaf); };
  const auto value_of = [&](const char* leaf) { return checkpoint.files.read(tensor_name(layer, leaf)).at(0); };
  const auto* leaf = std::ranges::find_if(kInputScaleNames, has);
  if (leaf == kInputScaleNames.end()) return std::nullopt;
  const auto scale = static_cast<float>(value_of(*leaf));
  require(std::isfinite(scale) && scale > 0, "{} is {}, and must be a positive number", tensor_name(layer, *leaf),
          scale);
  if (codes.scheme.narrow_scales == DType::kF8E4M3) {
    codes.given.global_divisor = is_divisor(*leaf) ? scale : 1 / scale;
  } else {
    codes.given.scale = scale;
    if (has(kInputZeroPointName)) codes.given.zero_point = static_cast<int>(value_of(kInputZeroPointName));
  }
  return codes;
}

}  // namespace

LayerWeights LayerWeights::plain(std::string name, Tensor weight, Tensor bias) {
  LayerWeights layer{.name = std::move(name), .k = weight.shape()[0], .n = weight.shape()[1], .bias = std::move(bias)};
  layer.tensors["weight"] = std::move(weight);
  return layer;
}

LayerWeights read_packed(const ModelFiles& files, const StoredLayer& layer, const MatrixLayout& matrix) {
  LayerWeights weights{matrix.name(), matrix.k, matrix.n, layer, read_layer(files, layer)};
  if (matrix.is_fused()) {
    weights.tensors = slice_packed(layer, weights.tensors, matrix.first_column, matrix.n);
    weights.packed->n = matrix.n;
  }
  if (matrix.may_have_bias && files.has(layer.name + ".bias"))
    weights.bias = slice_columns(as_floats(files.read(layer.name + ".bias")), matrix.first_column, matrix.n);
  return weights;
}

Model::Model(const std::filesystem::path& folder)
    : architecture(read_architecture(folder)),
      checkpoint(folder),
      layout(lay_out_model(architecture, naming_in(checkpoint.files))) {
  require(!checkpoint.files.files().empty() || checkpoint.has(Remark::kDamaged), "{} holds no .safetensors file",
          folder.string());
  // Models that were made deeper have layers of zeros.
  for (Remark& remark : checkpoint.remarks) {
    if (remark.kind == "all_zero") remark.severity = Remark::kMislabelled;
  }
  if (checkpoint.has(Remark::kDamaged)) checkpoint.require_decodable();
  if (expanded_layer(layout.embedding) == nullptr) {
    require_tensor(layout.embedding + ".weight", {architecture.vocabulary, architecture.hidden});
  } else {
    require_matrix({"embedding", 0, architecture.hidden, architecture.vocabulary, layout.embedding});
  }
  if (architecture.is_gpt2) require_tensor(layout.positions + ".weight", {architecture.context, architecture.hidden});
  has_own_head_ = !architecture.tied_head || checkpoint.layers.contains("lm_head") || stores_another_head();
  for (const ModuleLayout& module : layout.modules) {
    for (const std::string& norm : module.head_norms) require_tensor(norm + ".weight", {architecture.head_size});
    require_tensor(module.norm + ".weight", {architecture.hidden});
    if (architecture.is_gpt2) require_tensor(module.norm + ".bias", {architecture.hidden});
    if (module.kind == ModuleLayout::kHead && !has_own_head()) continue;
    for (const MatrixLayout& matrix : module.matrices) require_matrix(matrix);
    if (const auto& router = module.router) require_matrix(*router);
  }
}

// `transformers` 5 ties a head that is stored only if it is a copy of the embedding.
bool Model::stores_another_head() const {
  if (!checkpoint.files.has("lm_head.weight")) return false;
  require_tensor("lm_head.weight", {architecture.vocabulary, architecture.hidden});
  return squared_distance(read_weight("lm_head"), read_weight(layout.embedding)) != 0;
}

std::vector<std::string> Model::warnings() const {
  std::vector<std::string> all;
  const auto mislabelled = std::ranges::find(checkpoint.remarks, Remark::kMislabelled, &Remark::severity);
  if (mislabelled != checkpoint.remarks.end())
    all.push_back(fmt::format("{}: {}. Going by the tensors; `quantcheck inspect` says more", mislabelled->subject,
                              mislabelled->evidence));
  if (architecture.tied_head && has_own_head() && !checkpoint.layers.contains("lm_head"))
    all.emplace_back(
        "config.json sets tie_word_embeddings, but lm_head.weight is not the embedding. It is used as it is stored");

  for (const ModuleLayout& module : layout.modules) {
    for (const MatrixLayout& matrix : module.matrices) {
      const std::string bias = matrix.stored + ".bias";
      // AutoGPTQ stores a bias of zeros for every layer.
      if (matrix.may_have_bias || !checkpoint.files.has(bias) || sum_of_squares(checkpoint.files.read(bias)) == 0)
        continue;
      all.push_back(bias +
                    " and its like are ignored, as in transformers: config.json (attention_bias, mlp_bias) gives that "
                    "layer no bias");
      return all;
    }
  }
  return all;
}

std::vector<std::string> Model::notes_on_activations() const {
  Index quantized = 0;
  Index left = 0;
  for (const auto& [name, layer] : checkpoint.layers) {
    const ModuleScheme* scheme = checkpoint.config.scheme_of(name);
    const bool is_asked_for = scheme == nullptr
                                  ? layer.is(w8a8_format()) || layer.is(fp8_format()) || layer.is(nvfp4_format())
                                  : scheme->activations.has_value();
    if (is_asked_for) ++(input_codes_of(checkpoint, layer) ? quantized : left);
  }
  std::vector<std::string> notes;
  if (quantized != 0)
    notes.push_back(
        fmt::format("Activations are quantized as the checkpoint says in {} of its {} layers, and multiplied as fp16",
                    quantized, checkpoint.layers.size()));
  if (left != 0)
    notes.push_back(
        fmt::format("Activations stay 16-bit in {} of its {} layers, for which it lacks a scheme or a scale", left,
                    checkpoint.layers.size()));
  for (const QuantConfig& config : checkpoint.config.quantization) {
    if (!config.schemes || config.schemes->others_quantized.empty()) continue;
    notes.push_back(fmt::format("These stay 16-bit, although {} quantizes them: {}", config.file,
                                fmt::join(config.schemes->others_quantized, ", ")));
    break;
  }
  return notes;
}

const StoredLayer* Model::expanded_layer(const std::string& module) const {
  const auto found = checkpoint.layers.find(module);
  return found != checkpoint.layers.end() && row_format_of(found->second) != nullptr ? &found->second : nullptr;
}

void Model::require_tensor(const std::string& name, const Shape& shape) const {
  require(checkpoint.files.has(name), "{}: the tensor '{}' is in none of its files; is a shard missing?",
          checkpoint.folder.string(), name);
  const TensorSpec& spec = checkpoint.files.spec(name);
  const bool is_float = spec.dtype == DType::kF16 || spec.dtype == DType::kBF16 || spec.dtype == DType::kF32;
  require(is_float && spec.shape == shape,
          "{}: the tensor '{}' is {}, and config.json calls for fp16, bf16 or fp32 [{}]", checkpoint.folder.string(),
          name, spec.describe(), fmt::join(shape, ", "));
}

void Model::require_matrix(const MatrixLayout& matrix) const {
  const auto found = checkpoint.layers.find(matrix.stored);
  if (found == checkpoint.layers.end()) {
    require_tensor(matrix.stored + ".weight",
                   matrix.input_rows ? Shape{matrix.k, matrix.stored_n} : Shape{matrix.stored_n, matrix.k});
    if (has_bias(matrix)) require_tensor(matrix.stored + ".bias", {matrix.stored_n});
    return;
  }
  const StoredLayer& layer = found->second;
  require(layer.holds(matrix.k, matrix.stored_n) && (!layer.bias || layer.bias->elements() >= matrix.stored_n),
          "{}: {} is {}, and config.json calls for K = {}, N = {}", checkpoint.folder.string(), layer.name,
          layer.describe(), matrix.k, matrix.stored_n);
}

Tensor Model::read_weight(const std::string& module) const {
  const StoredLayer* layer = expanded_layer(module);
  return layer == nullptr ? checkpoint.files.read(module + ".weight") : expand_layer(checkpoint.files, *layer);
}

Tensor Model::read_vector(const std::string& name) const {
  return checkpoint.files.has(name) ? as_floats(finite_halves(checkpoint.files.read(name), name)) : Tensor();
}

LayerWeights Model::read_layer(const MatrixLayout& matrix) const {
  const StoredLayer* expanded = expanded_layer(matrix.stored);
  if (expanded == nullptr && checkpoint.layers.contains(matrix.stored))
    return read_packed(checkpoint.files, checkpoint.layers.at(matrix.stored), matrix);
  const std::string& stored = matrix.role == "lm_head" && !has_own_head() ? layout.embedding : matrix.stored;
  Tensor weight = finite_halves(read_weight(stored), stored + ".weight");
  if (expanded != nullptr || !matrix.input_rows) weight = transposed_halves(weight);
  if (matrix.is_fused()) weight = slice_columns(weight, matrix.first_column, matrix.n);
  const Tensor bias = has_bias(matrix) ? read_vector(stored + ".bias") : Tensor();
  LayerWeights layer = LayerWeights::plain(
      matrix.name(), std::move(weight), bias.size() == 0 ? bias : slice_columns(bias, matrix.first_column, matrix.n));
  if (expanded != nullptr) layer.input_codes = input_codes_of(checkpoint, *expanded);
  return layer;
}

ModuleWeights Model::read_module(const ModuleLayout& module) const {
  ModuleWeights weights{read_vector(module.norm + ".weight"),
                        architecture.is_gpt2 ? read_vector(module.norm + ".bias") : Tensor()};
  for (const MatrixLayout& matrix : module.matrices) weights.layers.push_back(read_layer(matrix));
  if (module.router) weights.router = read_layer(*module.router);
  for (const std::string& norm : module.head_norms) weights.head_norms.push_back(read_vector(norm + ".weight"));
  return weights;
}

Embedding::Embedding(const Model& model)
    : tokens_(finite_halves(model.read_weight(model.layout.embedding), model.layout.embedding + ".weight")),
      positions_(model.layout.positions.empty()
                     ? Tensor()
                     : finite_halves(model.read_weight(model.layout.positions), model.layout.positions + ".weight")) {}

Tensor Embedding::embed(std::span<const int> tokens, Index past) const {
  Tensor stream({DType::kF32, {std::ssize(tokens), tokens_.shape()[1]}});
  auto rows = view_of<float>(stream);
  for (Index i = 0; i < rows.rows(); ++i) rows.row(i) = view_of<Half>(tokens_).row(tokens[i]).cast<float>();
  if (positions_.size() != 0) rows += view_of<Half>(positions_).middleRows(past, rows.rows()).cast<float>();
  return stream;
}

}  // namespace quantcheck::quant
