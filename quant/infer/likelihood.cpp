#include "quant/infer/likelihood.hpp"

#include "checkpoint/values.hpp"

namespace quantcheck::quant {

std::vector<LogitBlock> logit_blocks(const TokenRows& tokens) {
  constexpr Index kTokens = 256;
  std::vector<LogitBlock> blocks;
  for (Index row = 0; row < tokens.rows(); ++row) {
    for (Index first = 0; first < tokens.cols(); first += kTokens)
      blocks.push_back({row, first, std::min(kTokens, tokens.cols() - first)});
  }
  return blocks;
}

Tensor logits_of(Runtime& runtime, Decoder& decoder, Module& head, const States& states, const LogitBlock& block) {
  Engine& engine = runtime.engine();
  Tensor logits =
      engine.download(decoder.output(head, engine.take_rows(states.on_device(block.row), block.first, block.count)));
  if (!is_all_finite(logits))
    throw DataError(DataFault::kNotFinite, fmt::format("lm_head: its output in row {} is not finite", block.row));
  return logits;
}

Eigen::ArrayXf log_probabilities(const Tensor& logits, Index row) {
  // Below this the powers would be subnormal, which is slow and adds nothing.
  constexpr float kNegligible = -80;
  const Tensor wide = as_floats(slice_rows(logits, row, 1));
  Eigen::ArrayXf values = view_of<float>(wide).row(0);
  values -= values.maxCoeff();
  return values - std::log(values.max(kNegligible).exp().sum());
}

void Likelihood::add(const LogitBlock& block, const Tensor& logits) {
  for (Index i = 0; i < block.count && block.first + i + 1 < tokens_->cols(); ++i, ++count_)
    surprise_ -= log_probabilities(logits, i)[(*tokens_)(block.row, block.first + i + 1)];
}

double perplexity_of(Runtime& runtime, Decoder& decoder, Module& head, const States& states, const TokenRows& tokens) {
  Likelihood likelihood(tokens);
  for (const LogitBlock& block : logit_blocks(tokens))
    likelihood.add(block, logits_of(runtime, decoder, head, states, block));
  return likelihood.perplexity();
}

}  // namespace quantcheck::quant
