#include "properties/layer_recipes.hpp"

#include "checkpoint/module_names.hpp"
#include "reference/formats/gguf/quantize.hpp"

namespace quantcheck {
namespace {

// What the simulator gets through in a few seconds.
constexpr Index kSimulatedSliceRows = 1024;
constexpr Index kSimulatedSliceColumns = 256;
constexpr Index kLeastSliceColumns = 64;

Scalars fixed_for(Index rows, Index columns) {
  return {{"k", rows},        {"n", columns},       {"weights", "normal"}, {"hessian", "correlated"},
          {"defect", "none"}, {"probe", "one_hot"}, {"rows", "needed"},    {"parallel", "none"},
          {"keep_shape", 1}};
}

// A contract without one of these axes has no activation order, or always has zero points.
bool holds_affine(const Contract& contract, const Scalars& choices, const ModelLayer& layer) {
  const Scalars& own = layer.own_choices;
  const auto agrees = [&](const char* name, const Scalar& otherwise) {
    return (choices.contains(name) ? choices.at(name) : otherwise) == own.at(name);
  };
  const bool needs_symmetry = contract.own_codes == OwnCodes::kSymmetricIntegers;
  return agrees("bits", 4) && agrees("group_size", 0) && agrees("act_order", 0) &&
         agrees("has_zeros", needs_symmetry ? Scalar(0) : own.at("has_zeros"));
}

bool takes_own_codes(const Contract& contract, const ModelLayer& layer) {
  switch (contract.own_codes) {
    case OwnCodes::kNone:
      return false;
    case OwnCodes::kExl2:
      return layer.exl2.has_value();
    case OwnCodes::kNarrow:
      // A format's dequantizer takes the same weights as its product.
      return layer.narrow && parent_of(layer.narrow->contract) == parent_of(contract.name);
    default:
      return layer.affine.has_value();
  }
}

// Groups and their order span all rows, so only columns are left out.
std::vector<Recipe> with_own_codes(const Contract& contract, const ModelLayer& layer, bool sliced,
                                   const DrawRecipes& draw) {
  if (!takes_own_codes(contract, layer)) return {};
  const bool is_exl2 = contract.own_codes == OwnCodes::kExl2;
  const bool is_affine = !is_exl2 && contract.own_codes != OwnCodes::kNarrow;
  const Index rows = layer.weights.rows();
  const Index slice = round_up(kSimulatedSliceRows * kSimulatedSliceColumns / std::max(rows, kSimulatedSliceRows) + 1,
                               kLeastSliceColumns) -
                      kLeastSliceColumns;
  Scalars fixed = fixed_for(
      rows, sliced ? std::min(layer.weights.cols(), std::max(slice, kLeastSliceColumns)) : layer.weights.cols());
  fixed.insert({{"prescale", 1.0}, {"swiglu", 0}});
  if (is_affine) fixed.insert(layer.own_choices.begin(), layer.own_choices.end());
  if (layer.narrow && !is_affine) fixed.insert(layer.narrow->choices.begin(), layer.narrow->choices.end());
  std::vector<Recipe> recipes;
  for (const Recipe& drawn : draw(fixed)) {
    Scalars choices = drawn.choices;
    if (choices.integer("k") != rows || choices.integer("n") > layer.weights.cols() ||
        (is_affine && !holds_affine(contract, choices, layer)))
      continue;
    if (is_exl2) {
      for (const auto& [name, value] : layer.own_choices) choices[name] = value;
    }
    choices["own_codes"] = 1;
    recipes.push_back({choices, drawn.seed});
  }
  return recipes;
}

}  // namespace

std::vector<Recipe> recipes_for_layer(const Contract& contract, const ModelLayer& layer, bool sliced,
                                      const DrawRecipes& draw) {
  std::vector<Recipe> recipes = with_own_codes(contract, layer, sliced, draw);
  const std::vector<Recipe> others =
      draw(fixed_for(sliced ? std::min(layer.weights.rows(), kSimulatedSliceRows) : layer.weights.rows(),
                     sliced ? std::min(layer.weights.cols(), kSimulatedSliceColumns) : layer.weights.cols()));
  for (const Recipe& recipe : others) {
    // Most of GGUF's types choose their scales by a search. Random blocks must not pass for the layer's values.
    const Scalars& choices = recipe.choices;
    const bool needs_search =
        choices.contains("weight_type") && !gguf::can_quantize(gguf::block_type(choices.text("weight_type")));
    if (!needs_search) recipes.push_back(recipe);
  }
  return recipes;
}

}  // namespace quantcheck
