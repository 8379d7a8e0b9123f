// Factoring and quantizing each move on to the next device when one runs out of memory, and stay there.
#pragma once

#include "quant/convert/quantizers.hpp"
#include "quant/runtime.hpp"

namespace quantcheck::quant {

class Fallback {
 public:
  // For each kind of work that has moved, the device that it is on.
  using Moves = std::map<std::string, std::string>;

  Fallback(Runtime& runtime, Moves earlier) : moves(std::move(earlier)), runtime_(&runtime) {}

  // Errors name the layer.
  Factor factor(const std::string& layer, const Tensor& hessian, const Factoring& how) {
    return attempt("factoring", layer, [&](Engine& engine) { return factor_hessian(engine, hessian, how); });
  }
  Quantized quantize(const std::string& layer, const Tensor& weights, const Factor& factor, const Target& target) {
    return attempt("quantizing", layer,
                   [&](Engine& engine) { return quant::quantize(engine, weights, factor, target); });
  }

  [[nodiscard]] std::string quantizing_device() const {
    return moves.contains("quantizing") ? moves.at("quantizing") : runtime_->engine().name();
  }

  Moves moves;

 private:
  template <class Work>
  std::invoke_result_t<Work, Engine&> attempt(const std::string& kind, const std::string& layer, const Work& work) {
    std::deque<Engine>& engines = runtime_->engines;
    auto engine = std::ranges::find(engines, moves.contains(kind) ? moves.at(kind) : "", &Engine::name);
    for (engine = engine == engines.end() ? engines.begin() : engine;; ++engine) {
      try {
        return reading(layer, [&] { return work(*engine); });
      } catch (const std::bad_alloc&) {
        if (engine + 1 == engines.end())
          throw Unsupported(fmt::format("{}: out of memory on {} while {}", layer, engine->name(), kind));
        moves[kind] = engine[1].name();
        runtime_->options.say(
            fmt::format("{}: out of memory on {}; {} moves to {}", layer, engine->name(), kind, engine[1].name()));
      }
    }
  }

  Runtime* runtime_;
};

}  // namespace quantcheck::quant
