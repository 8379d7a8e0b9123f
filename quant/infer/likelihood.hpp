// From the last residual streams to how well they predict the text.
#pragma once

#include "quant/model/states.hpp"

namespace quantcheck::quant {

// The logits of some consecutive tokens of one row.
struct LogitBlock {
  Index row;
  Index first;
  Index count;
};

// Small enough that a large vocabulary's logits fit in memory.
std::vector<LogitBlock> logit_blocks(const TokenRows& tokens);

// fp16 [count, vocabulary]. Throws a DataError if one is not finite.
Tensor logits_of(Runtime& runtime, Decoder& decoder, Module& head, const States& states, const LogitBlock& block);

Eigen::ArrayXf log_probabilities(const Tensor& logits, Index row);

// Each token but a row's last predicts the next.
class Likelihood {
 public:
  explicit Likelihood(const TokenRows& tokens) : tokens_(&tokens) {}

  void add(const LogitBlock& block, const Tensor& logits);
  [[nodiscard]] double perplexity() const { return std::exp(surprise_ / static_cast<double>(count_)); }
  [[nodiscard]] Index count() const { return count_; }

 private:
  const TokenRows* tokens_;
  double surprise_ = 0;
  Index count_ = 0;
};

// Of the first rows of `states`, as many as `tokens` has.
double perplexity_of(Runtime& runtime, Decoder& decoder, Module& head, const States& states, const TokenRows& tokens);

}  // namespace quantcheck::quant
