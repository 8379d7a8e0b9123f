// Which tokens go to which expert.
#pragma once

#include "reference/matrix.hpp"

namespace quantcheck::quant {

// One expert's share of the tokens.
struct Assignment {
  Indices tokens;
  std::vector<float> weights;

  // Its rows of fp16 [m, k].
  [[nodiscard]] Tensor gather(const Tensor& all) const;
  // Adds its fp16 outputs to their rows of the fp32 sums.
  void add_weighted(const Tensor& outputs, Tensor& sums) const;
};

// Each token goes to the experts with the largest logits, weighted by the softmax of those.
std::vector<Assignment> route(const Tensor& logits, Index experts_per_token);

}  // namespace quantcheck::quant
