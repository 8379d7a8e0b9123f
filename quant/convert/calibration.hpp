// What the calibration rows show about the inputs of a module's matrices.
#pragma once

#include "quant/model/states.hpp"

namespace quantcheck::quant {

struct InputStatistics {
  std::string layer;          // The first that has this input.
  Tensor hessian;             // fp32 [k, k], if it was asked for.
  Tensor sample;              // fp16 [tokens, k]: some tokens, evenly spread.
  Eigen::ArrayXd magnitudes;  // The mean of each channel.

  [[nodiscard]] bool was_reached() const { return (magnitudes != 0).any(); }
};

// One for each input. The Hessian is `hessian_weight` times the mean of the rows' X^T X; 0 leaves it out. Throws a
// DataError that names the layer if an activation is not finite.
std::vector<InputStatistics> calibrate(Runtime& runtime, Decoder& decoder, Module& module, const States& states,
                                       double hessian_weight);

// x W without a bias, with `x` and the result on the host.
Tensor multiply_sample(Runtime& runtime, LayerWeights layer, const Tensor& x);

}  // namespace quantcheck::quant
