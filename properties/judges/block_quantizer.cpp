#include "properties/judges/block_quantizer.hpp"

#include <cmath>

namespace quantcheck {
namespace {

// PTX allows an approximate division two last places, and a reciprocal one. The longest known chain is NVFP4's
// v * rcp(S * rcp(G)), with three in all, and the reference's own roundings add one. A last place is at most 2^-23.
constexpr double kApproximateError = 0x1p-21;

constexpr auto kApproximateDivision = RoundingRules::Division::kApproximate;

// Each way in which the kernel may have come to a block's scale and zero point. The reference's is the first.
std::vector<Approximation> allowed_approximations(const Quantization& quantization) {
  const DeclaredRules& declared = quantization.declared;
  std::vector<Approximation> all{{}};
  if (declared.rounding.scale == kApproximateDivision) {
    // No two floats are closer than a roundoff, so this meets every one.
    for (int roundoffs = 1; roundoffs * kRoundoff <= kApproximateError; ++roundoffs) {
      all.push_back({.scale = roundoffs * kRoundoff});
      all.push_back({.scale = -roundoffs * kRoundoff});
    }
  }
  if (declared.rounding.quotient == kApproximateDivision && quantization.is_asymmetric) {
    for (const Approximation& known : std::vector(all)) {
      all.push_back({.scale = known.scale, .zero_point = kApproximateError});
      all.push_back({.scale = known.scale, .zero_point = -kApproximateError});
    }
  }
  if (declared.uses_logarithm) {
    for (Approximation known : std::vector(all)) {
      known.logarithm_rounds = true;
      all.push_back(known);
    }
  }
  return all;
}

struct OneBlock {
  Codes codes;
  double scale = 0;
  double second_field = 0;
};

struct RightBlock {
  OneBlock block;
  Index distance = 0;  // From the kernel's. A wrong scale counts for more than all codes together.
  Index undecided = 0;
};

class BlockJudge {
 public:
  explicit BlockJudge(const Quantization& quantization)
      : quantization_(&quantization), approximations_(allowed_approximations(quantization)) {}

  [[nodiscard]] RightBlock nearest(const Floats& values, const OneBlock& given) const {
    RightBlock best = nearest_under(approximations_.front(), values, given);
    for (const Approximation& approximation : std::span(approximations_).subspan(1)) {
      if (best.distance == 0) break;
      RightBlock other = nearest_under(approximation, values, given);
      if (other.distance < best.distance) best = std::move(other);
    }
    return best;
  }

 private:
  // Whatever the code, its value is then 0. So the sign of a zero is free, and all else if that is declared.
  [[nodiscard]] bool is_free_under_zero_scale(int code) const {
    const NarrowFloat* type = quantization_->narrow_float;
    const bool frees_all = quantization_->declared.frees_codes_of_zero_scale;
    if (type == nullptr) return frees_all;
    return frees_all ? std::isfinite(type->value(code)) : type->value(code) == 0;
  }

  [[nodiscard]] RightBlock nearest_under(const Approximation& approximation, const Floats& values,
                                         const OneBlock& given) const {
    const BlockQuantizer& quantizer = *quantization_->quantizer;
    const BlockScale scale = quantizer.fit(values, approximation);
    const bool is_approximate = quantizer.rules.quotient == kApproximateDivision;
    RightBlock right{{given.codes, given.scale, given.second_field}};
    for (Index i = 0; i < values.size(); ++i) {
      const float steps = quantizer.steps(values(i), scale);
      int& code = right.block.codes(i);
      if (is_approximate) {
        const int nearer_zero = quantizer.code(with_error(steps, -kApproximateError), scale);
        const int further = quantizer.code(with_error(steps, kApproximateError), scale);
        if (nearer_zero != further) ++right.undecided;
        if (code == nearer_zero || code == further) continue;
      }
      const int exact = quantizer.code(steps, scale);
      if (code == exact || (scale.step == 0 && is_free_under_zero_scale(code))) continue;
      code = exact;
      ++right.distance;
    }

    // These compare values, so either zero will do.
    if (given.scale != scale.stored) {
      right.block.scale = scale.stored;
      right.distance += values.size() + 2;
    }
    // A sum in fp32 may be added up in any order.
    const double sum_error = quantizer.rules.sums_inputs ? compound(static_cast<double>(values.size())) : 0;
    const auto second_field = [&](double error) {
      return quantizer.second_field(values, right.block.codes, scale, error);
    };
    const bool is_free = scale.step == 0 && quantization_->declared.frees_codes_of_zero_scale;
    if (!is_free &&
        !(given.second_field >= second_field(-sum_error) && given.second_field <= second_field(sum_error))) {
      right.block.second_field = second_field(0);
      ++right.distance;
    }
    return right;
  }

  const Quantization* quantization_;
  std::vector<Approximation> approximations_;
};

}  // namespace

NearestOutputs nearest_right_outputs(const Quantization& quantization, const Floats& values, const TensorMap& given) {
  QuantizedBlocks blocks = quantization.unpack(given);
  require_shape(blocks.codes, values.rows(), values.cols(), "the matrix of codes");
  const BlockJudge judge(quantization);
  Certainty certainty{.judged = values.size()};
  Floats own_values;
  OneBlock own;
  quantization.quantizer->for_each_block(values.rows(), values.cols(), [&](const BlockPlace& place) {
    own_values = place.in(values);
    own.codes = place.in(blocks.codes);
    own.scale = blocks.scales(place.number);
    own.second_field = blocks.second_fields(place.number);
    const RightBlock right = judge.nearest(own_values, own);
    place.in(blocks.codes) = right.block.codes;
    blocks.scales(place.number) = right.block.scale;
    blocks.second_fields(place.number) = right.block.second_field;
    certainty.undecided += right.undecided;
  });
  return {quantization.pack(blocks), certainty};
}

}  // namespace quantcheck
