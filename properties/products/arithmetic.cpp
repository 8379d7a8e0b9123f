#include "properties/products/arithmetic.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "reference/errors.hpp"

namespace quantcheck {

FloatFormat format_of(DType dtype) {
  if (dtype == DType::kF32) return kSingleFormat;
  return dtype == DType::kF16 ? kHalfFormat : kBFloatFormat;
}

Arithmetic::Arithmetic(const std::string& declaration, DType dtype) : io(format_of(dtype)) {
  std::istringstream pairs(declaration);
  for (std::string pair; pairs >> pair;) {
    const std::string key = pair.substr(0, pair.find('='));
    const auto choose = [&](const std::vector<std::string>& values) {
      const auto found = std::ranges::find(values, pair.substr(std::min(pair.size(), key.size() + 1)));
      require(found != values.end(), "in the arithmetic '{}', {} must be one of {}", pair, key,
              fmt::join(values, ", "));
      return found - values.begin();
    };
    if (key == "accumulator" || key == "reduction") {
      (key == "accumulator" ? accumulator : reduction) =
          std::array{kSingleFormat, kHalfFormat, kBFloatFormat, io}.at(choose({"f32", "f16", "bf16", "io"}));
    } else if (key == "zero_point") {
      zero_point = static_cast<ZeroPoint>(choose({"subtracted", "factored", "biased"}));
    } else if (key == "weights") {
      weights = static_cast<Weights>(choose({"rounded", "exact", "rounded_offset"}));
    } else if (key == "rounding") {
      io.rounding = static_cast<Rounding>(choose({"nearest_even", "nearest_away", "toward_zero"}));
    } else if (key == "subnormals") {
      io.flushes_subnormals = choose({"kept", "flushed"}) == 1;
    } else {
      require(key == "bias" || key == "swiglu",
              "the arithmetic '{}' is unknown; the keys are accumulator, reduction, zero_point, weights, rounding, "
              "subnormals, bias and swiglu",
              pair);
      (key == "bias" ? bias_after_rounding : swiglu_after_rounding) =
          choose({"before_rounding", "after_rounding"}) == 1;
    }
  }
  for (FloatFormat* format : {&accumulator, &reduction}) {
    if (*format == kSingleFormat) continue;
    format->rounding = io.rounding;
    format->flushes_subnormals = io.flushes_subnormals;
  }
  require(zero_point == ZeroPoint::kSubtracted || weights == Weights::kExact,
          "a kernel that keeps the zero point apart forms no weight to round: declare weights=exact");
}

double Arithmetic::weight(int code, int zero, double scale) const {
  if (io.flushes_subnormals && std::abs(scale) < io.smallest_normal) return 0;
  if (weights == Weights::kExact) return scale * (code - zero);
  const double step = io.round(scale);
  return io.round(weights == Weights::kRounded ? step * (code - zero) : step * code - io.round(step * zero));
}

int Arithmetic::pieces(int code, int zero) const {
  if (zero_point == ZeroPoint::kSubtracted) return std::abs(code - zero);
  // The power of two whose last place is 1, added to both.
  const int bias = zero_point == ZeroPoint::kBiased ? 1 << (io.precision - 1) : 0;
  return code + zero + 2 * bias;
}

bool Arithmetic::is_weaker_than(const Arithmetic& other) const {
  const auto roundings = [](Weights form) {
    return form == Weights::kExact ? 0 : 1 + static_cast<int>(form == Weights::kRoundedOffset);
  };
  return accumulator.precision < other.accumulator.precision || reduction.precision < other.reduction.precision ||
         io.rounding > other.io.rounding || (io.flushes_subnormals && !other.io.flushes_subnormals) ||
         zero_point > other.zero_point || roundings(weights) > roundings(other.weights) ||
         (bias_after_rounding && !other.bias_after_rounding) || (swiglu_after_rounding && !other.swiglu_after_rounding);
}

}  // namespace quantcheck
