#include "properties/products/judge.hpp"

#include "properties/products/inner_errors.hpp"
#include "properties/products/quantum.hpp"
#include "properties/products/ranges.hpp"
#include "properties/products/rotations.hpp"

namespace quantcheck {
namespace {

// An activation that is not 0, as the sum sees it.
struct Factor {
  Index channel;
  double value;
  double magnitude;
  double quantum;
  double span;        // The magnitude in quanta.
  double radius = 0;  // How far from `value` an earlier step may have left it.
};

// The terms of one row of outputs.
struct RowTerms {
  explicit RowTerms(Index columns)
      : sums(Row::Zero(columns)),
        magnitudes(sums),
        inherited(sums),
        spans(sums),
        quanta(Row::Constant(columns, kNoQuantum)) {}

  Row sums;
  Row magnitudes;
  Row inherited;  // The error that the activations bring with them, and that of the steps within the sum.
  Row spans;      // The largest single term, in units of its own quantum.
  Row quanta;     // Every term is a multiple of this.
  int count = 0;
  int slices = 0;  // Of K, that have a term. A slice of zeros changes no sum.
};

// The rows of x, as lists of factors.
class Activations {
 public:
  explicit Activations(const Product& product) : product_(&product) {}

  // A kernel may apply the weights' global scale anywhere, so it counts as part of each activation's scale.
  [[nodiscard]] std::vector<Factor> row(Index token, const RowGroup& group) const {
    const double weights_scale = product_->arithmetic.last_scale(group.weights);
    return group.rotations ? rotated_row(token, *group.rotations, weights_scale) : given_row(token, weights_scale);
  }

 private:
  [[nodiscard]] std::vector<Factor> given_row(Index m, double weights_scale) const {
    const ScaledMatrix& x = product_->x;
    const Arithmetic& arithmetic = product_->arithmetic;
    const double smallest_normal = smallest_normal_level(x.element, arithmetic.operands);
    // With the zero point kept apart, a code and its zero point are two terms even where they cancel.
    const bool has_two_pieces = x.zeros.size() != 0 && arithmetic.zero_point != Arithmetic::ZeroPoint::kSubtracted;
    std::vector<Factor> factors;
    for (Index k = 0; k < x.codes.rows(); ++k) {
      const double level = x.level(k, m);
      const double steps =
          has_two_pieces ? arithmetic.pieces(x.codes(k, m), x.zero(k, m)) : aligned_magnitude(level, smallest_normal);
      const double offset = x.offset(k, m);
      const double radius = product_->x_radii.size() == 0 ? 0 : std::abs(weights_scale) * product_->x_radii(m, k);
      if (steps == 0 && offset == 0 && radius == 0) continue;
      const double scale = x.scale(k, m);
      const double global = x.global_scale * weights_scale;
      const double own = std::abs(scale) * steps + std::abs(offset);
      const double magnitude = std::abs(global) * own + radius;
      if (magnitude == 0) continue;
      const double level_quantum = has_two_pieces ? 1 : quantum_of(level);
      const double quantum = quantum_of(global) * std::min(quantum_of(scale) * level_quantum, quantum_of(offset));
      // A scale that is applied after the sum rounds a second time, unless it is a power of two.
      const bool rounds_again = quantum_of(scale * global) < std::abs(scale * global) || offset != 0;
      const double span = rounds_again || radius != 0 ? kNoQuantum : magnitude / quantum;
      factors.push_back({k, weights_scale * x.value(k, m), magnitude, quantum, span, radius});
    }
    return factors;
  }

  [[nodiscard]] std::vector<Factor> rotated_row(Index m, const Rotations& rotations, double weights_scale) const {
    const ScaledMatrix& x = product_->x;
    const Intervals rotated =
        before_sum(tabulate<double>(1, x.codes.rows(), [&](Index, Index k) { return x.value(k, m); }), rotations,
                   product_->arithmetic);
    std::vector<Factor> factors;
    for (Index k = 0; k < rotated.middles.cols(); ++k) {
      const double value = rotated.middles(0, k);
      const double radius = rotated.radii(0, k);
      const double magnitude =
          std::abs(weights_scale) *
          aligned_magnitude(std::abs(value) + radius, product_->arithmetic.operands.smallest_normal);
      if (magnitude == 0) continue;
      factors.push_back({k, weights_scale * value, magnitude, quantum_of(weights_scale) * quantum_of(value), kNoQuantum,
                         std::abs(weights_scale) * radius});
    }
    return factors;
  }

