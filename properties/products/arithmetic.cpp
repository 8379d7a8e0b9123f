#include "properties/products/arithmetic.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "properties/declared_pair.hpp"
#include "reference/formats/exl3/layout.hpp"

namespace quantcheck {

namespace {

void apply_pair(const DeclaredPair& pair, Arithmetic& arithmetic) {
  const auto sum_format = [&] {
    return std::array{kSingleFormat, kHalfFormat, kBFloatFormat, arithmetic.io}.at(
        pair.choice({"f32", "f16", "bf16", "io"}));
  };
  const auto is_after_rounding = [&] { return pair.choice({"before_rounding", "after_rounding"}) == 1; };
  if (pair.key == "accumulator") {
    arithmetic.accumulator = sum_format();
  } else if (pair.key == "reduction") {
    arithmetic.reduction = sum_format();
  } else if (pair.key == "zero_point") {
    arithmetic.zero_point = static_cast<Arithmetic::ZeroPoint>(pair.choice({"subtracted", "factored", "biased"}));
  } else if (pair.key == "weights") {
    arithmetic.weights = static_cast<Arithmetic::Weights>(
        pair.choice({"rounded", "exact", "rounded_offset", "rounded_once", "rounded_table", "rounded_scale"}));
  } else if (pair.key == "rounding") {
    arithmetic.io.rounding = static_cast<Rounding>(pair.choice({"nearest_even", "nearest_away", "toward_zero"}));
  } else if (pair.key == "subnormals") {
    arithmetic.io.flushes_subnormals = pair.choice({"kept", "flushed"}) == 1;
  } else if (pair.key == "bias") {
    arithmetic.bias_after_rounding = is_after_rounding();
  } else if (pair.key == "swiglu") {
    arithmetic.swiglu_after_rounding = is_after_rounding();
  } else {
    reject(
        "the arithmetic '{}' is unknown; the keys are accumulator, reduction, zero_point, weights, rounding, "
        "subnormals, bias and swiglu",
        pair.text);
  }
}

// Returns false for a pair that all products have.
bool apply_narrow_pair(const DeclaredPair& pair, Arithmetic& arithmetic) {
  constexpr Index kFewestInnerBits = 11;
  constexpr Index kShortestRun = 16;  // The depth of the shallowest instruction.
  constexpr std::array kKeys{"accumulator",    "reduction", "zero_point",  "weights", "rounding",
                             "subnormals",     "bias",      "inner_bits",  "promote", "block_sums",
                             "scale_products", "range",     "global_scale"};
  require(std::ranges::count(kKeys, pair.key) != 0, "the arithmetic '{}' is unknown; the keys are {}", pair.text,
          fmt::join(kKeys, ", "));
  if (pair.key == "inner_bits") {
    const std::optional<Index> bits = pair.number(kFewestInnerBits, kSingleFormat.precision);
    require(bits.has_value(), "in the arithmetic '{}', inner_bits must be from {} to {}", pair.text, kFewestInnerBits,
            kSingleFormat.precision);
    arithmetic.inner_bits = static_cast<int>(bits.value_or(0));
  } else if (pair.key == "promote") {
    const Index run =
        pair.text == "promote=never" ? Arithmetic::kNever : pair.number(1, Arithmetic::kNever).value_or(1);
    require(run % kShortestRun == 0, "in the arithmetic '{}', promote must be never or a multiple of {}", pair.text,
            kShortestRun);
    arithmetic.promote = run;
  } else if (pair.key == "block_sums") {
    arithmetic.uses_stored_sums = pair.choice({"codes", "stored"}) == 1;
  } else if (pair.key == "global_scale") {
    arithmetic.global_scale = static_cast<Arithmetic::GlobalScale>(pair.choice({"after_sum", "in_weight", "in_scale"}));
  } else if (pair.key == "range") {
    arithmetic.needs_half_range = pair.choice({"bf16", "f16"}) == 1;
  } else if (pair.key == "scale_products") {
    arithmetic.rounds_scale_products = pair.choice({"f32", "f16"}) == 1;
  } else {
    // A sum of integers is exact until it is converted, so fp32's bound holds for it.
    return pair.text == "accumulator=i32" || pair.text == "reduction=i32";
  }
  return true;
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
  std::istringstream pairs(declaration);
  for (std::string pair; pairs >> pair;) apply_pair(DeclaredPair(pair), *this);
  operands = io;
  for (FloatFormat* format : {&accumulator, &reduction}) {
    if (*format == kSingleFormat) continue;
    format->rounding = io.rounding;
    format->flushes_subnormals = io.flushes_subnormals;
  }
  require(zero_point == ZeroPoint::kSubtracted || weights == Weights::kExact,
          "a kernel that keeps the zero point apart forms no weight to round: declare weights=exact");
}

// The defaults are upstream's, for many rows.
Arithmetic Arithmetic::of_rotated(const std::string& declaration, DType dtype) {
  Arithmetic arithmetic("", dtype);
  const FloatFormat output = arithmetic.io;
  arithmetic.operands = arithmetic.rotated_input = kHalfFormat;
  arithmetic.sums = arithmetic.rotated_output = output;
  arithmetic.least_slice = exl3::kTileSide;

  using Setting = std::pair<FloatFormat Arithmetic::*, FloatFormat>;
  const std::map<std::string, Setting> known{{"input=rounded", {&Arithmetic::rotated_input, kHalfFormat}},
                                             {"input=exact", {&Arithmetic::rotated_input, kSingleFormat}},
                                             {"sums=rounded", {&Arithmetic::sums, output}},
                                             {"sums=exact", {&Arithmetic::sums, kSingleFormat}},
                                             {"output=stepwise", {&Arithmetic::rotated_output, output}},
                                             {"output=once", {&Arithmetic::rotated_output, kSingleFormat}},
                                             {"reduction=f32", {&Arithmetic::reduction, kSingleFormat}},
                                             {"reduction=f16", {&Arithmetic::reduction, kHalfFormat}},
                                             {"reduction=io", {&Arithmetic::reduction, output}}};
  std::istringstream pairs(declaration);
  for (std::string pair; pairs >> pair;) {
    require(known.contains(pair),
            "the arithmetic '{}' is unknown; exl3.matmul has input=rounded|exact, sums=rounded|exact, "
            "output=stepwise|once and reduction=f32|f16|io",
            pair);
    const auto& [step, format] = known.at(pair);
    arithmetic.*step = format;
  }
  return arithmetic;
}

Arithmetic Arithmetic::of_narrow(const std::string& declaration, DType dtype) {
  std::string common = "weights=exact";
  Arithmetic own("", dtype);
  std::istringstream pairs(declaration);
  for (std::string pair; pairs >> pair;) {
    if (!apply_narrow_pair(DeclaredPair(pair), own)) common += " " + pair;
  }
  Arithmetic arithmetic(common, dtype);
  arithmetic.inner_bits = own.inner_bits;
  arithmetic.promote = own.promote;
  arithmetic.global_scale = own.global_scale;
  arithmetic.needs_half_range = own.needs_half_range;
  arithmetic.uses_stored_sums = own.uses_stored_sums;
  arithmetic.rounds_scale_products = own.rounds_scale_products;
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
