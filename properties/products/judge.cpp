#include "properties/products/judge.hpp"

#include <bit>

#include "reference/algorithm/product.hpp"

namespace quantcheck {
namespace {

using Row = Eigen::Array<double, 1, Eigen::Dynamic>;

constexpr double kNoQuantum = std::numeric_limits<double>::infinity();

// The largest power of two that divides the value.
double quantum_of(double value) {
  constexpr std::uint64_t kFraction = (std::uint64_t{1} << (std::numeric_limits<double>::digits - 1)) - 1;
  if (value == 0) return kNoQuantum;
  const double magnitude = std::abs(value);
  const auto bits = std::bit_cast<std::uint64_t>(magnitude);
  if ((bits & kFraction) == 0) return magnitude;
  const auto above_lowest_bit = std::bit_cast<double>(bits & (bits - 1));
  return magnitude - above_lowest_bit;
}

// Tensor cores align a subnormal as if it were the smallest normal number.
double aligned_magnitude(double value, const FloatFormat& format) {
  return value == 0 ? 0 : std::max(std::abs(value), format.smallest_normal);
}

struct Range {
  double lowest;
  double highest;

  [[nodiscard]] Range rounded(const FloatFormat& format) const { return {format.round(lowest), format.round(highest)}; }
  [[nodiscard]] double middle() const { return (lowest + highest) / 2; }
  [[nodiscard]] double radius() const { return (highest - lowest) / 2; }
};

// The terms of one row of outputs.
struct RowTerms {
  explicit RowTerms(Index columns)
      : sums(Row::Zero(columns)), magnitudes(sums), spans(sums), quanta(Row::Constant(columns, kNoQuantum)) {}

  Row sums;
  Row magnitudes;
  Row spans;   // The largest single term, in units of its own quantum.
  Row quanta;  // Every term is a multiple of this.
  int count = 0;
};

class ProductJudge {
 public:
  explicit ProductJudge(const ProductProblem& problem)
      : problem_(&problem),
        arithmetic_(problem.arithmetic),
        weights_(problem.declared_weights()),
        magnitudes_(weights_),
        quanta_(weights_),
        spans_(weights_),
        largest_scale_(std::max(1.0F, problem.layer.scales.cwiseAbs().maxCoeff())) {
    const ScaledMatrix& layer = problem.layer;
    if (!weights_.allFinite()) throw Unsupported("a weight overflows when it is rounded as the kernel declares");
    const Doubles scale_quanta = layer.scales.cast<double>().unaryExpr(&quantum_of);
    const bool rounded = arithmetic_.weights != Arithmetic::Weights::kExact;
    for (Index k = 0; k < weights_.rows(); ++k) {
      for (Index n = 0; n < weights_.cols(); ++n) {
        const int group = layer.g_idx[k];
        const double scale = std::abs(layer.scales(group, n));
        magnitudes_(k, n) = rounded ? aligned_magnitude(weights_(k, n), arithmetic_.io)
                                    : scale * arithmetic_.pieces(layer.codes(k, n), layer.zeros(group, n));
        quanta_(k, n) = rounded || magnitudes_(k, n) == 0 ? quantum_of(weights_(k, n)) : scale_quanta(group, n);
        // A scale that is applied after the sum rounds a second time, unless it is a power of two.
        spans_(k, n) =
            rounded || scale_quanta(group, n) >= scale ? magnitudes_(k, n) / quantum_of(weights_(k, n)) : kNoQuantum;
      }
    }
  }

  Certainty judge(const Doubles& y) const {
    Certainty certainty{.judged = y.size()};
    for (Index m = 0; m < y.rows(); ++m) {
      const RowTerms terms = terms_of(m);
      for (Index n = 0; n < y.cols(); ++n) {
        const Range range = output(terms, n).rounded(arithmetic_.io);
        const bool decided = range.lowest == range.highest;
        certainty.undecided += decided ? 0 : 1;
        if (y(m, n) >= range.lowest && y(m, n) <= range.highest) continue;
        expect(!decided, "y[{}, {}] is {}, and should be exactly {}; x has {} non-zero values in that row", m, n,
               y(m, n), range.lowest, terms.count);
        expect(false, "y[{}, {}] is {}, and no rounding takes it outside {} to {}", m, n, y(m, n), range.lowest,
               range.highest);
      }
    }
    return certainty;
  }

  [[nodiscard]] AllowedProducts allowed() const {
    const Index columns = weights_.cols() / (problem_->swiglu ? 2 : 1);
    AllowedProducts ranges{Doubles(problem_->x.rows(), columns), Doubles(problem_->x.rows(), columns)};
    for (Index m = 0; m < problem_->x.rows(); ++m) {
      const RowTerms terms = terms_of(m);
      for (Index n = 0; n < columns; ++n) {
        const Range range = output(terms, n);
        ranges.lowest(m, n) = range.lowest;
        ranges.highest(m, n) = range.highest;
      }
    }
    return ranges;
  }

 private:
  [[nodiscard]] Range output(const RowTerms& terms, Index n) const {
    return problem_->swiglu ? gated(linear(terms, n), linear(terms, n + weights_.cols() / 2)) : linear(terms, n);
  }

  [[nodiscard]] RowTerms terms_of(Index m) const {
    RowTerms terms(weights_.cols());
    for (Index k = 0; k < weights_.rows(); ++k) {
      const double value = problem_->x(m, k);
      if (value == 0) continue;
      const double magnitude = aligned_magnitude(value, arithmetic_.io);
      const double quantum = quantum_of(value);
      terms.sums += value * weights_.row(k).array();
      terms.magnitudes += magnitude * magnitudes_.row(k).array();
      terms.quanta = terms.quanta.min(quantum * quanta_.row(k).array());
      if (++terms.count <= 2) terms.spans = terms.spans.max(magnitude / quantum * spans_.row(k).array());
    }
    return terms;
  }

