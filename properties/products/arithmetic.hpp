// How a product kernel says that it computes (docs/products.md). Probes and bounds both follow from it.
#pragma once

#include "reference/scaled_matrix.hpp"

namespace quantcheck {

struct Arithmetic {
  enum class ZeroPoint : std::uint8_t { kSubtracted, kFactored, kBiased };
  enum class Weights : std::uint8_t { kRounded, kExact, kRoundedOffset, kRoundedOnce, kRoundedTable, kRoundedScale };
  enum class GlobalScale : std::uint8_t { kAfterSum, kInWeight, kInScale };
  enum class RouterWeights : std::uint8_t { kExact, kRounded, kAfterRounding };
  enum class Routes : std::uint8_t { kExact, kRounded, kAtomic };

  // `declaration` holds key=value pairs, and `dtype` is the type of x and y. Throws an InputError that names a bad
  // pair.
  Arithmetic(const std::string& declaration, DType dtype);
  // Of a product between two rotations, which has keys of its own. `dtype` is the type of y.
  static Arithmetic of_rotated(const std::string& declaration, DType dtype);
  // Of a product whose activations may be quantized too. It has further keys, and its default is weights=exact.
  static Arithmetic of_narrow(const std::string& declaration, DType dtype);

  [[nodiscard]] int precision() const { return std::min(accumulator.precision, reduction.precision); }
  [[nodiscard]] bool sums_in_fp32() const { return precision() == kSingleFormat.precision; }
  [[nodiscard]] bool has_bfloat_range() const { return std::min(accumulator.largest, reduction.largest) > kHalfMax; }
  [[nodiscard]] bool has_narrow_core() const { return inner_bits < kSingleFormat.precision; }
  // Otherwise a weight is formed in the operands' type, with its scale in it.
  [[nodiscard]] bool scales_after_sum() const {
    return weights == Weights::kExact || weights == Weights::kRoundedTable || weights == Weights::kRoundedScale;
  }
  // The scale of a kernel that applies it after the sum.
  [[nodiscard]] double scale_of_sum(const ScaledMatrix& matrix, Index k, Index n) const;
  // What the kernel multiplies a scale by.
  [[nodiscard]] double level(const ScaledMatrix& matrix, Index k, Index n) const;
  // Whether the weights' global scale is part of each weight that is rounded.
  [[nodiscard]] bool folds_global_scale() const {
    return global_scale != GlobalScale::kAfterSum && !scales_after_sum();
  }
  // The global scale, unless it is folded in.
  [[nodiscard]] double last_scale(const ScaledMatrix& matrix) const {
    return folds_global_scale() ? 1 : matrix.global_scale;
  }
  // The weight that the kernel multiplies by, but for that.
  [[nodiscard]] double weight(const ScaledMatrix& matrix, Index k, Index n) const;
  // In steps of the scale: the sum of the magnitudes of the pieces that the kernel splits code - zero into.
  [[nodiscard]] int pieces(int code, int zero) const;
  // Whether it allows some error that `other` does not.
  [[nodiscard]] bool is_weaker_than(const Arithmetic& other) const;

  FloatFormat io;        // Of y.
  FloatFormat operands;  // In which activations and weights are multiplied.
  FloatFormat accumulator = kSingleFormat;
  FloatFormat reduction = kSingleFormat;
  Index least_slice = 1;  // The reduction adds slices of K that are at least this deep.
  ZeroPoint zero_point = ZeroPoint::kSubtracted;
  Weights weights = Weights::kRounded;
  GlobalScale global_scale = GlobalScale::kAfterSum;
  bool bias_after_rounding = false;
  bool swiglu_after_rounding = false;

  // A tensor core's own sum keeps so many significant bits. It moves to fp32 after each run of `promote` channels.
  static constexpr Index kNever = Index{1} << 40;
  int inner_bits = kSingleFormat.precision;
  Index promote = kNever;

  // The kernel spends fp32's range on something else, so bf16 activations and scales may use only that of fp16.
  bool needs_half_range = false;

  // llama.cpp's shortcuts with Q8_1 activations.
  bool uses_stored_sums = false;
  bool rounds_scale_products = false;

  // Of experts (experts/arithmetic.hpp).
  RouterWeights router_weights = RouterWeights::kExact;
  Routes routes = Routes::kRounded;  // How a token's routes are added up.
  bool writes_dropped_rows = false;

  // What is held between the steps of a rotated product. fp32 stands for "not narrowed".
  FloatFormat rotated_input = kSingleFormat;  // x times its scales, and the rotation of that.
  FloatFormat sums = kSingleFormat;
  FloatFormat rotated_output = kSingleFormat;  // The rotation of the sums, and that times its scales.
};

}  // namespace quantcheck
