#include "quant/infer/generate.hpp"

#include <chrono>
#include <random>

#include "checkpoint/values.hpp"
#include "quant/timing.hpp"

namespace quantcheck::quant {
namespace {

class Generator {
 public:
  Generator(Runtime& runtime, const Model& model, Index capacity)
      : engine_(&runtime.engine()),
        embedding_(model),
        decoder_(runtime, model.architecture),
        caches_(model.layout.modules.size()) {
    const TensorSpec cache{DType::kF16, {capacity, model.architecture.kv_heads * model.architecture.head_size}};
    for (const ModuleLayout& layout : model.layout.modules) {
      if (layout.kind == ModuleLayout::kAttention)
        caches_[modules_.size()] = {engine_->allocate(cache), engine_->allocate(cache)};
      modules_.emplace_back(runtime, layout, model.read_module(layout));
    }
  }

  // Returns the fp32 logits after the last of them.
  Tensor feed(std::span<const int> tokens) {
    const Buffer stream = engine_->upload(embedding_.embed(tokens, caches_[0].length));
    for (std::size_t i = 0; i + 1 < modules_.size(); ++i)
      decoder_.add(stream, decoder_.output(modules_[i], stream, &caches_[i]));
    Tensor logits = as_floats(
        engine_->download(decoder_.output(modules_.back(), engine_->take_rows(stream, stream.rows() - 1, 1))));
    if (!is_all_finite(logits)) {
      throw DataError(DataFault::kNotFinite,
                      fmt::format("the logits after {} tokens are not finite; `quantcheck perplexity` names the layer",
                                  caches_[0].length));
    }
    return logits;
  }

 private:
  Engine* engine_;
  Embedding embedding_;
  Decoder decoder_;
  std::vector<KvCache> caches_;
  std::vector<Module> modules_;
};

}  // namespace

int sample_token(std::span<const float> logits, const Sampling& sampling, double uniform) {
  const auto best = std::ranges::max_element(logits);
  if (sampling.temperature == 0) return static_cast<int>(best - logits.begin());
  Indices order = identity_order(std::ssize(logits));
  if (sampling.top_k != 0 || sampling.top_p < 1) {
    const Index kept = sampling.top_k == 0 ? std::ssize(order) : std::min(sampling.top_k, std::ssize(order));
    std::partial_sort(order.begin(), order.begin() + kept, order.end(),
                      [&](int a, int b) { return std::pair(logits[b], a) < std::pair(logits[a], b); });
    order.resize(kept);
  }
  std::vector<double> sums(order.size());
  double sum = 0;
  for (std::size_t i = 0; i < order.size(); ++i)
    sums[i] = sum += std::exp((logits[order[i]] - *best) / sampling.temperature);
  const auto last = std::ranges::lower_bound(sums, sampling.top_p * sum);
  return order[std::upper_bound(sums.begin(), last, uniform * *last) - sums.begin()];
}

Generation generate(Runtime& runtime, const Model& model, const std::vector<int>& prompt, const Sampling& sampling) {
  require(!prompt.empty(), "the prompt has no token");
  const Index capacity = std::ssize(prompt) + sampling.tokens - 1;
  model.architecture.require_length(capacity, "the prompt with what is to follow");
  Generator generator(runtime, model, capacity);
  std::mt19937_64 random(sampling.seed);
  Generation result;
  while (std::ssize(result.tokens) < sampling.tokens && !result.ended) {
    const bool is_first = result.tokens.empty();
    const auto start = std::chrono::steady_clock::now();
    const Tensor logits = generator.feed(is_first ? std::span(prompt) : std::span<const int>(result.tokens).last(1));
    const int token = result.tokens.emplace_back(
        sample_token({view_of<float>(logits).data(), static_cast<std::size_t>(logits.size())}, sampling,
                     std::generate_canonical<double, std::numeric_limits<double>::digits>(random)));
    result.ended = !sampling.ignores_end && std::ranges::count(model.architecture.end_tokens, token) != 0;
    if (is_first) {
      result.prompt_seconds += seconds_since(start);
    } else {
      result.later_seconds += seconds_since(start);
    }
  }
  return result;
}

}  // namespace quantcheck::quant
