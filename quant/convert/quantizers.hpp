// One matrix through the kernels. Inputs and results are on the host, so any device can start from untouched weights.
#pragma once

#include "checkpoint/stored_layer.hpp"
#include "device/engine.hpp"
#include "reference/algorithm/exl3_quantize.hpp"
#include "reference/algorithm/hessian.hpp"

namespace quantcheck::quant {

struct Factoring {
  Damping damping;
  bool act_order = true;
  bool order_only = false;
  // Upstream's limit. A larger Hessian is ordered and permuted on the host, and so crosses to the device only once.
  Index most_entries_to_permute = 600'000'000;
};

struct Factor {
  Tensor perm;
  Tensor upper;  // Empty for plain rounding.
  Tensor diagonal;
  int retries = 0;
  exl3::FinalHessian finalised;  // EXL3's, in place of the tensors above.

  [[nodiscard]] bool feeds_back() const { return upper.size() != 0; }
};

Factor factor_hessian(Engine& engine, const Tensor& hessian, const Factoring& how);
// On the host. The Hessian may be empty; the seed gives the input signs.
Factor finalise_for_exl3(const Tensor& hessian, Index channels, double damping, std::uint64_t seed);

struct Target {
  Layout layout = Layout::kExl2;  // Or kGptq, kGptqV2, kAwqGemm or kExl3.
  exl2::Setting setting;          // EXL2 needs nothing else.
  int bits = 0;
  Index group_size = kNoGroups;
  bool symmetric = false;
  exl3::Codebook codebook = exl3::Codebook::kMul1;
  exl3::OutputScales output_scales = exl3::OutputScales::kAlways;
  std::uint64_t seed = 0;  // Of EXL3's output signs.
  bool packs = true;       // Otherwise only the weights are wanted.

  // Throws an InputError if it cannot store a matrix of that size.
  [[nodiscard]] StoredLayer layer_for(Index k, Index n) const;
};

struct Quantized {
  StoredLayer layer;
  TensorMap tensors;
  Tensor weights;  // fp16 [k, n]: what the tensors should decode to.
};

// `weights` is fp16 [k, n]. Throws a DataError for values that cannot be quantized.
Quantized quantize(Engine& engine, const Tensor& weights, const Factor& factor, const Target& target);

// By the references, to fp16 [k, n]. Throws an InputError if the tensors contradict each other.
Tensor decode_weights(const StoredLayer& layer, const TensorMap& tensors, Index k, Index n);

}  // namespace quantcheck::quant
