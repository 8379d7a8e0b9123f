// How a product kernel says that it computes (docs/products.md). Probes and bounds both follow from it.
#pragma once

#include "reference/scalars.hpp"
#include "reference/tensor.hpp"

namespace quantcheck {

struct Arithmetic {
  enum class ZeroPoint : std::uint8_t { kSubtracted, kFactored, kBiased };
  enum class Weights : std::uint8_t { kRounded, kExact, kRoundedOffset };

  // `declaration` holds key=value pairs, and `dtype` is the type of x and y. Throws an InputError that names a bad
  // pair.
  Arithmetic(const std::string& declaration, DType dtype);

  [[nodiscard]] int precision() const { return std::min(accumulator.precision, reduction.precision); }
  [[nodiscard]] bool sums_in_fp32() const { return precision() == kSingleFormat.precision; }
  [[nodiscard]] bool has_bfloat_range() const { return std::min(accumulator.largest, reduction.largest) > kHalfMax; }
  // The weight that the kernel multiplies by.
  [[nodiscard]] double weight(int code, int zero, double scale) const;
  // In steps of the scale: the sum of the magnitudes of the pieces that the kernel splits code - zero into.
  [[nodiscard]] int pieces(int code, int zero) const;
  // Whether it allows some error that `other` does not.
  [[nodiscard]] bool is_weaker_than(const Arithmetic& other) const;

  FloatFormat io;
  FloatFormat accumulator = kSingleFormat;
  FloatFormat reduction = kSingleFormat;
  ZeroPoint zero_point = ZeroPoint::kSubtracted;
  Weights weights = Weights::kRounded;
  bool bias_after_rounding = false;
  bool swiglu_after_rounding = false;
};

FloatFormat format_of(DType dtype);

}  // namespace quantcheck
