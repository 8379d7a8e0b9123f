#include "reference/algorithm/half_rtn.hpp"

#include <algorithm>
#include <cmath>

#include "reference/formats/awq/layout.hpp"

namespace quantcheck {
namespace {

constexpr int kHalfRtnBits = 4;
constexpr auto kHalfRtnTop = static_cast<float>(top_code(kHalfRtnBits));

float steps_of(float value, float scale) { return std::rint(round_to_half(value / scale)); }
int clamp_to_code(float steps) { return static_cast<int>(std::clamp(steps, 0.0F, kHalfRtnTop)); }

void fill_codes(ScaledMatrix& layer, const Floats& weights) {
  layer.codes.resize(weights.rows(), weights.cols());
  require_consistent(layer);
  layer.codes = tabulate<int>(weights.rows(), weights.cols(), [&](Index k, Index n) {
    const int group = layer.g_idx[k];
    return clamp_to_code(steps_of(weights(k, n), layer.scales(group, n)) + static_cast<float>(layer.zeros(group, n)));
  });
}

}  // namespace

ScaledMatrix awq::quantize_rtn(const Floats& weights, Index group_size) {
  constexpr float kSmallestRange = 1e-5F;
  require_whole_groups(weights.rows(), group_size);
  require_finite(weights, "weights");
  const Index groups = weights.rows() / group_size;
  ScaledMatrix layer{kHalfRtnBits,
                     {},
                     Codes(groups, weights.cols()),
                     Floats(groups, weights.cols()),
                     consecutive_groups(weights.rows(), group_size)};
  for (Index group = 0; group < groups; ++group) {
    for (Index n = 0; n < weights.cols(); ++n) {
      const auto values = weights.col(n).segment(group * group_size, group_size);
      const float range = round_to_half(values.maxCoeff() - values.minCoeff());
      if (std::isinf(range)) {
        throw DataError(DataFault::kOutOfRange,
                        fmt::format("the range of group {} in column {} overflows fp16", group, n));
      }
      const float scale = round_to_half(std::max(range, round_to_half(kSmallestRange)) / kHalfRtnTop);
      layer.scales(group, n) = scale;
      layer.zeros(group, n) = clamp_to_code(-steps_of(values.minCoeff(), scale));
    }
  }
  fill_codes(layer, weights);
  return layer;
}

ScaledMatrix marlin::quantize_rtn(const Floats& weights, const Floats& scales, Index group_size) {
  require_finite(weights, "weights");
  require_finite(scales, "scales");
  require((scales.array() != 0).all(), "a scale is zero");
  ScaledMatrix layer{kHalfRtnBits,
                     {},
                     Codes::Constant(scales.rows(), scales.cols(), middle_code(kHalfRtnBits)),
                     scales,
                     consecutive_groups(weights.rows(), group_size)};
  fill_codes(layer, weights);
  return layer;
}

}  // namespace quantcheck
