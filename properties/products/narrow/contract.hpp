// The products whose activations may be quantized too are one contract over different families of formats.
#pragma once

#include "properties/contract.hpp"
#include "properties/products/narrow/probes.hpp"

namespace quantcheck {

// How a family stores an operand. The tensors' names start with "weight" or "x".
struct OperandCodec {
  std::function<ScaledMatrix(const Problem& problem)> read;
  std::function<TensorMap(Data& data, const NarrowProbe& probe)> draw;
};

struct NarrowFamily {
  std::string name;
  std::string summary;
  std::vector<ScalarRole> scalars;
  std::vector<TensorRole> tensors;  // All but x, the bias and y.
  std::vector<Axis> axes;           // With x_dtype, but without the sizes.
  // Settles the family's own choices and k, and gives bits, x_columns, and the choices kColumnPeriod and kRowPeriod.
  std::function<bool(Scalars& choices, const Acceptance& rules)> derive;
  // Sets the scalars that follow from m, once that is known.
  std::function<void(Scalars& scalars)> follow_rows = [](Scalars&) {};
  std::function<WeightSpan(const Scalars& choices)> span;

  OperandCodec weights;
  OperandCodec activations;  // Only for an x that is quantized.
  // Keeps these rows of x's scales. The scalars are still the old ones.
  std::function<void(Problem& problem, const Indices& rows)> keep_scale_rows = [](Problem&, const Indices&) {};

  std::vector<Variation> variations;
  std::vector<std::string> own_keys;  // Of the arithmetic: those that matter to it, and not to all families.
  std::string first_accepts;
  int quick_cases = 96;
};

// A large case can repeat columns or rows only in multiples of these.
constexpr const char* kColumnPeriod = "n_period";
constexpr const char* kRowPeriod = "m_period";

Contract make_narrow_product(const NarrowFamily& family);

NarrowFamily fp8_family();
NarrowFamily w8a8_family();
NarrowFamily mxfp4_family();
NarrowFamily nvfp4_family();
NarrowFamily gguf_family();

}  // namespace quantcheck
