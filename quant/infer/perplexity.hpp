// Scores a model on rows of text, alone or against its original. Only one module is in memory at a time.
#pragma once

#include "quant/model/states.hpp"

namespace quantcheck::quant {

struct ModuleError {
  std::string key;
  double error;  // Of its output, relative to the original's, when both get the original's input.
  bool is_attention = false;
};

struct Comparison {
  double original_perplexity = 0;
  double divergence = 0;  // KL(original || model), in nats a token.
  double agreement = 0;   // The share of tokens with the same likeliest successor.
  std::vector<ModuleError> modules;

  // The first module whose error rounding does not explain; or null.
  [[nodiscard]] const ModuleError* first_departure() const;
};

struct Score {
  double perplexity = 0;
  Index predictions = 0;
  std::optional<Comparison> comparison;
  Tensor logits;  // fp16 [rows, length, vocabulary], if they were asked for.
};

struct ScoreOptions {
  const Model* original = nullptr;
  bool keep_logits = false;
  Progress on_progress;
};

Score score_model(Runtime& runtime, const Model& model, const TokenRows& tokens, const ScoreOptions& options);

}  // namespace quantcheck::quant