  const Product* product_;
};

// Bounds the outputs of one group's rows.
class GroupJudge {
 public:
  GroupJudge(const Product& product, const RowGroup& group)
      : product_(&product),
        group_(&group),
        arithmetic_(product.arithmetic),
        weights_(group.weights.codes.rows(), group.weights.codes.cols()),
        magnitudes_(weights_.rows(), weights_.cols()),
        quanta_(weights_.rows(), weights_.cols()),
        spans_(weights_.rows(), weights_.cols()),
        largest_scale_(largest_scale_of(group.weights) * largest_scale_of(product.x)),
        smallest_normal_level_(smallest_normal_level(group.weights.element, arithmetic_.operands)),
        further_operations_(count_further_operations(product, group)) {
    for (Index k = 0; k < weights_.rows(); ++k) {
      for (Index n = 0; n < weights_.cols(); ++n) describe_weight(k, n);
    }
  }

  [[nodiscard]] RowTerms terms_of(const std::vector<Factor>& factors) const {
    RowTerms terms(weights_.cols());
    Index last_slice = -1;
    for (const Factor& factor : factors) {
      const Index k = factor.channel;
      terms.sums += factor.value * weights_.row(k).array();
      terms.magnitudes += factor.magnitude * magnitudes_.row(k).array();
      terms.quanta = terms.quanta.min(factor.quantum * quanta_.row(k).array());
      if (factor.radius != 0) terms.inherited += factor.radius * magnitudes_.row(k).array();
      if (++terms.count <= 2) terms.spans = terms.spans.max(spans_of(factor));
      const Index slice = k / arithmetic_.least_slice;
      if (std::exchange(last_slice, slice) != slice) ++terms.slices;
    }
    return terms;
  }

  // What each output of the row may be before its last rounding.
  [[nodiscard]] std::vector<Range> outputs(const RowTerms& terms, Index row) const {
    std::vector<Range> ranges = group_->rotations ? rotated_outputs(terms, *group_->rotations) : linear_outputs(terms);
    for (Index n = 0; !product_->router_weights.empty() && n < std::ssize(ranges); ++n)
      ranges[n] = weighted(ranges[n], terms, n, product_->router_weight(row));
    if (!product_->swiglu) return ranges;
    const Index half = product_->output_columns();
    for (Index n = 0; n < half; ++n) ranges[n] = gated(ranges[n], ranges[half + n], arithmetic_);
    ranges.resize(half);
    return ranges;
  }

 private:
  static double largest_scale_of(const ScaledMatrix& matrix) {
    const double largest = matrix.scales.size() == 0 ? 0 : matrix.scales.cwiseAbs().maxCoeff();
    return std::max(1.0, largest) * std::max(1.0F, std::abs(matrix.global_scale));
  }

  // Besides one for each term.
  static int count_further_operations(const Product& product, const RowGroup& group) {
    constexpr int kForScalesZeroPointsAndBias = 4;
    constexpr int kForScalesOfX = 3;
    // A rotated product does those in its other steps.
    int count = group.rotations ? 0 : kForScalesZeroPointsAndBias;
    if (product.x.element.kind() != Element::Kind::kFloat32) count += kForScalesOfX;
    if (group.weights.global_scale != 1) ++count;
    return count;
  }

  void describe_weight(Index k, Index n) {
    const ScaledMatrix& matrix = group_->weights;
    const double weight = weights_(k, n) = arithmetic_.weight(matrix, k, n);
    if (!std::isfinite(weight)) throw Unsupported("a weight overflows when it is rounded as the kernel declares");
    if (!arithmetic_.scales_after_sum()) {
      magnitudes_(k, n) = aligned_magnitude(weight, arithmetic_.operands.smallest_normal);
      quanta_(k, n) = quantum_of(weight);
      spans_(k, n) = magnitudes_(k, n) / quanta_(k, n);
      return;
    }

    // The sum is then of levels, and their scale and offset come later.
    const double scale = std::abs(arithmetic_.scale_of_sum(matrix, k, n));
    const double offset = matrix.offset(k, n);
    const bool is_integer = matrix.element.is_integer();
    const double level = arithmetic_.level(matrix, k, n);
    const double steps = is_integer ? arithmetic_.pieces(matrix.codes(k, n), matrix.zero(k, n))
                                    : aligned_magnitude(level, smallest_normal_level_);
    const double quantum = std::min(quantum_of(scale) * (is_integer ? 1 : quantum_of(level)), quantum_of(offset));
    magnitudes_(k, n) = scale * steps + std::abs(offset);
    quanta_(k, n) = magnitudes_(k, n) == 0 ? kNoQuantum : quantum;
    // A scale that is applied after the sum rounds a second time, unless it is a power of two.
    const bool rounds_again = quantum_of(scale) < scale || offset != 0;
    spans_(k, n) = rounds_again ? kNoQuantum : magnitudes_(k, n) / quantum_of(weight);
  }

