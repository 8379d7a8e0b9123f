#include "reference/algorithm/block_quantizer.hpp"

#include <algorithm>

#include "reference/scaled_matrix.hpp"

namespace quantcheck {

float BlockQuantizer::steps(float value, const BlockScale& scale) const {
  using enum RoundingRules::Division;
  const float distance = value - scale.origin;
  // A tiny scale has no finite reciprocal, and zero times that would be NaN.
  if (distance == 0 || scale.step == 0) return distance * 0;
  const bool multiplies = rules.quotient == kReciprocal || rules.quotient == kFromMaximum;
  return multiplies ? distance * scale.multiplier : distance / scale.step;
}

float BlockQuantizer::multiplier_of(float step, float maximum, float largest_steps) const {
  if (step == 0) return 0;
  const bool is_plain =
      step == rules.scale_of(maximum, largest_steps) || rules.scale == RoundingRules::Division::kApproximate;
  return rules.quotient == RoundingRules::Division::kFromMaximum && is_plain ? largest_steps / maximum : 1 / step;
}

void BlockQuantizer::for_each_block(Index rows, Index channels,
                                    const std::function<void(const BlockPlace&)>& visit) const {
  const Index height = rows_per_group(rows, block_rows_);
  const Index width = rows_per_group(channels, block_channels_);
  Index number = 0;
  for (Index top = 0; top < rows; top += height) {
    for (Index left = 0; left < channels; left += width)
      visit({number++, top, left, std::min(height, rows - top), std::min(width, channels - left)});
  }
}

QuantizedBlocks BlockQuantizer::blank(Index rows, Index channels) const {
  const Doubles for_each = Doubles::Zero(group_count(rows, block_rows_), group_count(channels, block_channels_));
  return {Codes::Zero(rows, channels), for_each, for_each};
}

QuantizedBlocks BlockQuantizer::quantize(const Floats& values) const {
  require_finite(values, "the values");
  QuantizedBlocks result = blank(values.rows(), values.cols());
  Floats block;
  Codes codes;
  for_each_block(values.rows(), values.cols(), [&](const BlockPlace& place) {
    block = place.in(values);
    const BlockScale scale = fit(block, {});
    codes = block.unaryExpr([&](float value) { return code(steps(value, scale), scale); });
    place.in(result.codes) = codes;
    result.scales(place.number) = scale.stored;
    result.second_fields(place.number) = second_field(block, codes, scale, 0);
  });
  return result;
}

}  // namespace quantcheck
