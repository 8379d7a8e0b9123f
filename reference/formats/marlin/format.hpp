#pragma once

#include "reference/formats/registry.hpp"

namespace quantcheck {

// The original Marlin calls its tensors B and s. AutoAWQ gives them its own names.
struct MarlinNames {
  explicit MarlinNames(const StoredLayer& layer)
      : weights(layer.has_awq_names ? "qweight" : "B"), scales(layer.has_awq_names ? "scales" : "s") {}

  const char* weights;
  const char* scales;
};

}  // namespace quantcheck