  [[nodiscard]] Row spans_of(const Factor& factor) const {
    if (factor.span == kNoQuantum) return Row::Constant(weights_.cols(), kNoQuantum);
    return factor.span * spans_.row(factor.channel).array();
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
    return terms.count <= 2 && !product_->swiglu && !group_->rotations && product_->router_weights.empty() &&
           group_->bias(0, n) == 0 && arithmetic_.zero_point == Arithmetic::ZeroPoint::kSubtracted &&
           harmless(arithmetic_.accumulator) && harmless(arithmetic_.reduction) &&
           terms.spans(n) <= (1 << arithmetic_.io.precision) &&
           is_exact(terms.magnitudes(n), terms.quanta(n), kSingleFormat.precision);
  }

  // Of the terms in any order.
  [[nodiscard]] double worst_error(double magnitude, const RowTerms& terms) const {
    const double operations = terms.count + further_operations_;
    // Tensor cores truncate their fp32 sums, which loses a whole place.
    double relative = operations * 2 * kRoundoff;
    double underflow = operations * kUnderflow;
    const auto add_roundings = [&](const FloatFormat& format, double in_a_chain, double in_all) {
      if (format == kSingleFormat) return;
      const int lost_bit = format.rounding == Rounding::kTowardZero ? 1 : 0;
      relative += std::ldexp(in_a_chain, lost_bit - format.precision);
      underflow +=
          in_all * std::ldexp(format.smallest_normal, format.flushes_subnormals ? 0 : lost_bit - format.precision);
    };
    add_roundings(arithmetic_.accumulator, operations, operations);
    if (arithmetic_.least_slice == 1) {
      add_roundings(arithmetic_.reduction, operations, operations);
    } else {
      // A slice's sum may be rounded, and so may the running sum that it is added to.
      add_roundings(arithmetic_.reduction, terms.slices, 2 * terms.slices);
    }
    return std::expm1(relative) * magnitude + underflow * largest_scale_;
  }

  // The sum of column n, with a bias that is added as one more term.
  [[nodiscard]] Range sum(const RowTerms& terms, Index n, double bias) const {
    const double exact_sum = terms.sums(n) + bias;
    const double magnitude = terms.magnitudes(n) + std::abs(bias);
    if (magnitude > std::min(arithmetic_.accumulator.largest, arithmetic_.reduction.largest))
      throw Unsupported("a sum may overflow the format that the kernel declares");
    const double quantum = std::min(terms.quanta(n), quantum_of(bias));
    const bool exact =
        terms.inherited(n) == 0 && (is_exact(magnitude, quantum, arithmetic_.precision()) || rounds_once(terms, n));
    const double error = exact ? 0 : terms.inherited(n) + worst_error(magnitude, terms);
    return {exact_sum - error, exact_sum + error};
  }

  // What the kernel may hold for column n before the activation and the last rounding.
  [[nodiscard]] Range linear(const RowTerms& terms, Index n) const {
    const double bias = group_->bias(0, n);
    if (!arithmetic_.bias_after_rounding) return sum(terms, n, bias);
    const Range rounded = sum(terms, n, 0).rounded(arithmetic_.io);
    return Range{rounded.lowest + bias, rounded.highest + bias}.rounded(kSingleFormat);
  }

  [[nodiscard]] std::vector<Range> linear_outputs(const RowTerms& terms) const {
    std::vector<Range> ranges(group_->bias.cols());
    for (Index n = 0; n < std::ssize(ranges); ++n) ranges[n] = linear(terms, n);
    return ranges;
  }

  [[nodiscard]] std::vector<Range> rotated_outputs(const RowTerms& terms, const Rotations& rotations) const {
    Intervals sums = Intervals::exactly(terms.sums.matrix());
    for (Index n = 0; n < weights_.cols(); ++n) sums.radii(0, n) = sum(terms, n, 0).radius();
    const Intervals y = after_sum(sums, rotations, group_->bias, arithmetic_);
    std::vector<Range> ranges(y.middles.cols());
    for (Index n = 0; n < std::ssize(ranges); ++n) {
      const double radius = y.radii(0, n) == 0 ? 0 : y.radii(0, n) + kUnderflow;
      ranges[n] = {y.middles(0, n) - radius, y.middles(0, n) + radius};
    }
    return ranges;
  }

