// One layer's tensors, in a model's files or on their own.
#pragma once

#include "checkpoint/config.hpp"
#include "checkpoint/model_files.hpp"

namespace quantcheck {

std::string tensor_name(const StoredLayer& layer, const std::string& leaf);
TensorMap read_layer(const ModelFiles& files, const StoredLayer& layer);
// A layer on its own, whose format is known. Throws an InputError unless its tensors fit that and the settings.
StoredLayer recognise_layer(const WeightFormat& format, const Settings& settings, const TensorMap& tensors);

}  // namespace quantcheck
