#include "properties/products/arithmetic.hpp"

#include <algorithm>

#include "properties/products/arithmetic_keys.hpp"
#include "reference/formats/exl3/layout.hpp"

namespace quantcheck {

namespace {

// What follows from the pairs that all products but the rotated one have.
void settle_common_pairs(Arithmetic& arithmetic) {
  arithmetic.operands = arithmetic.io;
  for (FloatFormat* format : {&arithmetic.accumulator, &arithmetic.reduction}) {
    if (*format == kSingleFormat) continue;
    format->rounding = arithmetic.io.rounding;
    format->flushes_subnormals = arithmetic.io.flushes_subnormals;
  }
  require(
      arithmetic.zero_point == Arithmetic::ZeroPoint::kSubtracted || arithmetic.weights == Arithmetic::Weights::kExact,
      "a kernel that keeps the zero point apart forms no weight to round: declare weights=exact");
}

// How often a weight is rounded on its way, counted so that more is weaker.
int weight_roundings(Arithmetic::Weights form) {
  switch (form) {
    case Arithmetic::Weights::kExact:
      return 0;
    case Arithmetic::Weights::kRoundedTable:
    case Arithmetic::Weights::kRoundedScale:
    case Arithmetic::Weights::kRoundedOnce:
      return 1;
    case Arithmetic::Weights::kRounded:
      return 2;
    case Arithmetic::Weights::kRoundedOffset:
      break;
  }
  return 3;
}

}  // namespace

Arithmetic::Arithmetic(const std::string& declaration, DType dtype) : io(format_of(dtype)), operands(io) {
  apply_declaration(common_product_keys(), declaration, *this);
  settle_common_pairs(*this);
}

// The defaults are upstream's, for many rows.
Arithmetic Arithmetic::of_rotated(const std::string& declaration, DType dtype) {
  Arithmetic arithmetic("", dtype);
  arithmetic.operands = arithmetic.rotated_input = kHalfFormat;
  arithmetic.sums = arithmetic.rotated_output = arithmetic.io;
  arithmetic.least_slice = exl3::kTileSide;
  apply_declaration(rotated_product_keys(), declaration, arithmetic);
  return arithmetic;
}

Arithmetic Arithmetic::of_narrow(const std::string& declaration, DType dtype) {
  Arithmetic arithmetic("weights=exact", dtype);
  apply_declaration(narrow_product_keys(), declaration, arithmetic);
  settle_common_pairs(arithmetic);
  // The stored sum multiplies the zero point, so that is a term of its own, which rounds even where a code cancels it.
  if (arithmetic.uses_stored_sums && arithmetic.weights == Weights::kExact)
    arithmetic.zero_point = std::max(arithmetic.zero_point, ZeroPoint::kFactored);
  require(!arithmetic.has_narrow_core() || arithmetic.weights == Weights::kExact,
          "a tensor core that keeps {} bits multiplies codes, and not scaled weights: declare weights=exact",
          arithmetic.inner_bits);
  return arithmetic;
}

double Arithmetic::scale_of_sum(const ScaledMatrix& matrix, Index k, Index n) const {
  return weights == Weights::kRoundedScale ? operands.round(matrix.scale(k, n)) : matrix.scale(k, n);
}

double Arithmetic::level(const ScaledMatrix& matrix, Index k, Index n) const {
  // An integer of up to 8 bits fits either 16-bit type, but a table's value need not.
  const bool is_rounded = !matrix.element.is_integer() && weights != Weights::kExact &&
                          weights != Weights::kRoundedOnce && weights != Weights::kRoundedScale;
  return is_rounded ? operands.round(matrix.level(k, n)) : matrix.level(k, n);
}

double Arithmetic::weight(const ScaledMatrix& matrix, Index k, Index n) const {
  double scale = matrix.scale(k, n);
  if (folds_global_scale()) {
    scale *= matrix.global_scale;
    if (global_scale == GlobalScale::kInScale) scale = kSingleFormat.round(scale);
  }
  if (operands.flushes_subnormals && std::abs(scale) < operands.smallest_normal) scale = 0;
  const double offset = matrix.offset(k, n);
  switch (weights) {
    case Weights::kExact:
    case Weights::kRoundedTable:
      return scale * level(matrix, k, n) + offset;
    case Weights::kRoundedScale:
      return operands.round(scale) * level(matrix, k, n) + offset;
    case Weights::kRoundedOnce:
      return operands.round(kSingleFormat.round(scale * level(matrix, k, n) + offset));
    case Weights::kRounded:
      return operands.round(operands.round(scale) * level(matrix, k, n) + offset);
    case Weights::kRoundedOffset:
      break;
  }
  const double step = operands.round(scale);
  const int zero = matrix.zero(k, n);
  return operands.round(step * (level(matrix, k, n) + zero) - operands.round(step * zero) + offset);
}

int Arithmetic::pieces(int code, int zero) const {
  if (zero_point == ZeroPoint::kSubtracted) return std::abs(code - zero);
  // The power of two whose last place is 1, added to both.
  const int bias =
      zero_point == ZeroPoint::kBiased ? 1 << (std::min(operands.precision, kHalfFormat.precision) - 1) : 0;
  return std::abs(code) + std::abs(zero) + 2 * bias;
}

bool Arithmetic::is_weaker_than(const Arithmetic& other) const {
  for (const auto format : {&Arithmetic::accumulator, &Arithmetic::reduction, &Arithmetic::rotated_input,
                            &Arithmetic::sums, &Arithmetic::rotated_output}) {
    if ((this->*format).precision < (other.*format).precision) return true;
  }
  if ((needs_half_range && !other.needs_half_range) || (folds_global_scale() && !other.folds_global_scale()))
    return true;
  if (inner_bits < other.inner_bits || (has_narrow_core() && promote > other.promote)) return true;
  if ((uses_stored_sums && !other.uses_stored_sums) || (rounds_scale_products && !other.rounds_scale_products))
    return true;
  if (router_weights > other.router_weights || routes > other.routes ||
      (writes_dropped_rows && !other.writes_dropped_rows))
    return true;
  return io.rounding > other.io.rounding || (io.flushes_subnormals && !other.io.flushes_subnormals) ||
         zero_point > other.zero_point || weight_roundings(weights) > weight_roundings(other.weights) ||
         (bias_after_rounding && !other.bias_after_rounding) || (swiglu_after_rounding && !other.swiglu_after_rounding);
}

}  // namespace quantcheck
