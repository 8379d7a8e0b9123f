#include "properties/judges/replay.hpp"

namespace quantcheck {
namespace {

// These two leave out the zeros, which at 4096 rows saves most of a minute.
Doubles transposed_times(const Doubles& upper, const Doubles& right) {
  return upper.transpose().triangularView<Eigen::Lower>() * right;
}

Doubles upper_inverse(const Doubles& upper) {
  constexpr Index kColumnsAtOnce = 256;
  Doubles inverse = Doubles::Identity(upper.rows(), upper.cols());
  for (Index first = 0; first < upper.cols(); first += kColumnsAtOnce) {
    const Index end = std::min(upper.cols(), first + kColumnsAtOnce);
    upper.topLeftCorner(end, end).triangularView<Eigen::Upper>().solveInPlace(
        inverse.block(0, first, end, end - first));
  }
  return inverse;
}

}  // namespace

Replay::Replay(Doubles weights, Doubles quantized, const Doubles& upper)
    : weights_(std::move(weights)),
      quantized_(std::move(quantized)),
      upper_(upper.triangularView<Eigen::Upper>()),
      inverse_(upper_inverse(upper_)),
      errors_(transposed_times(inverse_, weights_ - quantized_)) {
  const Doubles magnitudes = weights_.cwiseAbs() + transposed_times(upper_.cwiseAbs(), errors_.cwiseAbs());
  roundoff_ = tabulate<double>(weights_.rows(), weights_.cols(), [&](Index k, Index n) {
    // k corrections in any order; then a product, a difference, and a quotient that may go by a reciprocal.
    const auto operations = static_cast<double>(k + 4);
    return compound(operations) * magnitudes(k, n) + compound(2) * std::abs(quantized_(k, n)) +
           operations * kUnderflow * (1 + upper_(k, k));
  });
}

Estimate Replay::rows_before(Index first, Index count, Index corrected_by) const {
  if (corrected_by == 0) return Estimate::exactly(weights_.middleRows(first, count));
  const Doubles coupling = upper_.block(0, first, corrected_by, count);
  const Doubles influence =
      Doubles(inverse_.topLeftCorner(corrected_by, corrected_by).triangularView<Eigen::Upper>() * coupling).cwiseAbs();
  return {weights_.middleRows(first, count) - coupling.transpose() * errors_.topRows(corrected_by),
          roundoff_.middleRows(first, count) + influence.transpose() * roundoff_.topRows(corrected_by)};
}

Certainty Replay::judge_codes(const Codes& codes, const Indices& names,
                              const std::function<int(Index, Index, double)>& code_of) const {
  const Doubles drift = transposed_times(inverse_.cwiseAbs(), roundoff_);
  Certainty certainty{.judged = codes.size()};
  for (Index k = 0; k < codes.rows(); ++k) {
    for (Index n = 0; n < codes.cols(); ++n) {
      const double value = quantized_(k, n) + errors_(k, n) * upper_(k, k);
      const double margin =
          drift(k, n) * upper_(k, k) + compound(4) * std::abs(value);  // The second for the division by the scale.
      const int lowest = code_of(k, n, value - margin);
      const int highest = code_of(k, n, value + margin);
      expect(codes(k, n) >= lowest && codes(k, n) <= highest,
             "codes[{}, {}] is {}, but the kernel's own earlier errors make that weight {:.7g} (give or take {:.2g}), "
             "whose code is {}",
             names[k], n, codes(k, n), value, margin, code_of(k, n, value));
      certainty.undecided += lowest == highest ? 0 : 1;
    }
  }
  return certainty;
}

}  // namespace quantcheck
