// The forward pass, a module at a time. The residual stream is fp32, and all else fp16.
#pragma once

#include "quant/model/linear.hpp"
#include "quant/model/stacked_experts.hpp"

namespace quantcheck::quant {

// A module's weights on the device.
struct Module {
  Module(Runtime& runtime, const ModuleLayout& own, const ModuleWeights& weights);

  const ModuleLayout* layout;
  Buffer norm_weight;
  Buffer norm_bias;
  std::unique_ptr<StackedExperts> stacked_experts;  // If it has those, it has no linears.
  std::vector<Linear> linears;
  std::optional<Linear> router;
  std::vector<Buffer> head_norms;
};

struct KvCache {
  Buffer keys;  // With room for all tokens to come.
  Buffer values;
  Index length = 0;
};

class Decoder {
 public:
  using Tap = std::function<void(int input, const Buffer& activations)>;

  Decoder(Runtime& runtime, const Architecture& model)
      : runtime_(&runtime), engine_(&runtime.engine()), model_(&model) {}

  // What the module adds to the stream; for the head, the logits. Without a cache, the stream begins at position 0.
  Buffer output(Module& module, const Buffer& stream, KvCache* cache = nullptr);
  // Shows the inputs of its matrices, and leaves out the last product. The module must be unquantized.
  void observe(Module& module, const Buffer& stream, const Tap& tap);
  void add(const Buffer& stream, const Buffer& update);

 private:
  Buffer normalise(const Module& module, const Buffer& stream);
  Buffer normalise_heads(const Buffer& x, const Buffer& weight);
  // From the normalised stream to the input of the last matrix.
  Buffer mix(Module& module, const Buffer& x, KvCache* cache);
  Buffer attend(Module& module, const Buffer& x, KvCache* cache);
  Routes route(Linear& router, const Buffer& x);
  Buffer consult_experts(Module& module, Linear& router, const Buffer& x);
  // With a tap, it gives nothing.
  Buffer consult_each_expert(Module& module, const Routes& routes, const Buffer& x, const Tap& tap);
  Buffer activate(const Buffer& x, const Buffer& up);
  void rotate(const Buffer& x, Index past, RepeatedOperation& operation);

  Runtime* runtime_;
  Engine* engine_;
  const Architecture* model_;
  RepeatedOperation norm_;
  RepeatedOperation query_rope_;
  RepeatedOperation key_rope_;
  RepeatedOperation activation_;
  RepeatedOperation route_;
  RepeatedOperation residual_;
  Buffer cosines_;
  Buffer sines_;
  Index tables_past_ = 0;
};

}  // namespace quantcheck::quant
