#include "properties/judges/transformer.hpp"

namespace quantcheck {

Certainty judge_rounded(std::string_view name, const Doubles& found, const Doubles& exact, const Doubles& errors) {
  Certainty certainty{.judged = found.size()};
  for (Index row = 0; row < found.rows(); ++row) {
    for (Index k = 0; k < found.cols(); ++k) {
      const double lowest = kHalfFormat.round(exact(row, k) - errors(row, k) - kUnderflow);
      const double highest = kHalfFormat.round(exact(row, k) + errors(row, k) + kUnderflow);
      certainty.undecided += lowest == highest ? 0 : 1;
      expect(found(row, k) >= lowest && found(row, k) <= highest,
             "{}[{}, {}] is {}, and no rounding takes it outside {} to {}", name, row, k, found(row, k), lowest,
             highest);
    }
  }
  return certainty;
}

// The variance may come from one pass, as mean(x^2) - mean(x)^2. The first term errs by one sum's error, and the second
// by two.
Doubles norm_errors(const Doubles& x, const Doubles& weight, const Doubles& bias, double epsilon, bool centred) {
  constexpr double kLastSteps = 8;  // The epsilon, a fast reciprocal root, two products and two sums.
  const double of_sum = compound(static_cast<double>(x.cols()) + 4);
  Doubles errors(x.rows(), x.cols());
  for (Index row = 0; row < x.rows(); ++row) {
    const Doubles offsets = (x.row(row).array() - (centred ? x.row(row).mean() : 0)).abs();
    const double mean_error = centred ? of_sum * x.row(row).cwiseAbs().mean() : 0;
    const double variance = offsets.cwiseAbs2().mean();
    const double variance_error = (centred ? 3 : 1) * of_sum * x.row(row).cwiseAbs2().mean();
    const double exact = 1 / std::sqrt(variance + epsilon);
    const double largest = 1 / std::sqrt(std::max(variance - variance_error, 0.0) + epsilon);
    const double drift = std::max(largest - exact, exact - 1 / std::sqrt(variance + variance_error + epsilon));
    errors.row(row) =
        weight.array().abs() * (offsets.array() * (drift + compound(kLastSteps) * largest) + mean_error * largest) +
        compound(2) * bias.array().abs();
  }
  return errors;
}

Doubles rotation_errors(const Doubles& x, const Doubles& cosines, const Doubles& sines) {
  const Doubles none = Doubles::Zero(sines.rows(), sines.cols());
  return compound(2) * (rotate_heads(x, cosines, none).cwiseAbs() + rotate_heads(x, none, sines).cwiseAbs());
}

// Each is x times a share from 0 to 1. The share is flat where its argument's error is large, so its own error is
// absolute: a few places from each of the argument, the exponential and the quotient.
Doubles activation_errors(const Doubles& x, const Doubles& factors) {
  constexpr double kRoundings = 16;
  return compound(kRoundings) * x.cwiseProduct(factors).cwiseAbs();
}

// An error e in the scores moves each share by a factor of at most exp(2 e). Shares may be rounded to fp16 for the
// tensor cores, before or after they are divided by their sum.
Doubles attention_errors(const Attention& attention) {
  constexpr double kExponentialRoundings = 16;
  const Index size = attention.head_size;
  Attention magnitudes = attention;
  magnitudes.queries = attention.queries.cwiseAbs();
  magnitudes.keys = attention.keys.cwiseAbs();
  Doubles errors(attention.queries.rows(), attention.queries.cols());
  for (Index row = 0; row < errors.rows(); ++row) {
    for (Index head = 0; head < errors.cols() / size; ++head) {
      const auto [first, count, column] = attention.span(row, head);
      const double score_error = compound(2 * static_cast<double>(size) + kExponentialRoundings) *
                                 (magnitudes.scores(row, head).cwiseAbs().maxCoeff() + 1);
      const double relative =
          std::expm1(2 * score_error + 2 * kHalfRoundoff + compound(4 * static_cast<double>(count + 4)));
      const Eigen::VectorXd share_errors = relative * softmax(attention.scores(row, head)).array() + kHalfUnderflow;
      errors.row(row).segment(head * size, size) =
          share_errors.transpose() * attention.values.block(first, column, count, size).cwiseAbs();
    }
  }
  return errors;
}

}  // namespace quantcheck
