// The linear layers of a real model, quantized or not, for --model.
#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "reference/formats/exl2/layout.hpp"
#include "reference/scalars.hpp"

namespace quantcheck {

// A layer as a product with quantized activations takes it.
struct NarrowLayer {
  std::string contract;
  Scalars choices;
  ScaledMatrix values;  // Each column has scales of its own.
  Tensor blocks;        // GGUF's rows, in place of those.
};

struct ModelLayer {
  std::string name;
  Floats weights;  // [K, N]
  // If it is quantized, its own codes in one of these two forms, and the choices that describe them.
  std::optional<ScaledMatrix> affine;
  std::optional<exl2::Layer> exl2;
  Scalars own_choices;
  std::optional<NarrowLayer> narrow;
};

// `path` is a safetensors file or a folder of them. Picks up to `count` layers by the seed, each of another shape
// while there are any.
std::vector<ModelLayer> load_model_layers(const std::filesystem::path& path, int count, std::uint64_t seed);
// Of all its layers, as [K, N]. Reads no weights.
std::set<Shape> model_layer_shapes(const std::filesystem::path& path);

}  // namespace quantcheck
