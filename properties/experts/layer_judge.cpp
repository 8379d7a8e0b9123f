#include "properties/experts/layer_judge.hpp"

#include "properties/products/quantum.hpp"
#include "properties/products/ranges.hpp"

namespace quantcheck {
namespace {

// With kOne, every range is a single value: the reference's.
enum class Answers : std::uint8_t { kOne, kAll };

Range range_at(const AllowedProducts& ranges, Index row, Index column) {
  return {ranges.lowest(row, column), ranges.highest(row, column)};
}

template <class Entry>
AllowedProducts tabulate_ranges(Index rows, Index columns, Entry entry) {
  AllowedProducts ranges{Doubles(rows, columns), Doubles(rows, columns)};
  for (Index i = 0; i < rows * columns; ++i) {
    const Range range = entry(i / columns, i % columns);
    if (!std::isfinite(range.lowest) || !std::isfinite(range.highest))
      throw Unsupported("a value within the layer may overflow its type");
    ranges.lowest.data()[i] = range.lowest;
    ranges.highest.data()[i] = range.highest;
  }
  return ranges;
}

AllowedProducts evaluate(const Product& product, Answers answers) {
  // The judge keeps four numbers for each weight, so a real layer is taken a few columns at a time.
  constexpr Index kMostWeights = Index{1} << 22;
  if (answers == Answers::kOne) {
    const Doubles y = product.unrounded_result();
    return {y, y};
  }
  const Index columns = product.output_columns();
  const Index step = ceil_div(kMostWeights, product.x.codes.rows());
  if (columns <= step) return allowed_products(product);
  AllowedProducts all{Doubles(product.rows(), columns), Doubles(product.rows(), columns)};
  const Indices order = identity_order(columns);
  for (Index first = 0; first < columns; first += step) {
    const Index count = std::min(step, columns - first);
    const AllowedProducts part =
        allowed_products(product.only_columns({order.begin() + first, order.begin() + first + count}));
    all.lowest.middleCols(first, count) = part.lowest;
    all.highest.middleCols(first, count) = part.highest;
  }
  return all;
}

// Quantizes ranges of values. x gets the code of the larger magnitude, and its radius reaches the other.
class RangeQuantizer {
 public:
  RangeQuantizer(const OperandScheme& scheme, Answers answers)
      : scheme_(scheme),
        narrow_(Element(scheme.element).narrow_float()),
        largest_(narrow_ == nullptr ? INT8_MAX : narrow_->largest()),
        slack_(answers == Answers::kAll ? compound(kRoundings) : 0) {}

  void apply(const AllowedProducts& values, Product& product) const {
    const Index rows = values.lowest.rows();
    const Index channels = values.lowest.cols();
    const Index block = rows_per_group(channels, scheme_.block_channels);
    product.x = operand_matrix(scheme_, Codes(channels, rows), Floats(scheme_.scale_columns(channels), rows));
    product.x_radii = Doubles::Zero(rows, channels);
    for (Index row = 0; row < rows; ++row) {
      for (Index first = 0; first < channels; first += block)
        quantize_block(values, row, first, std::min(first + block, channels), product);
    }
  }

 private:
  // A quotient may be a product with an approximate reciprocal.
  static constexpr double kRoundings = 6;
  // vLLM's per-token FP8 quantizer takes no smaller magnitude for its scale, and other quantizers stop lower.
  static constexpr double kLeastMagnitude = 0x1p-9;

  [[nodiscard]] int code_of(double steps) const {
    steps = std::clamp(steps, -largest_, largest_);
    return narrow_ == nullptr ? static_cast<int>(std::rint(steps)) : narrow_->code(steps);
  }

  void quantize_block(const AllowedProducts& values, Index row, Index first, Index end, Product& product) const {
    Range peak{kUnderflow * largest_, kUnderflow * largest_};
    for (Index k = first; k < end; ++k) {
      const Range value = range_at(values, row, k);
      peak = {std::max({peak.lowest, value.lowest, -value.highest}), std::max(peak.highest, value.magnitude())};
    }
    ScaledMatrix& x = product.x;
    const float own_scale = x.scales(x.g_idx[first], row) = static_cast<float>(peak.highest / largest_);
    const Range scale = slack_ == 0 ? Range{own_scale, own_scale}
                                    : Range{peak.lowest / largest_ * (1 - slack_),
                                            std::max(peak.highest, kLeastMagnitude) / largest_ * (1 + slack_)};
    for (Index k = first; k < end; ++k) {
      const Range steps = range_at(values, row, k).times({(1 - slack_) / scale.highest, (1 + slack_) / scale.lowest});
      const int low = code_of(steps.lowest);
      const int high = code_of(steps.highest);
      const Range levels{x.element.value(low), x.element.value(high)};
      x.codes(k, row) = levels.highest >= -levels.lowest ? high : low;
      const Range quantized = levels.times(scale);
      product.x_radii(row, k) = std::max(quantized.highest - x.value(k, row), x.value(k, row) - quantized.lowest);
    }
  }

