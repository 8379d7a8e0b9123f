// Sums of products between a layer's weights and its original's, from which its errors follow.
#pragma once

#include "transcode/strip.hpp"

namespace quantcheck {

// A layer's original in its file, with a row for each output.
class OriginalWeights {
 public:
  // Throws an InputError that describes it if it does not have the layer's shape.
  OriginalWeights(const ModelFiles& files, std::string name, const StoredLayer& layer);

  [[nodiscard]] Tensor rows(Index first, Index count) const;  // In fp16, bf16 or fp32.

  Index k = 0;  // Both without the layer's padding.
  Index n = 0;
  std::string name;

 private:
  const SafetensorsFile* file_;
  Index first_row_ = 0;  // Where the file fuses Q, K and V, and the layer is one of them.
  Tensor transposed_;    // If the file has a row for each input.
};

// For each of some rows or columns, with D the dequantized weights and W the original.
struct WeightSums {
  explicit WeightSums(Index size = 0) : errors(Eigen::ArrayXd::Zero(size)), products(errors), squares(errors) {}

  [[nodiscard]] double error() const;  // |D - W| / |W|
  // The same, had each row or column of W been multiplied by its own of the factors.
  [[nodiscard]] double error_with(const Eigen::ArrayXd& factors) const;
  [[nodiscard]] Eigen::ArrayXd best_factors() const;
  [[nodiscard]] double gain() const;  // The best factor for all.

  Eigen::ArrayXd errors;    // (D - W)^2
  Eigen::ArrayXd products;  // (D - W) W
  Eigen::ArrayXd squares;   // W^2
};

// Adds the rows of `found`, which are the outputs from `first` on, to their sums. W is first multiplied by
// `input_factors`, if there are any. Throws an InputError if W is not finite.
void add_output_sums(const Tensor& found, const Tensor& original, const Eigen::ArrayXf& input_factors, Index first,
                     WeightSums& sums);
// For the first `outputs` outputs.
WeightSums sum_outputs(const PackedLayer& layer, const OriginalWeights& original, const Eigen::ArrayXf& input_factors,
                       Index outputs);
WeightSums sum_inputs(const PackedLayer& layer, const OriginalWeights& original);

}  // namespace quantcheck
