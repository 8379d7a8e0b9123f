// A checkpoint's quantized layers as plain fp16 weights, in one file.
#include "checkpoint/module_names.hpp"
#include "checkpoint/repack.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

// As [N, K]. EXL2 and EXL3 do not store how much is padding, so the config and a bias must show it.
Shape unpadded_shape(const Checkpoint& source, const StoredLayer& layer) {
  if (!is_exl(layer.layout)) return {layer.n, layer.k};
  const auto size = [&](const char* key, const char* gpt2_key, Index otherwise) {
    return source.config.size(key).value_or(source.config.size(gpt2_key).value_or(otherwise));
  };
  const Index hidden = size("hidden_size", "n_embd", 0);
  const Index inner = size("intermediate_size", "n_inner", 4 * hidden);
  const Index heads = std::max<Index>(1, size("num_attention_heads", "n_head", 1));
  const Index head_size = size("head_dim", "head_dim", hidden / heads);
  Shape shape{hidden, inner};
  if (is_lm_head(layer.name)) shape = {size("vocab_size", "vocab_size", 0), hidden};
  if (leaf_is(layer.name, {"gate_proj", "up_proj", "w1", "w3", "c_fc"})) shape = {inner, hidden};
  if (leaf_is(layer.name, {"q_proj"})) shape = {heads * head_size, hidden};
  if (leaf_is(layer.name, {"k_proj", "v_proj"}))
    shape = {size("num_key_value_heads", "n_head", heads) * head_size, hidden};
  if (leaf_is(layer.name, {"o_proj"})) shape = {hidden, heads * head_size};
  if (!layer.holds(layer.k, shape[0])) shape[0] = layer.bias ? layer.bias->elements() : layer.n;
  if (!layer.holds(shape[1], layer.n)) shape[1] = layer.k;
  return shape;
}

}  // namespace

void write_dequantized(const Checkpoint& source, const fs::path& file, const Progress& on_progress) {
  source.require_decodable();
  require(!fs::is_directory(file), "{} is a folder, and the output is one file", file.string());
  for (const fs::path& input : fs::directory_iterator(source.folder)) {
    const bool is_read = input.extension() == ".json" ||
                         std::ranges::count(source.files.files(), input.filename(),
                                            [](const SafetensorsFile& shard) { return shard.path().filename(); }) != 0;
    require(!is_read || !fs::exists(file) || !fs::exists(input) || !fs::equivalent(file, input),
            "{} is a part of the input", file.string());
  }
  require(!source.is_in_own_folder(file), "{} lies within the input, where loaders would take it for a shard",
          file.string());
  TensorSpecs specs;
  for (const auto& [name, layer] : source.layers)
    specs[child_of(name, "weight")] = {DType::kF16, unpadded_shape(source, layer)};
  SafetensorsWriter writer(file, specs, weights_metadata());
  std::size_t done = 0;
  for (const auto& [name, layer] : source.layers) {
    on_progress(name, done++, source.layers.size());
    const Shape shape = unpadded_shape(source, layer);
    writer.write(child_of(name, "weight"),
                 to_tensor<float>(DType::kF16, source.dequantized(name).transpose().topLeftCorner(shape[0], shape[1])));
  }
  writer.commit();
}

}  // namespace quantcheck
