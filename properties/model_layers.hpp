// The linear layers of a real, unquantized model, for --model.
#pragma once

#include <filesystem>
#include <set>

#include "reference/matrix.hpp"

namespace quantcheck {

struct ModelLayer {
  std::string name;
  Floats weights;  // [K, N]
};

// `path` is a safetensors file or a folder of them. Picks up to `count` layers by the seed, each of another shape
// while there are any.
std::vector<ModelLayer> load_model_layers(const std::filesystem::path& path, int count, std::uint64_t seed);
// Of all its layers, as [K, N]. Reads no weights.
std::set<Shape> model_layer_shapes(const std::filesystem::path& path);

}  // namespace quantcheck
