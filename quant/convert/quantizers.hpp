// One matrix through the kernels. Inputs and results are on the host, so any device can start from untouched weights.
#pragma once

#include "checkpoint/stored_layer.hpp"
#include "device/engine.hpp"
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

  [[nodiscard]] bool feeds_back() const { return upper.size() != 0; }
};

Factor factor_hessian(Engine& engine, const Tensor& hessian, const Factoring& how);

struct Target {
  Layout layout = Layout::kExl2;  // Or kGptq, kGptqV2 or kAwqGemm.
  exl2::Setting setting;          // EXL2's; the others are for the rest.
  int bits = 0;
  Index group_size = 0;
  bool symmetric = false;
  bool packs = true;  // Otherwise only the weights are wanted.
};

struct Quantized {
  StoredLayer layer;
  TensorMap tensors;
  Tensor weights;  // fp16 [k, n]: what the tensors should decode to.
};

// `weights` is fp16 [k, n]. Throws a DataError for values that cannot be quantized.
Quantized quantize(Engine& engine, const Tensor& weights, const Factor& factor, const Target& target);

}  // namespace quantcheck::quant
