#include "reference/algorithm/min_max.hpp"

#include <algorithm>
#include <cmath>

namespace quantcheck {
namespace {

class MinMaxRule {
 public:
  MinMaxRule(const CodeScheme& scheme, DType type, float global_divisor)
      : scheme_(scheme),
        format_(format_of(type)),
        narrow_(Element(scheme.element).narrow_float()),
        global_divisor_(global_divisor),
        lowest_(static_cast<float>(narrow_ == nullptr ? -middle_code(scheme.bits) : -narrow_->largest())),
        highest_(narrow_ == nullptr ? -lowest_ - 1 : -lowest_) {}

  // Of a block whose values lie from `low` to `high`, which enclose 0.
  [[nodiscard]] float scale(float low, float high) const {
    const float magnitude = std::max(-low, high);
    if (scheme_.narrow_scales == DType::kF8E8M0) return power_of_two_scale(magnitude);
    const float range = highest_ - lowest_;
    const float plain = rounded(scheme_.is_symmetric ? magnitude / (range / 2) : rounded(high - low) / range);
    if (!scheme_.narrow_scales) return plain == 0 ? epsilon(format_.precision) : plain;
    const auto narrow = static_cast<float>(kE4M3Float.value(kE4M3Float.code(global_divisor_ * plain)));
    return narrow == 0 ? epsilon(kE4M3Float.fraction_bits + 1) : narrow;
  }

  [[nodiscard]] int zero_point(float low, float scale) const {
    return nearest(rounded(lowest_ - rounded(low / scale)));
  }

  [[nodiscard]] int code(float value, float scale, int zero_point) const {
    if (scheme_.narrow_scales) return narrow_->code(value / (scale / global_divisor_));
    const float level = rounded(rounded(value / scale) + static_cast<float>(zero_point));
    return narrow_ == nullptr ? nearest(level) : narrow_->code(level);
  }

 private:
  static float epsilon(int precision) { return std::ldexp(1.0F, 1 - precision); }
  [[nodiscard]] float rounded(float value) const { return static_cast<float>(format_.round(value)); }
  [[nodiscard]] int nearest(float level) const {
    return static_cast<int>(std::rint(std::clamp(level, lowest_, highest_)));
  }

  [[nodiscard]] float power_of_two_scale(float magnitude) const {
    if (magnitude == 0) return static_cast<float>(e8m0_value(0));
    // MXFP4 rounds the magnitude to e2m1's precision, where 1.75 becomes 2. FP8 rounds its scale up.
    const double ratio = scheme_.element == Element::Kind::kE2M1 ? 1.75 : highest_ / std::exp2(std::ilogb(highest_));
    const double threshold = std::ldexp(ratio, std::ilogb(magnitude));
    const bool steps_up = scheme_.element == Element::Kind::kE2M1 ? magnitude >= threshold : magnitude > threshold;
    const int exponent = std::ilogb(magnitude) - std::ilogb(highest_) + (steps_up ? 1 : 0);
    return static_cast<float>(e8m0_value(e8m0_code(std::ldexp(1.0, exponent))));
  }

  CodeScheme scheme_;
  FloatFormat format_;
  const NarrowFloat* narrow_;
  float global_divisor_;
  float lowest_;  // Of the codes' values.
  float highest_;
};

}  // namespace

ScaledMatrix quantize_min_max(const Floats& values, const CodeScheme& scheme, DType type, const Indices& g_idx,
                              const GivenScales& given) {
  ScaledMatrix matrix{.bits = scheme.bits,
                      .g_idx = g_idx,
                      .element = Element(scheme.element),
                      .block_columns = rows_per_group(values.cols(), scheme.blocks.rows),
                      .scale_type = scheme.narrow_scales.value_or(type)};
  const Shape blocks = scheme.blocks.shape_for(values.cols(), values.rows());
  Floats lows = Floats::Zero(blocks[1], blocks[0]);
  Floats highs = lows;
  for (Index k = 0; k < values.rows(); ++k) {
    for (Index n = 0; n < values.cols(); ++n) {
      float& low = lows(g_idx[k], matrix.block_of(n));
      float& high = highs(g_idx[k], matrix.block_of(n));
      low = std::min(low, values(k, n));
      high = std::max(high, values(k, n));
    }
  }

  const MinMaxRule rule(scheme, type, given.global_divisor);
  matrix.scales = tabulate<float>(lows.rows(), lows.cols(), [&](Index group, Index block) {
    return given.scale ? *given.scale : rule.scale(lows(group, block), highs(group, block));
  });
  require_finite(matrix.scales, "scales");
  if (!scheme.is_symmetric) {
    matrix.zeros = tabulate<int>(lows.rows(), lows.cols(), [&](Index group, Index block) {
      return given.scale ? given.zero_point : rule.zero_point(lows(group, block), matrix.scales(group, block));
    });
  }
  matrix.codes = tabulate<int>(values.rows(), values.cols(), [&](Index k, Index n) {
    return rule.code(values(k, n), static_cast<float>(matrix.scale(k, n)), matrix.zero(k, n));
  });
  return matrix;
}

float nvfp4_global_divisor(const Floats& values, DType type) {
  const FloatFormat format = format_of(type);
  const auto reach = static_cast<float>(kE2M1Float.largest() * kE4M3Float.largest());
  const auto reciprocal = static_cast<float>(format.round(1 / values.cwiseAbs().maxCoeff()));
  const auto divisor = static_cast<float>(format.round(reach * reciprocal));
  // As upstream, for a matrix of zeros, and for small weights in fp16.
  return std::isfinite(divisor) ? divisor : 1;
}

Floats round_activations(const Floats& x, const CodeScheme& scheme, const GivenScales& given) {
  const Indices groups = consecutive_groups(x.cols(), scheme.blocks.channels);
  ScaledMatrix matrix = quantize_min_max(x.transpose(), scheme, DType::kF32, groups, given);
  matrix.scales /= given.global_divisor;
  return dequantize(matrix, kSingleFormat).transpose();
}

}  // namespace quantcheck
