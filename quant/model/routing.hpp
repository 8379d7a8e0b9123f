// Which tokens go to which expert.
#pragma once

#include "device/engine/engine.hpp"
#include "reference/matrix.hpp"

namespace quantcheck::quant {

// What moe.route gives.
struct Routes {
  Buffer ids;      // [m, top_k]
  Buffer weights;  // Likewise.
};

// One expert's share of the tokens.
struct Assignment {
  Indices tokens;
  std::vector<float> weights;

  // Its rows of fp16 [m, k].
  [[nodiscard]] Tensor gather(const Tensor& all) const;
  // Adds its fp16 outputs to their rows of the fp32 sums.
  void add_weighted(const Tensor& outputs, Tensor& sums) const;
};

// Downloads the routes, and lists them by expert.
std::vector<Assignment> assign_tokens(Engine& engine, const Routes& routes, Index experts);

}  // namespace quantcheck::quant
