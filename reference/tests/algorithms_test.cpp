// What the vectors do not show: parameters off their defaults, errors, and fp64.
#include "reference/algorithm/exl2_quantize.hpp"
#include "reference/algorithm/gptq_quantize.hpp"
#include "reference/tests/support.hpp"

namespace quantcheck {
namespace {

Floats correlated_hessian() {
  const Floats mixed = random_values(256, 16) * random_values(16, 64) + 0.1F * random_values(256, 64);
  return hessian_of<float>({mixed}, 64, HessianScaling::kExl2);
}

exl2::Groups two_groups() { return exl2::lay_out_groups({{4, 3}, {0.5, 0.5}, {32, 32}}, 64); }

TEST(Algorithms, OneFactorServesSeveralLayersAndBeatsPlainRounding) {
  const Floats hessian = correlated_hessian();
  const InverseFactor<float> factor = factor_inverse(hessian, activation_order(hessian_diagonal(hessian, false)));
  for (const Index columns : {24, 40}) {
    const Floats weights = random_values(64, columns);
    const auto loss = [&](const exl2::Quantized<float>& quantized) {
      const Floats error = exl2::dequantize(quantized.layer) - weights;
      return (error.transpose() * hessian * error).trace();
    };
    EXPECT_LT(loss(exl2::quantize_gptq(weights, factor, two_groups())),
              loss(exl2::quantize_rtn(weights, factor.perm, two_groups())) / 2);
  }
}

TEST(Algorithms, DampingRetriesAreCountedAndTheTenthFailureIsAnError) {
  // The smaller eigenvalue is 1 - coupling, and each attempt adds 0.12 to it.
  const auto failures = [](double coupling) {
    return factor_inverse(Doubles{{1, coupling}, {coupling, 1}}, {0, 1}).failed_attempts;
  };
  EXPECT_EQ(failures(1.1), 0);
  EXPECT_EQ(failures(1.3), 2);
  EXPECT_EQ(failures(2.1), 9);
  EXPECT_THAT([&] { failures(2.3); }, Rejects("10 attempts failed"));
}

TEST(Algorithms, ErrorSharesCountTheWeightsThatAreOff) {
  const Floats weights = random_values(64, 32);
  const exl2::Quantized<float> quantized = exl2::quantize_rtn(weights, identity_order(64), two_groups());
  const Floats errors = (exl2::dequantize(quantized.layer) - weights).cwiseAbs();
  for (const auto& [i, threshold] : {std::pair{0, 0.01F}, {1, 0.05F}, {2, 0.10F}}) {
    EXPECT_GT(quantized.error_shares[i], 0);
    EXPECT_DOUBLE_EQ(quantized.error_shares[i], static_cast<double>((errors.array() > threshold).count()) / (64 * 32));
  }
}

TEST(Algorithms, TheSearchFollowsItsParameters) {
  const Floats rows = random_values(32, 32).array().cube();
  const auto usual = exl2::search_scales(rows, 3);
  EXPECT_EQ(usual.grid_errors.size(), 97);
  EXPECT_EQ(exl2::search_scales<double>(rows.cast<double>(), 3).best_index, usual.best_index);
  EXPECT_LT(exl2::search_scales(rows, 3, {.error_norm = 1}).maximum, usual.maximum);
  EXPECT_FLOAT_EQ(
      exl2::search_scales(rows, 3, {.min_factor = 2, .max_factor = 2, .grid_steps = 1, .scale_range = 0.25}).maximum,
      rows.cwiseAbs().maxCoeff() / 7);
  EXPECT_EQ(std::ranges::max(exl2::search_scales(rows, 3, {.scale_bits = 6}).codes), 64);
  EXPECT_THAT([&] { exl2::search_scales(rows, 3, {.min_factor = 2}); }, Rejects("search range"));
}

TEST(Algorithms, ValuesThatWouldGiveGarbageAreNamed) {
  Floats weights = random_values(64, 8);
  weights(5, 6) = std::nanf("");
  EXPECT_THAT([&] { exl2::quantize_rtn(weights, identity_order(64), two_groups()); },
              Rejects("weights[5, 6] is not finite"));
  EXPECT_THAT([&] { gptq::quantize_rtn(weights, {}); }, Rejects("weights[5, 6] is not finite"));
  EXPECT_THAT([&] { hessian_of<float>({weights}, 8, HessianScaling::kGptq); },
              Rejects("activations[5, 6] is not finite"));
  weights(5, 6) = 1e9F;
  EXPECT_THAT([&] { exl2::quantize_rtn(weights, identity_order(64), two_groups()); }, Rejects("fp16"));
}

}  // namespace
}  // namespace quantcheck
