// A model as a list of modules, and where files keep their tensors.
#pragma once

#include <optional>

#include "quant/model/architecture.hpp"

namespace quantcheck::quant {

struct MatrixLayout {
  std::string role;  // Its name in a Llama, such as "q_proj".
  int input = 0;     // Matrices of a module with the same number have the same input, and so one Hessian.
  Index k = 0;
  Index n = 0;
  std::string stored;      // The layer that holds it, perhaps beside others.
  Index first_column = 0;  // In that.
  Index stored_n = n;
  bool input_rows = false;  // Whether its plain weight is stored [K, N].
  bool may_have_bias = false;

  [[nodiscard]] bool is_fused() const { return stored_n != n; }
  [[nodiscard]] std::string name() const { return is_fused() ? stored + ":" + role : stored; }
};

// A norm of the residual stream, and what follows it.
struct ModuleLayout {
  enum Kind : std::uint8_t { kAttention, kMlp, kExperts, kHead };

  Kind kind;
  Index block;
  std::string key;  // As in measurement.json.
  std::string norm;
  // q, k, v, o; or gate, if there is one, up, down; or those three for each expert; or the head.
  std::vector<MatrixLayout> matrices;
  std::optional<MatrixLayout> router;   // Never quantized.
  std::vector<std::string> head_norms;  // Of the queries and the keys, or none.
  bool has_silu_experts = false;        // The grouped kernels have no other activation.

  [[nodiscard]] Index weights() const;
};

struct ModelLayout {
  std::string embedding;
  std::string positions;              // Empty with RoPE.
  std::vector<ModuleLayout> modules;  // The head is last.
};

// GPT-2 has three: OpenAI's files, the same behind "transformer.", and exllamav2's.
enum class Naming : std::uint8_t { kBare, kTransformers, kExllama };

ModelLayout lay_out_model(const Architecture& model, Naming naming);

}  // namespace quantcheck::quant
