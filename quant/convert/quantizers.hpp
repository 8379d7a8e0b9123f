// One matrix through the kernels. Inputs and results are on the host, so any device can start from untouched weights.
#pragma once

#include "quant/convert/factoring.hpp"
#include "quant/convert/target.hpp"

namespace quantcheck::quant {

// EXL3's factor, on the host. The Hessian may be empty; the seed gives the input signs.
Factor finalise_for_exl3(const Tensor& hessian, Index channels, double damping, std::uint64_t seed);

struct Quantized {
  StoredLayer layer;
  TensorMap tensors;
  Tensor weights;  // fp16 [k, n]: what the tensors should decode to.
};

// `weights` is fp16 [k, n]. Throws a DataError for values that cannot be quantized.
Quantized quantize(Engine& engine, const Tensor& weights, const Factor& factor, const Target& target);

}  // namespace quantcheck::quant
