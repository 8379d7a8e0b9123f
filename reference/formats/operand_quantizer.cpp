#include "reference/formats/operand_quantizer.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace quantcheck {
namespace {

constexpr int kLargestInt8 = 127;
constexpr int kLeastInt8 = -128;

// What a logarithm in fp32 may take the number for. It errs by two of its own last places, or by 2^-22 near 0.
float as_logarithm_sees(float number) {
  constexpr double kError = 0x1p-22 * std::numbers::ln2;
  const int below = std::ilogb(number);
  for (const int exponent : {below, below + 1}) {
    const double distance = std::abs(std::ldexp(double{number}, -exponent) - 1);
    if (distance <= kError * std::max(1, std::abs(exponent))) return std::ldexp(1.0F, exponent);
  }
  return number;
}

float steps_of_range(const NarrowFloat* type, bool has_zero_point) {
  if (type != nullptr) return static_cast<float>(type->largest());
  return has_zero_point ? kLargestInt8 - kLeastInt8 : kLargestInt8;
}

}  // namespace

OperandQuantizer::OperandQuantizer(const OperandScheme& scheme, const RoundingRules& given,
                                   const OperandSettings& settings)
    : BlockQuantizer(given, scheme.block_rows, scheme.block_channels),
      scheme_(scheme),
      settings_(settings),
      type_(Element(scheme.element).narrow_float()),
      largest_(steps_of_range(type_, settings.has_zero_point)) {
  for (const float number : {settings.cap.value_or(1), settings.static_scale.value_or(1), settings.global_scale})
    require(std::isfinite(number) && number > 0, "a given scale or cap must be positive and finite, not {}", number);
}

float OperandQuantizer::power_scale(float maximum, float scale, const Approximation& error) const {
  using enum RoundingRules::Power;
  float basis = rules.power == kCeiling ? scale : maximum;
  if (basis == 0) return static_cast<float>(e8m0_value(0));
  if (error.logarithm_rounds) basis = as_logarithm_sees(basis);
  int exponent = std::ilogb(basis);
  const float significand = std::ldexp(basis, -exponent);
  if (rules.power == kCeiling) {
    if (significand > 1) ++exponent;
  } else {
    // From half a last place of the element below 2, the maximum rounds up to the next power.
    if (rules.power == kEven && significand >= 2 - std::ldexp(0.5, -type_->fraction_bits)) ++exponent;
    exponent -= std::ilogb(largest_);
  }
  return std::ldexp(1.0F, std::clamp(exponent, -kE8M0Bias, kE8M0Bias));
}

BlockScale OperandQuantizer::fit_under_global_scale(float maximum, const Approximation& error) const {
  const float global = settings_.global_scale;
  float wanted = maximum / (largest_ * global);
  if (settings_.global_divides) {
    wanted = global * rules.scale_of(maximum, largest_);
  } else if (rules.scale != RoundingRules::Division::kDivided) {
    wanted = (1 / global) * rules.scale_of(maximum, largest_);
  }
  if (wanted == 0 && rules.empty_scale_is_one) wanted = 1;
  wanted = std::max(with_error(wanted, error.scale), rules.least_scale);
  const auto stored = static_cast<float>(kE4M3Float.value(kE4M3Float.code(wanted)));

  float step = stored * global;
  if (settings_.global_divides)
    step = rules.quotient == RoundingRules::Division::kDivided ? stored / global : stored * (1 / global);
  return {.stored = stored, .step = step, .multiplier = step == 0 ? 0 : 1 / step};
}

BlockScale OperandQuantizer::fit(const Floats& block, const Approximation& error) const {
  if (const std::optional<float> given = settings_.static_scale)
    return {
        .stored = *given, .step = *given, .multiplier = 1 / *given, .zero_point = 1.0 * settings_.static_zero_point};

  float lowest = block.minCoeff();
  float highest = block.maxCoeff();
  if (rules.range_includes_zero) {
    lowest = std::min(lowest, 0.0F);
    highest = std::max(highest, 0.0F);
  }
  float maximum = std::max(std::abs(lowest), std::abs(highest));
  if (settings_.has_zero_point) maximum = std::abs(highest - lowest);
  maximum = std::max(std::min(maximum, settings_.cap.value_or(maximum)), rules.least_maximum);
  if (scheme_.scale_type == DType::kF8E4M3) return fit_under_global_scale(maximum, error);

  float scale = std::max(with_error(rules.scale_of(maximum, largest_), error.scale), rules.least_scale);
  if (settings_.has_power_scales || scheme_.scale_type == DType::kF8E8M0) scale = power_scale(maximum, scale, error);
  if (maximum == 0 && rules.empty_scale_is_one) scale = 1;
  BlockScale result{.stored = scale, .step = scale, .multiplier = multiplier_of(scale, maximum, largest_)};
  if (settings_.has_zero_point && scale != 0) {
    using Limits = std::numeric_limits<std::int32_t>;
    const double zero_point = std::rint(kLeastInt8 - with_error(lowest / scale, error.zero_point));
    result.zero_point = std::clamp<double>(zero_point, Limits::min(), Limits::max());
  }
  return result;
}

