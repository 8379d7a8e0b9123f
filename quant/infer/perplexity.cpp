#include "quant/infer/perplexity.hpp"

#include "checkpoint/values.hpp"
#include "quant/infer/likelihood.hpp"

namespace quantcheck::quant {
namespace {

// One model on its way through the text.
struct Pass {
  Pass(Runtime& runtime, const Model& own, const TokenRows& tokens)
      : model(&own),
        decoder(runtime, own.architecture),
        states(runtime, runtime.options.resident_rows),
        likelihood(tokens) {
    states.append_embedded(Embedding(own), tokens);
  }

  // An original's layers are kept apart in the report.
  Module load(Runtime& runtime, std::size_t index, const std::string& prefix = "") const {
    const ModuleLayout& layout = model->layout.modules[index];
    ModuleWeights weights = model->read_module(layout);
    for (LayerWeights& layer : weights.layers) layer.name.insert(0, prefix);
    return {runtime, layout, weights};
  }

  const Model* model;
  Decoder decoder;
  States states;
  Likelihood likelihood;
};

// The median over tokens, since a few of them have outputs a thousand times as large as the others'.
double module_error(Engine& engine, Pass& pass, Module& module, Pass& original, Module& original_module) {
  constexpr Index kTokens = 256;
  const Buffer whole = original.states.on_device(0);
  const Buffer stream = engine.take_rows(whole, 0, std::min(kTokens, whole.rows()));
  const Tensor found = engine.download(pass.decoder.output(module, stream));
  const Tensor wanted = engine.download(original.decoder.output(original_module, stream));
  std::vector<double> errors(stream.rows());
  for (Index i = 0; i < stream.rows(); ++i) {
    const double distance = squared_distance(slice_rows(found, i, 1), slice_rows(wanted, i, 1));
    errors[i] = distance == 0 ? 0 : std::sqrt(distance / sum_of_squares(slice_rows(wanted, i, 1)));
  }
  std::ranges::sort(errors);
  return errors[errors.size() / 2];
}

void compare_logits(const Tensor& found, const Tensor& wanted, double share, Comparison& comparison) {
  for (Index i = 0; i < found.shape()[0]; ++i) {
    const Eigen::ArrayXf own = log_probabilities(found, i);
    const Eigen::ArrayXf others = log_probabilities(wanted, i);
    comparison.divergence += share * (others.exp() * (others - own)).sum();
    comparison.agreement +=
        std::ranges::max_element(own) - own.begin() == std::ranges::max_element(others) - others.begin() ? share : 0;
  }
}

void require_comparable(const Model& model, const Model& original) {
  const auto sizes = [](const Architecture& a) {
    return std::tuple(a.is_gpt2, a.vocabulary, a.hidden, a.blocks.size());
  };
  require(sizes(model.architecture) == sizes(original.architecture),
          "{} has another architecture, vocabulary, width or depth than {}", original.checkpoint.folder.string(),
          model.checkpoint.folder.string());
}

}  // namespace

// Quantization gives modules of one kind errors of one order. A wrong layer stands out from them, or is wrong outright.
// The softmax magnifies rounding, so attention is also held to its own kind: in a sound 4-bit SmolLM2, the MLPs' errors
// are 0.15, and those of attention 0.3, up to 0.83.
const ModuleError* Comparison::first_departure() const {
  constexpr double kOutstanding = 4;
  constexpr double kWrongOutright = 0.7;
  constexpr double kAttentionWrongOutright = 0.95;  // An output of zeros has 1.
  constexpr double kMostMagnification = 3;
  constexpr double kHalfNoise = 0x1p-8;
  std::vector<double> all;
  std::vector<double> of_attention;
  for (const ModuleError& module : modules) {
    all.push_back(module.error);
    if (module.is_attention) of_attention.push_back(module.error);
  }
  std::ranges::sort(all);
  std::ranges::sort(of_attention);

  const double usual = all[all.size() / 2];
  // Among fewer, a wrong one could be the median itself.
  const double own_median = of_attention.size() < 3 ? usual : of_attention[of_attention.size() / 2];
  // The cap keeps a fault in all of them from passing for their usual error.
  const double usual_of_attention = std::clamp(own_median, usual, kMostMagnification * usual);
  const double limit = std::clamp(kOutstanding * usual, kHalfNoise, kWrongOutright);
  const double attention_limit = std::clamp(kOutstanding * usual_of_attention, kHalfNoise, kAttentionWrongOutright);
  const auto found = std::ranges::find_if(modules, [&](const ModuleError& module) {
    return module.error > (module.is_attention ? attention_limit : limit);
  });
  return found == modules.end() ? nullptr : &*found;
}

Score score_model(Runtime& runtime, const Model& model, const TokenRows& tokens, const ScoreOptions& options) {
  Pass pass(runtime, model, tokens);
  std::optional<Pass> original;
  Comparison comparison;
  if (options.original != nullptr) {
    require_comparable(model, *options.original);
    original.emplace(runtime, *options.original, tokens);
  }
  Score score;
  if (options.keep_logits)
    score.logits = Tensor({DType::kF16, {tokens.rows(), tokens.cols(), model.architecture.vocabulary}});
  auto kept = score.logits.bytes().begin();
  for (std::size_t index = 0; index < model.layout.modules.size(); ++index) {
    const ModuleLayout& layout = model.layout.modules[index];
    options.on_progress(layout.key, share_of(index, model.layout.modules.size()));
    Module module = pass.load(runtime, index);
    std::optional<Module> other;
    if (original) {
      other.emplace(original->load(runtime, index, "original:"));
      const double error = module_error(runtime.engine(), pass, module, *original, *other);
      comparison.modules.push_back({layout.key, error, layout.kind == ModuleLayout::kAttention});
    }
    if (layout.kind != ModuleLayout::kHead) {
      pass.states.advance(pass.decoder, module);
      if (original && other) original->states.advance(original->decoder, *other);
      continue;
    }
    for (const LogitBlock& block : logit_blocks(tokens)) {
      const Tensor logits = logits_of(runtime, pass.decoder, module, pass.states, block);
      pass.likelihood.add(block, logits);
      if (options.keep_logits) kept = std::ranges::copy(logits.bytes(), kept).out;
      if (!original || !other) continue;
      const Tensor wanted = logits_of(runtime, original->decoder, *other, original->states, block);
      original->likelihood.add(block, wanted);
      compare_logits(logits, wanted, 1 / static_cast<double>(tokens.size()), comparison);
    }
  }
  score.perplexity = pass.likelihood.perplexity();
  score.predictions = pass.likelihood.count();
  if (!original) return score;
  comparison.original_perplexity = original->likelihood.perplexity();
  score.comparison = std::move(comparison);
  return score;
}

}  // namespace quantcheck::quant