  // Every partial sum is a multiple of the quantum, and few enough of them for the narrowest format to hold.
  [[nodiscard]] bool is_exact(double magnitude, double quantum, int precision) const {
    return magnitude <= quantum * static_cast<double>(std::uint64_t{1} << precision) &&
           quantum >= std::max(arithmetic_.accumulator.smallest_normal, arithmetic_.reduction.smallest_normal);
  }

  // Two terms that each fit the output's format round once however they are added, and just as the output does.
  [[nodiscard]] bool rounds_once(const RowTerms& terms, Index n) const {
    const auto harmless = [&](const FloatFormat& format) {
      return format == kSingleFormat || format == arithmetic_.io;
    };
    return terms.count <= 2 && !problem_->swiglu && problem_->bias(0, n) == 0 &&
           arithmetic_.zero_point == Arithmetic::ZeroPoint::kSubtracted && harmless(arithmetic_.accumulator) &&
           harmless(arithmetic_.reduction) && terms.spans(n) <= 1 << arithmetic_.io.precision &&
           is_exact(terms.magnitudes(n), terms.quanta(n), kSingleFormat.precision);
  }

  // Of `count` terms in any order, with four more operations for scales, zero points and the bias.
  [[nodiscard]] double worst_error(double magnitude, int count) const {
    const double operations = count + 4;
    // Tensor cores truncate their fp32 sums, which loses a whole place.
    double relative = operations * 2 * kRoundoff;
    double underflow = kUnderflow;
    for (const FloatFormat& format : {arithmetic_.accumulator, arithmetic_.reduction}) {
      if (format == kSingleFormat) continue;
      const int lost_bit = format.rounding == Rounding::kTowardZero ? 1 : 0;
      relative += std::ldexp(operations, lost_bit - format.precision);
      underflow += std::ldexp(format.smallest_normal, format.flushes_subnormals ? 0 : lost_bit - format.precision);
    }
    return std::expm1(relative) * magnitude + operations * underflow * largest_scale_;
  }

  // What the kernel may hold for column n before the activation and the last rounding.
  [[nodiscard]] Range linear(const RowTerms& terms, Index n) const {
    const double bias = problem_->bias(0, n);
    const double early_bias = arithmetic_.bias_after_rounding ? 0 : bias;
    const double sum = terms.sums(n) + early_bias;
    const double magnitude = terms.magnitudes(n) + std::abs(early_bias);
    if (magnitude > std::min(arithmetic_.accumulator.largest, arithmetic_.reduction.largest))
      throw Unsupported("a sum may overflow the format that the kernel declares");
    const bool exact =
        is_exact(magnitude, std::min(terms.quanta(n), quantum_of(early_bias)), arithmetic_.precision()) ||
        rounds_once(terms, n);
    const double error = exact ? 0 : worst_error(magnitude, terms.count);
    const Range range{sum - error, sum + error};
    if (!arithmetic_.bias_after_rounding) return range;
    const Range rounded = range.rounded(arithmetic_.io);
    return Range{rounded.lowest + bias, rounded.highest + bias}.rounded(kSingleFormat);
  }

  [[nodiscard]] Range gated(Range gate, Range up) const {
    constexpr double kSteepestSilu = 1.1;
    const bool rounds = arithmetic_.swiglu_after_rounding;
    if (rounds) gate = gate.rounded(arithmetic_.io);
    if (rounds) up = up.rounded(arithmetic_.io);
    // A fast exponential errs by about |g| places, which matters only where it is not swamped by the 1. Below -87 it
    // overflows.
    const double value = silu(gate.middle());
    const double roundings = 16 + 4 * std::clamp(-gate.lowest, 0.0, 128.0);
    const double error = kSteepestSilu * gate.radius() + compound(roundings) * (std::abs(value) + gate.radius()) +
                         kUnderflow * (1 + 4 * std::abs(gate.lowest));
    Range activated{value - error, value + error};
    if (rounds) activated = activated.rounded(arithmetic_.io);
    const auto [lowest, highest] = std::minmax({activated.lowest * up.lowest, activated.lowest * up.highest,
                                                activated.highest * up.lowest, activated.highest * up.highest});
    return Range{lowest - kUnderflow, highest + kUnderflow}.rounded(kSingleFormat);
  }

  const ProductProblem* problem_;
  Arithmetic arithmetic_;
  // For each weight; as in RowTerms, for an activation of 1.
  Doubles weights_;
  Doubles magnitudes_;
  Doubles quanta_;
  Doubles spans_;
  double largest_scale_;
};

}  // namespace

Doubles ProductProblem::declared_weights() const {
  require_consistent(layer);
  return tabulate<double>(layer.codes.rows(), layer.codes.cols(), [&](Index k, Index n) {
    return arithmetic.weight(layer.codes(k, n), layer.zeros(layer.g_idx[k], n), layer.scales(layer.g_idx[k], n));
  });
}

Doubles ProductProblem::result() const {
  return linear_layer(x, declared_weights(), bias, swiglu).unaryExpr([&](double value) {
    return arithmetic.io.round(value);
  });
}

AllowedProducts allowed_products(const ProductProblem& problem) { return ProductJudge(problem).allowed(); }

Certainty judge_product(const ProductProblem& problem, const Doubles& y) { return ProductJudge(problem).judge(y); }

}  // namespace quantcheck