int OperandQuantizer::code(float steps, const BlockScale& scale) const {
  if (type_ != nullptr) return rules.nearest_code(*type_, steps);
  const double level = rules.nearest_integer(steps) + scale.zero_point;
  if (rules.saturates) return static_cast<int>(std::clamp<double>(level, rules.least_integer, kLargestInt8));
  // A cast to int8 keeps the low byte of a conversion to 32 bits, which does saturate.
  using Limits = std::numeric_limits<std::int32_t>;
  return static_cast<std::int8_t>(static_cast<std::int32_t>(std::clamp<double>(level, Limits::min(), Limits::max())));
}

double OperandQuantizer::second_field(const Floats& /*block*/, const Codes& /*codes*/, const BlockScale& scale,
                                      double /*error*/) const {
  return scale.zero_point;
}

Operand OperandQuantizer::pack(const QuantizedBlocks& blocks) const {
  ScaledMatrix matrix = operand_matrix(scheme_, blocks.codes.transpose(), blocks.scales.transpose().cast<float>());
  if (settings_.has_zero_point) matrix.zeros = blocks.second_fields.transpose().cast<int>();
  matrix.global_scale = settings_.global_divides ? 1 / settings_.global_scale : settings_.global_scale;
  return encode_operand(scheme_, matrix);
}

QuantizedBlocks OperandQuantizer::unpack(const Operand& operand) const {
  const ScaledMatrix matrix = decode_operand(scheme_, operand);
  QuantizedBlocks blocks{matrix.codes.transpose(), matrix.scales.transpose().cast<double>(),
                         Doubles::Zero(matrix.scales.cols(), matrix.scales.rows())};
  if (operand.zero_points) blocks.second_fields = matrix.zeros.transpose().cast<double>();
  return blocks;
}

Operand quantize_operand(const OperandScheme& scheme, const Floats& values, const RoundingRules& rules,
                         const OperandSettings& settings) {
  const OperandQuantizer quantizer(scheme, rules, settings);
  return quantizer.pack(quantizer.quantize(values));
}

RoundingRules usual_rules(const OperandScheme& scheme, const OperandSettings& settings) {
  using enum RoundingRules::Division;
  if (scheme.scale_type == DType::kF8E8M0) return {.power = RoundingRules::Power::kFloor};
  if (scheme.scale_type == DType::kF8E4M3) return {.scale = kReciprocal, .quotient = kReciprocal};
  const NarrowFloat* type = Element(scheme.element).narrow_float();
  if (type == nullptr) {
    if (settings.static_scale) return {};
    return {.quotient = settings.has_zero_point ? kReciprocal : kFromMaximum};
  }

  constexpr float kLeastOfBlock = 1e-4F;
  constexpr float kLeastOfGroup = 1e-10F;
  constexpr float kLeastOfToken = 0x1p-9F;
  if (scheme.block_rows == kNoGroups) return {.quotient = kReciprocal};
  if (scheme.block_rows > 1) return {.quotient = kReciprocal, .least_maximum = kLeastOfBlock};
  if (scheme.block_channels != kNoGroups) return {.least_maximum = kLeastOfGroup};
  return {.least_scale = kLeastOfToken / static_cast<float>(type->largest())};
}

Operand quantize_nvfp4_weights(const Floats& weights) {
  require(weights.size() != 0, "there are no weights to quantize");
  require_finite(weights, "the weights");
  const RoundingRules rules{.least_scale = static_cast<float>(kE4M3Float.value(1)),
                            .empty_scale_is_one = true,
                            .zero_sign = RoundingRules::ZeroSign::kPlus};
  const float global = weights.cwiseAbs().maxCoeff() / static_cast<float>(kE2M1Float.largest() * kE4M3Float.largest());
  return quantize_operand(kNvfp4Scheme, weights, rules, {.global_scale = global == 0 ? 1 : global});
}

}  // namespace quantcheck
