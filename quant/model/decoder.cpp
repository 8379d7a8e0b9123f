#include "quant/model/decoder.hpp"

#include "checkpoint/values.hpp"
#include "quant/model/routing.hpp"

namespace quantcheck::quant {
namespace {

Scalars token_scalars(const Buffer& x, Scalars more = {}) {
  more.insert({{"m", x.rows()}, {"k", x.columns()}});
  return more;
}

Index is_given(const Buffer& buffer) { return buffer.memory == nullptr ? 0 : 1; }

}  // namespace

Module::Module(Runtime& runtime, const ModuleLayout& own, const ModuleWeights& weights)
    : layout(&own),
      norm_weight(runtime.engine().upload(weights.norm_weight)),
      norm_bias(upload_if_any(runtime.engine(), weights.norm_bias)) {
  if (weights.router) router.emplace(runtime, *weights.router);
  if (own.has_silu_experts) stacked_experts = stack_experts(runtime, weights.layers);
  if (stacked_experts == nullptr) {
    for (const LayerWeights& layer : weights.layers) linears.emplace_back(runtime, layer);
  }
  for (const Tensor& weight : weights.head_norms) head_norms.push_back(runtime.engine().upload(weight));
}

Buffer Decoder::normalise(const Module& module, const Buffer& stream) {
  Buffer y = engine_->allocate({DType::kF16, stream.spec.shape});
  const auto scalars = [&] {
    return token_scalars(
        stream,
        {{"epsilon", model_->epsilon}, {"centred", model_->is_gpt2 ? 1 : 0}, {"has_bias", is_given(module.norm_bias)}});
  };
  norm_.for_rows(stream.rows(), *engine_, "model.norm", scalars)
      .run({reads("x", stream), reads("weight", module.norm_weight), reads("bias", module.norm_bias), writes("y", y)});
  return y;
}

// Each head counts as a token of its own. The norm reads fp32, which adding to zeros gives.
Buffer Decoder::normalise_heads(const Buffer& x, const Buffer& weight) {
  const Buffer wide = engine_->zeros({DType::kF32, x.spec.shape});
  Operation(*engine_, "model.residual", token_scalars(x)).run({changes("stream", wide), reads("update", x)});
  const Buffer heads = wide.viewed_as({x.spec.elements() / model_->head_size, model_->head_size});
  const Buffer y = engine_->allocate({DType::kF16, heads.spec.shape});
  Operation(*engine_, "model.norm",
            token_scalars(heads, {{"epsilon", model_->epsilon}, {"centred", 0}, {"has_bias", 0}}))
      .run({reads("x", heads), reads("weight", weight), writes("y", y)});
  return y.viewed_as(x.spec.shape);
}

// The angles are rounded to fp32, as the models were trained.
void Decoder::rotate(const Buffer& x, Index past, RepeatedOperation& operation) {
  if (cosines_.memory == nullptr || cosines_.rows() != x.rows() || tables_past_ != past) {
    const std::vector<float> frequencies = model_->rope.frequencies(model_->head_size, past + x.rows());
    const Floats angles = tabulate<float>(x.rows(), std::ssize(frequencies), [&](Index row, Index pair) {
      return static_cast<float>(past + row) * frequencies[pair];
    });
    cosines_ = engine_->upload(to_tensor<double>(DType::kF32, angles.cast<double>().array().cos()));
    sines_ = engine_->upload(to_tensor<double>(DType::kF32, angles.cast<double>().array().sin()));
    tables_past_ = past;
  }
  operation
      .for_rows(x.rows(), *engine_, "model.rope", [&] { return token_scalars(x, {{"head_size", model_->head_size}}); })
      .run({changes("x", x), reads("cosines", cosines_), reads("sines", sines_)});
}

Buffer Decoder::attend(Module& module, const Buffer& x, KvCache* cache) {
  Buffer queries = module.linears[0].apply(x);
  Buffer keys = module.linears[1].apply(x);
  Buffer values = module.linears[2].apply(x);
  const Index past = cache == nullptr ? 0 : cache->length;
  const Index length = past + x.rows();
  if (!module.head_norms.empty()) {
    queries = normalise_heads(queries, module.head_norms[0]);
    keys = normalise_heads(keys, module.head_norms[1]);
  }
  if (!model_->is_gpt2) {
    rotate(queries, past, query_rope_);
    rotate(keys, past, key_rope_);
  }
  if (cache != nullptr) {
    engine_->copy_rows(keys, 0, cache->keys, past, x.rows());
    engine_->copy_rows(values, 0, cache->values, past, x.rows());
    cache->length = length;
    keys = cache->keys.viewed_as({length, keys.columns()});
    values = cache->values.viewed_as({length, values.columns()});
  }
  Buffer y = engine_->allocate(queries.spec);
  const Architecture::Block& block = model_->blocks[module.layout->block];
  Operation(*engine_, "model.attention",
            token_scalars(queries, {{"head_size", model_->head_size},
                                    {"kv_k", keys.columns()},
                                    {"length", length},
                                    {"window", block.window},
                                    {"scale", block.score_scale}}))
      .run({reads("queries", queries), reads("keys", keys), reads("values", values), writes("y", y)});
  return y;
}

Buffer Decoder::activate(const Buffer& x, const Buffer& up) {
  Buffer y = engine_->allocate(x.spec);
  activation_
      .for_rows(x.rows(), *engine_, "model.activation",
                [&] { return token_scalars(x, {{"function", model_->activation}, {"gated", is_given(up)}}); })
      .run({reads("x", x), reads("up", up), writes("y", y)});
  return y;
}

Routes Decoder::route(Linear& router, const Buffer& x) {
  const Buffer logits = router.apply(x);
  const Shape shape{x.rows(), model_->experts_per_token};
  Routes routes{engine_->allocate({DType::kI32, shape}), engine_->allocate({DType::kF32, shape})};
  const auto scalars = [&]() -> Scalars {
    return {{"m", x.rows()},
            {"experts", model_->experts},
            {"top_k", model_->experts_per_token},
            {"renormalize", 1},
            {"dtype", "f16"}};
  };
  route_.for_rows(x.rows(), *engine_, "moe.route", scalars)
      .run({reads("logits", logits), writes("topk_ids", routes.ids), writes("topk_weights", routes.weights)});
  return routes;
}

Buffer Decoder::consult_experts(Module& module, Linear& router, const Buffer& x) {
  if (module.stacked_experts == nullptr) return consult_each_expert(module, route(router, x), x, nullptr);
  return apply_in_pieces(*runtime_, x, x.columns(), [&](const Buffer& piece) {
    return module.stacked_experts->apply(piece, route(router, piece));
  });
}

// The host gathers each expert's tokens, and weights and adds the results.
Buffer Decoder::consult_each_expert(Module& module, const Routes& routes, const Buffer& x, const Tap& tap) {
  const Tensor tokens = engine_->download(x);
  const std::vector<Assignment> assignments = assign_tokens(*engine_, routes, model_->experts);
  Tensor sums({DType::kF32, x.spec.shape});
  for (int expert = 0; expert < model_->experts; ++expert) {
    const Assignment& own = assignments[expert];
    if (own.tokens.empty()) continue;
    Linear* linears = &module.linears.at(3 * expert);
    const Buffer input = engine_->upload(own.gather(tokens));
    const Buffer gate = linears[0].apply(input);
    const Buffer mixed = activate(gate, linears[1].apply(input));
    if (tap) {
      tap(2 * expert, input);
      tap(2 * expert + 1, mixed);
    } else {
      own.add_weighted(engine_->download(linears[2].apply(mixed)), sums);
    }
  }
  return tap ? Buffer() : engine_->upload(as_halves(std::move(sums)));
}

Buffer Decoder::mix(Module& module, const Buffer& x, KvCache* cache) {
  if (module.layout->kind == ModuleLayout::kHead) return x;
  if (module.layout->kind == ModuleLayout::kAttention) return attend(module, x, cache);
  const Buffer first = module.linears[0].apply(x);
  return activate(first, model_->is_gpt2 ? Buffer() : module.linears[1].apply(x));
}

Buffer Decoder::output(Module& module, const Buffer& stream, KvCache* cache) {
  const Buffer x = normalise(module, stream);
  return module.router ? consult_experts(module, *module.router, x)
                       : module.linears.back().apply(mix(module, x, cache));
}

void Decoder::observe(Module& module, const Buffer& stream, const Tap& tap) {
  const Buffer x = normalise(module, stream);
  if (module.router) {
    consult_each_expert(module, route(*module.router, x), x, tap);
    return;
  }
  tap(0, x);
  if (module.layout->kind != ModuleLayout::kHead) tap(1, mix(module, x, nullptr));
}

void Decoder::add(const Buffer& stream, const Buffer& update) {
  residual_.for_rows(stream.rows(), *engine_, "model.residual", [&] { return token_scalars(stream); })
      .run({changes("stream", stream), reads("update", update)});
}

}  // namespace quantcheck::quant
