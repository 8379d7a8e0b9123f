// Follows the ranges of values through a layer of experts (docs/experts.md):
//
//   x --> [quantizer] --> first product --> activation --> [quantizer] --> second product --> sum of a token's routes
#pragma once

#include "properties/products/judge.hpp"
#include "reference/formats/operand.hpp"

namespace quantcheck {

struct LayerOfExperts {
  enum class Activation : std::uint8_t { kSilu, kGptOss };

  Product first;   // Its x is not quantized yet. Each product has a row for each route.
  Product second;  // Without its x.
  Activation activation = Activation::kSilu;
  std::optional<OperandScheme> quantizer;  // Of both products' x: symmetric, with a scale from the largest magnitude.

  // One right answer.
  [[nodiscard]] Doubles result() const;
  // `second`, with the x that it has on the way to that answer.
  [[nodiscard]] Product second_with_x() const;
  // That answer, from such a product.
  [[nodiscard]] Doubles result_from(const Product& second_product) const;
  // All right answers, rounded as y is. Throws Unsupported if something overflows on the way.
  [[nodiscard]] AllowedProducts allowed() const;
};

Certainty judge_layer(const LayerOfExperts& layer, const Doubles& y);

}  // namespace quantcheck
