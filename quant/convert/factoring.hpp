// From a Hessian to what error feedback needs.
#pragma once

#include "device/engine/engine.hpp"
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

}  // namespace quantcheck::quant
