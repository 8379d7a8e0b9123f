// make_tiny_model DIR [CONFIG]: a seeded random model in DIR/model, and rows of tokens in DIR/tokens.safetensors.
// CONFIG is a JSON object whose fields replace those of a small Llama's or, with "model_type": "gpt2", GPT-2's.
#include <nlohmann/json.hpp>

#include "io/safetensors.hpp"
#include "quant/model/layout.hpp"
#include "reference/random.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

constexpr int kCharacters = 128;

ordered_json tiny_config(const ordered_json& changes) {
  ordered_json config =
      changes.value("model_type", "") == "gpt2"
          ? ordered_json{{"n_embd", 64}, {"n_inner", 128}, {"n_head", 4}, {"n_layer", 2}, {"n_positions", 64}}
          : ordered_json{{"model_type", "llama"},        {"hidden_size", 64},        {"intermediate_size", 128},
                         {"num_attention_heads", 4},     {"num_key_value_heads", 2}, {"num_hidden_layers", 2},
                         {"max_position_embeddings", 64}};
  config.update(
      {{"vocab_size", kCharacters + 8}, {"torch_dtype", "float16"}, {"bos_token_id", 1}, {"eos_token_id", 2}});
  config.update(changes);
  return config;
}

// Each ASCII character is a token.
ordered_json character_tokenizer() {
  ordered_json vocabulary;
  for (int code = 0; code < kCharacters; ++code) vocabulary[std::string(1, static_cast<char>(code))] = code;
  return {{"version", "1.0"},
          {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", ordered_json::array()}}},
          {"decoder", {{"type", "Fuse"}}}};
}

class TinyWeights {
 public:
  explicit TinyWeights(const ordered_json& config) : model_(quant::parse_architecture(config)) {
    const std::string type = config.at("torch_dtype");
    if (type != "float16") dtype_ = type == "bfloat16" ? DType::kBF16 : DType::kF32;
    const quant::ModelLayout layout = lay_out_model(model_, quant::Naming::kTransformers);
    add(layout.embedding + ".weight", {model_.vocabulary, model_.hidden}, model_.tied_head ? kTiedSpread : 1);
    if (model_.is_gpt2) add(layout.positions + ".weight", {model_.context, model_.hidden}, kTiedSpread);
    for (const quant::ModuleLayout& module : layout.modules) add_module(module);
  }

  TensorMap tensors;

 private:
  static constexpr double kTiedSpread = 0.25;
  static constexpr double kBiasSpread = 0.3;

  void add(const std::string& name, const Shape& shape, double spread) {
    Tensor& tensor = tensors[name] = Tensor({dtype_, shape});
    for (Index i = 0; i < tensor.size(); ++i) tensor.set(i, spread * random_.normal());
  }

  // As in trained models, a few channels are much more active than the others.
  void add_module(const quant::ModuleLayout& module) {
    Tensor& norm = tensors[module.norm + ".weight"] = Tensor({dtype_, {model_.hidden}});
    for (Index i = 0; i < norm.size(); ++i) norm.set(i, (i % 16 == 5 ? 3 : 1) * (1 + random_.uniform()) / 2);
    if (model_.is_gpt2) add(module.norm + ".bias", {model_.hidden}, kBiasSpread);
    if (module.kind == quant::ModuleLayout::kHead && model_.tied_head) return;
    for (const std::string& name : module.head_norms) {
      Tensor& weight = tensors[name + ".weight"] = Tensor({dtype_, {model_.head_size}});
      for (Index i = 0; i < weight.size(); ++i) weight.set(i, 1 + random_.uniform());
    }
    if (module.router) add(module.router->stored + ".weight", {model_.experts, model_.hidden}, kTiedSpread);
    for (const quant::MatrixLayout& matrix : module.matrices) {
      add(matrix.stored + ".weight",
          matrix.input_rows ? Shape{matrix.k, matrix.stored_n} : Shape{matrix.stored_n, matrix.k},
          1.5 / std::sqrt(static_cast<double>(matrix.k)));
      if (matrix.may_have_bias) add(matrix.stored + ".bias", {matrix.stored_n}, kBiasSpread);
    }
  }

  quant::Architecture model_;
  DType dtype_ = DType::kF16;
  Random random_{1};
};

void make_tiny_model(const std::filesystem::path& folder, const ordered_json& changes) {
  constexpr Index kRows = 4;
  constexpr Index kLength = 48;
  const ordered_json config = tiny_config(changes);
  write_json(folder / "model/config.json", config);
  write_json(folder / "model/tokenizer.json", character_tokenizer());
  write_file_atomically(folder / "model/model.safetensors",
                        serialize_safetensors(TinyWeights(config).tensors, {{"format", "pt"}}));
  Random random(2);
  const Codes tokens = tabulate<int>(kRows, kLength, [&](Index, Index) { return random.below(kCharacters); });
  write_file_atomically(folder / "tokens.safetensors",
                        serialize_safetensors({{"input_ids", to_tensor(DType::kI64, tokens)}}, {}));
}

}  // namespace
}  // namespace quantcheck

int main(int count, char** arguments) {
  try {
    quantcheck::require(count == 2 || count == 3, "usage: make_tiny_model DIR [CONFIG]");
    quantcheck::make_tiny_model(arguments[1], quantcheck::parse_json(count == 3 ? arguments[2] : "{}"));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "make_tiny_model: %s\n", error.what());
    return 2;
  }
}