  // The kernel may apply a router's weight to the finished sum, or to each part of it.
  [[nodiscard]] Range weighted(const Range& sum, const RowTerms& terms, Index n, double weight) const {
    constexpr int kForSumAndBias = 3;
    if (arithmetic_.router_weights == Arithmetic::RouterWeights::kAfterRounding)
      return sum.rounded(arithmetic_.io).times({weight, weight});
    const Range exact = sum.times({weight, weight});
    if (group_->rotations)
      return exact.widened(compound(kForSumAndBias) * (exact.magnitude() + std::abs(weight * group_->bias(0, n))));

    const double bias = group_->bias(0, n);
    const double magnitude = std::abs(weight) * (terms.magnitudes(n) + std::abs(bias));
    const double quantum = quantum_of(weight) * std::min(terms.quanta(n), quantum_of(bias));
    if (arithmetic_.bias_after_rounding) return exact.rounded(kSingleFormat);
    // The bound of a sum that is not exact is relative, so it holds for the weighted terms too.
    if (sum.radius() != 0) return exact.widened(compound(kForSumAndBias) * magnitude + worst_error(0, terms));
    return is_exact(magnitude, quantum, arithmetic_.precision()) ? exact : exact.widened(worst_error(magnitude, terms));
  }

  const Product* product_;
  const RowGroup* group_;
  Arithmetic arithmetic_;
  // For each weight; as in RowTerms, for an activation of 1.
  Doubles weights_;
  Doubles magnitudes_;
  Doubles quanta_;
  Doubles spans_;
  double largest_scale_;
  double smallest_normal_level_;
  int further_operations_;
};

// Calls visit(m, the ranges of that row of y, its number of terms), group by group.
template <class Visit>
void for_each_row(const Product& product, Visit visit) {
  require_consistent(product);
  const Activations activations(product);
  for (std::size_t i = 0; i < product.groups.size(); ++i) {
    const RowGroup& group = product.groups[i];
    const Indices rows = product.rows_of(i);
    const GroupJudge judge(product, group);
    const InnerErrors inner_errors(product, group);
    for (const int m : rows) {
      RowTerms terms = judge.terms_of(activations.row(product.token_of(m), group));
      inner_errors.add(product.token_of(m), terms.inherited);
      visit(m, judge.outputs(terms, m), terms.count);
    }
  }
}

}  // namespace

AllowedProducts allowed_products(const Product& product) {
  const Doubles blank = Doubles::Zero(product.rows(), product.output_columns());
  AllowedProducts allowed{blank, blank};
  for_each_row(product, [&](Index m, const std::vector<Range>& ranges, int /*terms*/) {
    for (Index n = 0; n < std::ssize(ranges); ++n) {
      allowed.lowest(m, n) = ranges[n].lowest;
      allowed.highest(m, n) = ranges[n].highest;
    }
  });
  return allowed;
}

Certainty judge_product(const Product& product, const Doubles& y) {
  Certainty certainty;
  for_each_row(product, [&](Index m, const std::vector<Range>& ranges, int terms) {
    certainty.judged += y.cols();
    for (Index n = 0; n < y.cols(); ++n) {
      const Range range = ranges[n].rounded(product.arithmetic.io);
      const bool decided = range.lowest == range.highest;
      certainty.undecided += decided ? 0 : 1;
      if (y(m, n) >= range.lowest && y(m, n) <= range.highest) continue;
      expect(!decided, "y[{}, {}] is {}, and should be exactly {}; x has {} non-zero values in that row{}", m, n,
             y(m, n), range.lowest, terms, product.is_rotated() ? " once it is rotated" : "");
      expect(false, "y[{}, {}] is {}, and no rounding takes it outside {} to {}", m, n, y(m, n), range.lowest,
             range.highest);
    }
  });
  for (Index m = 0; m < y.rows(); ++m) {
    for (Index n = 0; product.group_of(m) == Product::kNoGroup && n < y.cols(); ++n)
      expect(y(m, n) == 0, "y[{}, {}] is {}, and should be 0: that route's expert is absent", m, n, y(m, n));
  }
  return certainty;
}

}  // namespace quantcheck
