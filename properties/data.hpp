// Expands a recipe's choices and seed into tensors.
#pragma once

#include "properties/acceptance.hpp"
#include "properties/model_layers.hpp"
#include "reference/algorithm/hessian.hpp"
#include "reference/random.hpp"
#include "reference/scaled_matrix.hpp"

namespace quantcheck {

// The axes that Data reads.
Axis weights_axis();
Axis hessian_axis();
Axis act_order_axis();
Axis defect_axis(std::vector<Scalar> defects);  // Of "nan", "infinity" and "huge".

// A choice: every zero point is the middle code, as in most checkpoints.
constexpr const char* kSymmetricLayer = "symmetric_layer";

class Data {
 public:
  // Given a real layer, weights and activations are cut from it instead; with the choice "own_codes", its first
  // columns' codes too.
  Data(const Scalars& choices, std::uint64_t seed, const ModelLayer* real_layer)
      : random(seed), choices_(&choices), real_layer_(real_layer) {}

  [[nodiscard]] const Scalars& choices() const { return *choices_; }

  // For a part of the problem, such as one expert. The choices must outlive it.
  Data part(const Scalars& choices) { return {choices, random.next(), real_layer_}; }

  // [k, n] fp16 values. Ties are placed for a grid of `bits`.
  Floats weights(int bits);
  // Plants the chosen defect in one entry; `huge` is too large to quantize.
  void spoil(Floats& values, float huge);

  Floats activations(Index tokens);  // [tokens, k] fp16 values.
  Floats hessian();                  // [k, k]
  InverseFactor<float> factor(const Floats& hessian, const Damping& damping);
  Indices row_order();  // Shuffled under "act_order".

  // With every code and zero point, and scales of both signs from subnormal to the largest.
  ScaledMatrix affine_layer(int bits, bool symmetric = false);
  float scale();
  // Gives fp16 scales further bits, as scales in fp32 have. None grows.
  void widen(Floats& scales);
  Codes codes(Index rows, Index columns, int bits);

  [[nodiscard]] bool is_real() const { return real_layer_ != nullptr; }
  [[nodiscard]] const ModelLayer* own_codes() const { return choices_->contains("own_codes") ? real_layer_ : nullptr; }

  Random random;

 private:
  [[nodiscard]] Codes stored_fields(const Codes& zeros, int bits) const;
  Floats real_slice(Index rows, Index columns);
  float weight(const std::string& kind, int bits, double column_scale);

  const Scalars* choices_;
  const ModelLayer* real_layer_;
};

}  // namespace quantcheck
