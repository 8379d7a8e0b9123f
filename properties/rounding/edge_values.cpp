#include "properties/rounding/edge_values.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "properties/contract.hpp"

namespace quantcheck {
namespace {

class EdgeDrawer {
 public:
  EdgeDrawer(Data& data, const Quantization& quantization)
      : random_(&data.random),
        quantization_(&quantization),
        largest_(quantization.quantizer->largest()),
        format_(format_of(float_dtype(data.choices().text("dtype")))) {}

  void fill(const std::string& kind, Floats& block) {
    if (kind == "ties") {
      fill_with_ties(block, range_for_ties());
    } else if (kind == "boundaries") {
      fill_with_ties(block, nudged(range_on_boundary()));
    } else if (kind == "zeros") {
      fill_with_zeros(block);
    } else if (kind == "one_sign") {
      fill_with_one_sign(block);
    } else {
      fill_with_noise(block, std::ldexp(1.0, exponent_of(kind)));
    }
  }

 private:
  static constexpr int kOctaves = 6;  // Over which the blocks of ordinary values differ.

  int ordinary_exponent() { return random_->below(kOctaves) - 2; }

  // Tiny blocks lie on both sides of each known floor. No scale is subnormal in fp32, or too large for its own type.
  int exponent_of(const std::string& kind) {
    constexpr int kLeastDistance = 8;
    const bool has_fp16_range = format_.largest <= kHalfMax;
    if (kind == "tiny") return -kLeastDistance - random_->below(has_fp16_range ? 18 : 34);
    if (kind == "large")
      return kLeastDistance + random_->below(has_fp16_range || quantization_->has_fp16_scales ? 5 : 34);
    return ordinary_exponent();
  }

  [[nodiscard]] float rounded(double value) const { return static_cast<float>(format_.round(value)); }

  // The nearest value of the input's type, or half of the time one of its neighbours.
  float nudged(double value) {
    const double nearest = rounded(value);
    if (nearest == 0 || random_->one_in(2)) return static_cast<float>(nearest);
    // This share of a last place reaches the neighbour, also below a power of two, where places are half as wide.
    const double place = std::ldexp(0.7, std::ilogb(nearest) + 1 - format_.precision);
    return rounded(nearest + place * random_->sign());
  }

  // The ends of a block are where a reduction loses a value.
  Index place_of_peak(const Floats& block) {
    if (random_->one_in(3)) return random_->one_in(2) ? 0 : block.size() - 1;
    return random_->below(block.size());
  }

  void fill_with_noise(Floats& block, double deviation) {
    constexpr double kOutlier = 4;
    for (float& value : std::span(block.data(), block.size())) value = rounded(deviation * random_->normal());
    // Nothing else in the block reaches three deviations.
    const double peak = deviation * (kOutlier + random_->uniform());
    const int sign = random_->sign();
    if (random_->one_in(2)) block(place_of_peak(block)) = rounded(sign * peak);
  }

  // With both zeros, and values that round to zero.
  void fill_with_zeros(Floats& block) {
    constexpr int kBelowAllCodes = -22;
    const bool is_empty = random_->one_in(2);
    fill_with_noise(block, 1);
    for (float& value : std::span(block.data(), block.size())) {
      if (is_empty || random_->one_in(4)) {
        value *= 0;
      } else if (random_->one_in(4)) {
        value = rounded(std::ldexp(value, kBelowAllCodes));
      }
    }
  }

  void fill_with_one_sign(Floats& block) {
    const double offset = std::ldexp(random_->sign(), ordinary_exponent());
    const bool is_constant = random_->one_in(4);
    for (float& value : std::span(block.data(), block.size()))
      value = rounded(offset * (is_constant ? 1 : 1 + 2 * random_->uniform()));
  }

  // Mostly one that makes the scale a simple number. Any other makes it inexact, and then ties are near ones.
  double range_for_ties() {
    const double about = std::ldexp(1.0, ordinary_exponent() + 1);
    if (random_->one_in(4)) return about * (1 + random_->uniform());
    return largest_ * simple_number(*random_, about / largest_);
  }

