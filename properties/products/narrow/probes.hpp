// The probes for elements with few values: FP8, FP4, int8 and GGUF's blocks. docs/products.md has the reasoning.
//
// In an exact probe, a level is a small integer times a power of two, its *step*, and the scale makes up for the step.
// So every weight is a multiple of kWeightUnit, and every activation one of kActivationUnit, whichever codes they use.
#pragma once

#include "properties/data.hpp"
#include "properties/notes.hpp"
#include "properties/products/arithmetic.hpp"
#include "reference/formats/operand.hpp"

namespace quantcheck {

// Choices that multiply the weights or x by 2 to their power, and the bias by both.
constexpr const char* kWeightExponent = "weight_exponent";
constexpr const char* kActivationExponent = "x_exponent";

// What the sums of an exact probe must have room for.
struct WeightSpan {
  double level;             // The largest magnitude of a level, in steps.
  double factor = 1;        // The largest integer by which a sub-block multiplies its block's scale.
  Index block = kNoGroups;  // The channels that are stored with one scale.
};

class NarrowProbe {
 public:
  static constexpr float kWeightUnit = 0x1p-10F;
  static constexpr float kActivationUnit = 0x1p-4F;

  // From the choices probe, arithmetic, dtype and k, and perhaps scale_format and the exponents.
  NarrowProbe(const Scalars& choices, const WeightSpan& span);

  static WeightSpan span_of(const OperandScheme& scheme);

  [[nodiscard]] ProbeKind kind() const { return kind_; }
  [[nodiscard]] bool is_exact() const { return kind_ != ProbeKind::kOneHot && kind_ != ProbeKind::kDense; }
  [[nodiscard]] Index needed_rows() const;
  // After so many channels the weights must repeat, with their scales. That is all of K, but in the cancel probe.
  [[nodiscard]] Index period() const;
  // For an exact probe: the small integers that multiply a unit to give the scales. Neighbours differ.
  [[nodiscard]] Floats multiples(Random& random, Index rows, Index columns, bool powers_of_two) const;
  // Whether an inexact probe should keep its scales to a few bits, so that fp32 outputs can have one right answer.
  [[nodiscard]] bool wants_short_scales(Random& random) const;
  [[nodiscard]] std::vector<std::string> narrowing() const;

  [[nodiscard]] ScaledMatrix weights(Data& data, const OperandScheme& scheme) const;
  [[nodiscard]] ScaledMatrix activations(Data& data, const OperandScheme& scheme, bool has_zero_points,
                                         Index rows) const;
  [[nodiscard]] Doubles plain_activations(Data& data, DType dtype, Index rows) const;  // [rows, K]
  [[nodiscard]] Doubles bias(Random& random, DType dtype, Index columns) const;

 private:
  // The most that the magnitudes of x, in steps, may add up to: in a whole row, and in one run of the tensor core.
  [[nodiscard]] Index row_budget() const;
  [[nodiscard]] Index run_budget() const;
  [[nodiscard]] Index cover_terms() const;
  // [rows, K] integers of at most `most`, for an exact probe.
  [[nodiscard]] Doubles integers(Random& random, Index rows, Index most) const;
  void fill_fractions(Random& random, Doubles& x, Index most) const;
  void fill_cancel(Random& random, Doubles& x, Index most) const;
  // Whether K ends within the second run, and no new scale would move the sum to fp32 anyway.
  [[nodiscard]] bool has_only_two_runs() const;
  void cancel_in_second_run(Random& random, Doubles& x, Index m, Index most) const;

  [[nodiscard]] double draw_step(Random& random, const OperandScheme& scheme, bool is_activations) const;
  // Scales that make `step` worth a small multiple of `unit`.
  [[nodiscard]] ScaledMatrix with_exact_scales(Random& random, const OperandScheme& scheme, Codes codes, double step,
                                               double unit) const;
  // Any scales that keep a code's value below `largest`.
  [[nodiscard]] ScaledMatrix with_any_scales(Random& random, const OperandScheme& scheme, Codes codes,
                                             double largest) const;
  [[nodiscard]] ScaledMatrix quantized(const OperandScheme& scheme, const Floats& values) const;
  [[nodiscard]] bool has_powers_of_two(const OperandScheme& scheme) const;

  ProbeKind kind_;
  Arithmetic arithmetic_;
  WeightSpan span_;
  Index channels_;
  bool is_ue8m0_;
  double weight_factor_;
  double activation_factor_;
};

}  // namespace quantcheck
