// AWQ multiplies each input channel of a layer by a factor, and divides what produces that channel by as much: a norm's
// weight, an activation's `scales`, or the outputs of the layer before. So an AWQ layer is right if it is the original
// times the factors that the rest of the checkpoint undoes. Factors that are merely fitted would explain any scales.
#pragma once

#include "transcode/layer_sums.hpp"

namespace quantcheck {

// The name that the original has for a module's weight.
std::optional<std::string> original_name(const ModelFiles& original, const std::string& module);

// Whether AWQ may divide its outputs, for the layer that it feeds.
bool may_feed_a_layer(const std::string& module);

struct AwqComparison {
  double error = 0;
  double gain = 1;  // What is left of one factor for all its weights.
  // Another layer whose factors were used, if those look wrong and this layer's do not.
  std::string suspect;
  bool is_fitted = false;  // Nothing is known to undo its inputs' factors, so they were fitted.
};

class AwqFactors {
 public:
  AwqFactors(const Checkpoint& checkpoint, const ModelFiles& original)
      : checkpoint_(&checkpoint), original_(&original) {}

  // A layer that may feed another must come before that one.
  AwqComparison compare(const PackedLayer& layer, const OriginalWeights& original);

 private:
  [[nodiscard]] std::vector<Eigen::ArrayXf> factors_of_norms(const StoredLayer& layer) const;
  [[nodiscard]] std::vector<Eigen::ArrayXf> factors_of_feeder(const StoredLayer& layer, AwqComparison& result) const;
  [[nodiscard]] std::optional<std::string> activation_scales_beside(const StoredLayer& layer) const;
  [[nodiscard]] const StoredLayer* layer_fed_by(const StoredLayer& layer) const;

  const Checkpoint* checkpoint_;
  const ModelFiles* original_;
  struct Feeder {
    std::string name;
    Eigen::ArrayXd output_factors;
  };
  std::map<std::string, Feeder> feeders_;  // By their parent module.
};

}  // namespace quantcheck
