#include "properties/judges/intervals.hpp"

#include "reference/formats/exl3/layout.hpp"

namespace quantcheck {
namespace {

// Whether every partial sum is a multiple of one power of two, and few enough of them for fp32.
bool sums_exactly(const Eigen::Ref<const Eigen::RowVectorXd>& terms) {
  const double magnitude = terms.cwiseAbs().sum();
  if (magnitude == 0) return true;
  const Eigen::ArrayXd steps = terms / std::ldexp(1.0, std::ilogb(magnitude) + 1 - kSingleFormat.precision);
  return (steps == steps.round()).all();
}

}  // namespace

Intervals Intervals::times(const Floats& factors) const {
  const Eigen::RowVectorXd wide = factors.row(0).cast<double>();
  return {middles * wide.asDiagonal(), radii * wide.cwiseAbs().asDiagonal()};
}

Intervals Intervals::with_roundings(double count) const {
  return {middles, radii + compound(count) * (middles.cwiseAbs() + radii)};
}

Intervals Intervals::rotated(Butterflies butterflies) const {
  constexpr int kStages = 7;
  Intervals result = exactly(exl3::rotate_rows(middles));
  for (Index row = 0; row < middles.rows(); ++row) {
    for (Index first = 0; first < middles.cols(); first += exl3::kRunValues) {
      const auto run = middles.row(row).segment(first, exl3::kRunValues);
      const double inherited = radii.row(row).segment(first, exl3::kRunValues).sum();
      const bool is_exact = butterflies == Butterflies::kBeforeConstant && inherited == 0 && sums_exactly(run);
      const double own = is_exact ? 0 : compound(kStages) * (run.cwiseAbs().sum() + inherited);
      result.radii.row(row)
          .segment(first, exl3::kRunValues)
          .setConstant((inherited + own) / std::sqrt(static_cast<double>(exl3::kRunValues)));
    }
  }
  return result.with_roundings(2);  // The constant, and the product with it.
}

Intervals Intervals::rounded(const FloatFormat& format) const {
  const auto round = [&](double value) { return format.round(value); };
  const Doubles lowest = (middles - radii).unaryExpr(round);
  const Doubles highest = (middles + radii).unaryExpr(round);
  if (!lowest.allFinite() || !highest.allFinite())
    throw Unsupported("a value may overflow where the kernel declares that it rounds");
  return {(lowest + highest) / 2, (highest - lowest) / 2};
}

Certainty judge_within(std::string_view name, const Doubles& found, const Intervals& allowed) {
  Certainty certainty{.judged = found.size()};
  for (Index row = 0; row < found.rows(); ++row) {
    for (Index n = 0; n < found.cols(); ++n) {
      const double middle = allowed.middles(row, n);
      const double radius = allowed.radii(row, n);
      certainty.undecided += radius == 0 ? 0 : 1;
      expect(std::abs(found(row, n) - middle) <= radius + kUnderflow,
             "{}[{}, {}] is {}, and no rounding takes it outside {} to {}", name, row, n, found(row, n),
             middle - radius, middle + radius);
    }
  }
  return certainty;
}

}  // namespace quantcheck