  // Where a scale rule steps: at a power of two, where the maximum rounds up to one, where the scale is one, or where
  // a scale in e4m3 is a tie.
  double range_on_boundary() {
    if (quantization_->global_scale != 0) return largest_ * quantization_->global_scale * tie_of(kE4M3Float);
    const NarrowFloat* type = quantization_->narrow_float;
    const int fraction_bits = type == nullptr ? 1 : type->fraction_bits;
    const std::array significands{1.0, 2 - std::ldexp(0.5, -fraction_bits),
                                  std::ldexp(largest_, -std::ilogb(largest_))};
    const double significand = significands.at(random_->below(std::ssize(significands)));
    return std::ldexp(significand, ordinary_exponent());
  }

  // Halfway between two values of the type, or half a step beyond the largest.
  double tie_of(const NarrowFloat& type) {
    const int code = random_->below(type.largest_code + 1);
    if (code < type.largest_code) return (type.value(code) + type.value(code + 1)) / 2;
    return type.largest() + (type.largest() - type.value(code - 1)) / 2;
  }

  // In steps from the origin.
  double tie() {
    const int sign = random_->sign();
    if (quantization_->narrow_float != nullptr) return sign * tie_of(*quantization_->narrow_float);
    // Half the range is a tie that every input type holds, and so are the first few.
    constexpr int kFewSteps = 8;
    const auto steps = static_cast<int>(largest_);
    if (random_->one_in(kFewSteps)) return sign * (std::floor(steps / 2.0) + 0.5);
    const int whole_steps = random_->below(random_->one_in(2) ? kFewSteps : steps + 2);
    return sign * (whole_steps + 0.5);
  }

  void fill_with_ties(Floats& block, double range) {
    float highest = rounded(range);
    float lowest = -highest;
    if (quantization_->is_asymmetric) {
      // Zero lies on a code or halfway between two, which makes the zero point a tie.
      const int half_steps = random_->below(2 * static_cast<Index>(largest_));
      lowest = rounded(-range / largest_ * half_steps / 2);
      highest = rounded(lowest + range);
    }
    // These two decide the scale, and nothing that follows lies beyond them.
    Floats ends(1, 2);
    ends << lowest, highest;
    if (random_->one_in(2)) ends.reverseInPlace();
    const BlockScale scale = quantization_->quantizer->fit(ends, {});
    for (float& value : std::span(block.data(), block.size())) {
      value = nudged(scale.origin + scale.step * tie());
      if (!(value >= lowest && value <= highest)) value = rounded(lowest + (highest - lowest) * random_->uniform());
    }
    if (quantization_->is_asymmetric || random_->one_in(2)) block(place_of_peak(block)) = ends(1);
    block(place_of_peak(block)) = ends(0);
  }

  Random* random_;
  const Quantization* quantization_;
  double largest_;
  FloatFormat format_;
};

}  // namespace

Axis edge_values_axis() { return {"values", {"normal", "ties", "boundaries", "zeros", "tiny", "large", "one_sign"}}; }

float simple_number(Random& random, double about) {
  constexpr std::array kOddFactors{1, 1, 3, 5, 7, 7, 11, 13, 15};
  const double factor = kOddFactors.at(random.below(std::ssize(kOddFactors)));
  return static_cast<float>(std::ldexp(factor, std::ilogb(about / factor)));
}

Tensor draw_edge_values(Data& data, const Quantization& quantization) {
  constexpr int kBlocksPerTieBlock = 3;
  const Scalars& choices = data.choices();
  const DType dtype = float_dtype(choices.text("dtype"));
  if (data.is_real()) return to_tensor(dtype, data.activations(choices.integer("m")));
  const std::string& kind = choices.text("values");
  const std::string ties = "ties";
  Floats values(choices.integer("m"), choices.integer("k"));
  Floats block;
  EdgeDrawer drawer(data, quantization);
  quantization.quantizer->for_each_block(values.rows(), values.cols(), [&](const BlockPlace& place) {
    block.resize(place.rows, place.channels);
    // Ties show the most, so the other kinds have some between their own blocks.
    const bool is_tie_block = kind != "normal" && place.number % kBlocksPerTieBlock == kBlocksPerTieBlock - 1;
    drawer.fill(is_tie_block ? ties : kind, block);
    place.in(values) = block;
  });
  return to_tensor(dtype, values);
}

}  // namespace quantcheck