  OperandScheme scheme_;
  const NarrowFloat* narrow_;
  double largest_;
  double slack_;
};

Product with_x(const LayerOfExperts& layer, Product product, const AllowedProducts& values, Answers answers) {
  if (layer.quantizer) {
    RangeQuantizer(*layer.quantizer, answers).apply(values, product);
    return product;
  }
  // The middle of two 16-bit values need not be an fp32 value, so the radius is measured afterwards.
  product.x = plain_activations((values.lowest + values.highest) / 2);
  const Doubles middles = product.activations();
  product.x_radii = (values.highest - middles).cwiseMax(middles - values.lowest);
  return product;
}

Product feed_second(const LayerOfExperts& layer, Answers answers) {
  const Doubles x = layer.first.activations();
  const AllowedProducts sums = evaluate(with_x(layer, layer.first, {x, x}, answers), answers);
  const Arithmetic& arithmetic = layer.first.arithmetic;
  const bool is_silu = layer.activation == LayerOfExperts::Activation::kSilu;
  const AllowedProducts hidden =
      tabulate_ranges(sums.lowest.rows(), sums.lowest.cols() / (is_silu ? 1 : 2), [&](Index route, Index i) {
        if (is_silu) return range_at(sums, route, i).rounded(arithmetic.io);
        const Range range =
            gated_with_limits(range_at(sums, route, 2 * i), range_at(sums, route, 2 * i + 1), arithmetic);
        return (answers == Answers::kAll ? range : Range{range.middle(), range.middle()}).rounded(arithmetic.io);
      });
  return with_x(layer, layer.second, hidden, answers);
}

// How far a sum of these terms, in any order, can be from the exact one.
double error_of_sum(const std::vector<double>& terms, const Arithmetic& arithmetic) {
  double magnitude = 0;
  double quantum = kNoQuantum;
  for (const double term : terms) {
    magnitude += std::abs(term);
    quantum = std::min(quantum, quantum_of(term));
  }
  const auto count = static_cast<double>(terms.size());
  // The last rounding is that of y, and an atomic's first adds to 0.
  if (arithmetic.routes == Arithmetic::Routes::kAtomic && count > 2) {
    const FloatFormat& io = arithmetic.io;
    const double roundoff = std::ldexp(1.0, (io.rounding == Rounding::kTowardZero ? 1 : 0) - io.precision);
    return std::expm1((count - 2) * roundoff) * magnitude +
           count * io.smallest_normal * (io.flushes_subnormals ? 1 : roundoff);
  }
  return magnitude * kRoundoff <= quantum ? 0 : compound(count) * magnitude;
}

// A sum rises with each term in any order of rounding, so the lowest terms give the lowest sum.
AllowedProducts sum_routes(const LayerOfExperts& layer, const Product& second, Answers answers) {
  const Arithmetic& arithmetic = second.arithmetic;
  const AllowedProducts of_routes = evaluate(second, answers);
  const Index tokens = layer.first.x.codes.cols();
  const Index top_k = tokens == 0 ? 0 : second.rows() / tokens;
  std::vector<double> terms;
  const auto end_of = [&](const Doubles& values, Index token, Index n, int side) {
    terms.clear();
    double sum = 0;
    for (Index route = token * top_k; route < (token + 1) * top_k; ++route) {
      if (second.group_of(route) == Product::kNoGroup) continue;
      const double value = values(route, n);
      sum += terms.emplace_back(arithmetic.routes == Arithmetic::Routes::kExact ? value : arithmetic.io.round(value));
    }
    return arithmetic.io.round(answers == Answers::kOne ? sum : sum + side * error_of_sum(terms, arithmetic));
  };
  return tabulate_ranges(tokens, second.output_columns(), [&](Index token, Index n) {
    return Range{end_of(of_routes.lowest, token, n, -1), end_of(of_routes.highest, token, n, 1)};
  });
}

}  // namespace

Product LayerOfExperts::second_with_x() const { return feed_second(*this, Answers::kOne); }

Doubles LayerOfExperts::result_from(const Product& second_product) const {
  return sum_routes(*this, second_product, Answers::kOne).lowest;
}

Doubles LayerOfExperts::result() const { return result_from(second_with_x()); }

AllowedProducts LayerOfExperts::allowed() const {
  return sum_routes(*this, feed_second(*this, Answers::kAll), Answers::kAll);
}

Certainty judge_layer(const LayerOfExperts& layer, const Doubles& y) {
  const AllowedProducts allowed = layer.allowed();
  Certainty certainty{.judged = y.size()};
  for (Index i = 0; i < y.size(); ++i) {
    const Index m = i / y.cols();
    const Index n = i % y.cols();
    const Range range = range_at(allowed, m, n);
    const bool is_decided = range.lowest == range.highest;
    certainty.undecided += is_decided ? 0 : 1;
    if (y(m, n) >= range.lowest && y(m, n) <= range.highest) continue;
    expect(!is_decided, "y[{}, {}] is {}, and should be exactly {}", m, n, y(m, n), range.lowest);
    expect(false, "y[{}, {}] is {}, and no rounding takes it outside {} to {}", m, n, y(m, n), range.lowest,
           range.highest);
  }
  return certainty;
}

}  // namespace quantcheck
