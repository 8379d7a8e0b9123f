// What config.json says about a model's arithmetic. Defaults are those of `transformers`.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <vector>

#include "reference/numbers.hpp"

namespace quantcheck::quant {

struct Rope {
  std::string scaling = "default";  // Or linear, dynamic or llama3.
  double base = 0;
  double factor = 1;
  double low_frequency_factor = 0;
  double high_frequency_factor = 0;
  double original_context = 0;

  // Of each pair of a head's channels, in radians a token, once there are `length` tokens.
  [[nodiscard]] std::vector<float> frequencies(Index head_size, Index length) const;
};

struct Architecture {
  std::string type;  // As `model_type` and `architectures` spell them.
  std::string class_name;
  // GPT-2 has learned positions, LayerNorm and no gate. The others have RoPE, RMSNorm and a gate.
  bool is_gpt2 = false;
  Index vocabulary = 0;
  Index hidden = 0;
  Index inner = 0;
  Index heads = 0;
  Index kv_heads = 0;
  Index head_size = 0;
  Index context = 0;
  Index experts = 0;  // In each block, in place of its MLP.
  Index experts_per_token = 0;
  double epsilon = 0;
  std::string activation;  // As `model.activation` names it.
  bool tied_head = false;
  bool has_head_norms = false;  // Qwen3 normalises each head of the queries and the keys before RoPE.
  // `transformers` ignores any other that is stored, and takes one that is missing for 0.
  struct Biases {
    bool qkv;
    bool attention_output;
    bool mlp;
  } biases{};
  Rope rope;
  std::vector<Index> end_tokens;

  struct Block {
    Index window;  // 0 for none.
    double score_scale;
  };
  std::vector<Block> blocks;

  // Throws an InputError if learned positions end before that.
  void require_length(Index length, std::string_view what) const;
  // Empty if RoPE was trained that far.
  [[nodiscard]] std::string length_warning(Index length, std::string_view what) const;
};

// Of config.json, or of generation_config.json.
std::vector<Index> parse_end_tokens(const nlohmann::ordered_json& config);

// Throws an InputError that names a bad field, and Unsupported for another architecture.
Architecture parse_architecture(const nlohmann::ordered_json& config);

}  // namespace quantcheck::quant
