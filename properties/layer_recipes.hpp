// The cases that put a real model's layer before a kernel.
#pragma once

#include "properties/recipes.hpp"

namespace quantcheck {

using DrawRecipes = std::function<std::vector<Recipe>(const Scalars& fixed)>;

// Those with a quantized layer's own codes come first. With `sliced`, they are small enough for the simulator.
std::vector<Recipe> recipes_for_layer(const Contract& contract, const ModelLayer& layer, bool sliced,
                                      const DrawRecipes& draw);

}  // namespace quantcheck
