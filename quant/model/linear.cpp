#include "quant/model/linear.hpp"

#include <chrono>

#include "checkpoint/values.hpp"
#include "quant/model/product_form.hpp"
#include "quant/timing.hpp"

namespace quantcheck::quant {

Buffer apply_in_pieces(Runtime& runtime, const Buffer& x, Index columns,
                       const std::function<Buffer(const Buffer&)>& apply) {
  const Index most = runtime.options.most_product_rows;
  if (most == 0 || x.rows() <= most) return apply(x);
  Engine& engine = runtime.engine();
  Buffer y = engine.allocate({DType::kF16, {x.rows(), columns}});
  for (Index first = 0; first < x.rows(); first += most) {
    const Index count = std::min(most, x.rows() - first);
    engine.copy_rows(apply(engine.take_rows(x, first, count)), 0, y, first, count);
  }
  return y;
}

Linear::Linear(Runtime& runtime, const LayerWeights& weights)
    : runtime_(&runtime),
      use_(&runtime.layers[weights.name]),
      columns_(weights.n),
      packed_(weights.packed),
      input_codes_(weights.input_codes) {
  Engine& engine = runtime.engine();
  const bool has_bias = weights.bias.size() != 0;
  if (has_bias) tensors_["bias"] = engine.upload(packed_ ? as_halves(weights.bias) : weights.bias);
  if (!weights.packed) {
    scalars_ = {{"k", weights.k}, {"n", weights.n}, {"has_bias", has_bias ? 1 : 0}};
    tensors_["weight"] = engine.upload(weights.weight());
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  ProductForm form = choose_form(*weights.packed, weights, runtime);
  use_->repack_seconds += seconds_since(start);
  contract_ = std::move(form.contract);
  scalars_ = std::move(form.scalars);
  scalars_["dtype"] = "f16";
  batched_ = form.is_batched;
  if (batched_) {
    scalars_.insert({{"batch", 1},
                     {"strided", 0},
                     {"row_stride", weights.k},
                     {"bias_dtype", has_bias ? "f16" : "none"},
                     {"swiglu", 0},
                     {"out_n", weights.n}});
  } else {
    scalars_.insert({{"has_bias", has_bias ? 1 : 0}, {"x_dtype", "f16"}, {"strided", 0}, {"row_stride", 0}});
  }
  for (const auto& [name, tensor] : form.tensors) tensors_[name] = engine.upload(tensor);
}

Scalars Linear::scalars_for(Index rows) const {
  Scalars scalars = scalars_;
  scalars["m"] = rows;
  if (batched_) scalars.insert({{"sequence", rows}, {"batch_stride", rows * scalars.integer("k")}});
  return scalars;
}

Buffer Linear::multiply(const Buffer& x) {
  Engine& engine = runtime_->engine();
  Buffer y = engine.allocate({DType::kF16, {x.rows(), columns_}});
  const Buffer batch = batched_ ? x.viewed_as({1, x.rows(), x.columns()}) : x;
  Operands operands{reads("x", batch), writes("y", y)};
  for (const auto& [name, buffer] : tensors_) operands.push_back(reads(name.c_str(), buffer));
  Operation& operation =
      operation_.for_rows(x.rows(), engine, contract_.c_str(), [&] { return scalars_for(x.rows()); });
  operation.run(operands, &prepared_);
  use_->kernels.insert(operation.kernel_name());
  use_->repack_seconds += std::exchange(prepared_.seconds, 0);
  return y;
}

// On the host, by the reference. What has overflowed already is left for the check that names its layer.
Buffer Linear::through_codes(const Buffer& x, const InputCodes& codes) {
  Engine& engine = runtime_->engine();
  Tensor values = as_floats(engine.download(x));
  if (!is_all_finite(values)) return x;
  view_of<float>(values) = round_activations(view_of<float>(values), codes.scheme, codes.given);
  return engine.upload(as_halves(std::move(values)));
}

Buffer Linear::apply(const Buffer& x) {
  if (input_codes_) return multiply(through_codes(x, *input_codes_));
  if (!packed_) return multiply(x);
  return apply_in_pieces(*runtime_, x, columns_, [&](const Buffer& piece) { return multiply(piece); });
}

}  // namespace quantcheck::quant
