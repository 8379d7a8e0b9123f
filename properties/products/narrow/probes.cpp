#include "properties/products/narrow/probes.hpp"

#include <algorithm>
#include <bit>

#include "properties/contract.hpp"
#include "properties/products/probes.hpp"

namespace quantcheck {
namespace {

// Up to 30 steps use every significand of e4m3 (8 to 15), and still leave 9 of a tensor core's 14 bits to x.
constexpr Index kMostFloatSteps = 30;
constexpr int kLargestMultiple = 7;  // Of a unit, in a scale. But for fractions it is 4.
constexpr Index kModelRows = 8;      // Of a model's own values, after the one-hot ones.

// The values that the codes of an operand can have.
class Grid {
 public:
  explicit Grid(const OperandScheme& scheme) : narrow_(Element(scheme.element).narrow_float()) {}

  [[nodiscard]] double largest() const { return narrow_ == nullptr ? INT8_MAX : narrow_->largest(); }
  [[nodiscard]] double least() const { return narrow_ == nullptr ? 1 : narrow_->value(1); }
  [[nodiscard]] bool is_fp8() const { return narrow_ != nullptr && narrow_->bits() == kByteBits; }
  [[nodiscard]] double smallest_normal() const { return narrow_ == nullptr ? 1 : narrow_->smallest_normal(); }

  [[nodiscard]] int nearest(double level) const {
    return narrow_ == nullptr ? static_cast<int>(std::clamp<double>(std::rint(level), INT8_MIN, INT8_MAX))
                              : narrow_->code(level);
  }
  // Any code of a finite value.
  [[nodiscard]] int any(Random& random) const {
    if (narrow_ == nullptr) return INT8_MIN + random.below(UINT8_MAX + 1);
    const int magnitude = random.below(narrow_->largest_code + 1);
    return magnitude + random.below(2) * narrow_->sign_bit();
  }

 private:
  const NarrowFloat* narrow_;
};

double factor_of(const Scalars& choices, const char* exponent) {
  return choices.contains(exponent) ? std::ldexp(1.0, choices.small(exponent)) : 1;
}

// A power of two from `least` to `most`, which are such.
double power_between(Random& random, double least, double most) {
  return std::ldexp(least, random.below(std::ilogb(most / least) + 1));
}

double power_below(double value) { return std::ldexp(1.0, std::ilogb(value)); }

// Only NVFP4 has scales too narrow to do without one.
bool has_global_scale(const OperandScheme& scheme) { return scheme.scale_type == DType::kF8E4M3; }

ScaledMatrix times(ScaledMatrix matrix, const OperandScheme& scheme, double factor) {
  if (has_global_scale(scheme)) {
    matrix.global_scale *= static_cast<float>(factor);
  } else {
    matrix.scales *= static_cast<float>(factor);
  }
  return matrix;
}

// Of a layer whose columns each have scales of their own.
ScaledMatrix first_columns(const OperandScheme& scheme, const ScaledMatrix& layer, Index columns) {
  const Index step = scheme.block_rows == kNoGroups ? 0 : scheme.block_rows;
  const auto scale = [&](Index group, Index block) { return layer.scales(group, block * step); };
  ScaledMatrix part = operand_matrix(scheme, layer.codes.leftCols(columns),
                                     tabulate<float>(layer.scales.rows(), scheme.scale_rows(columns), scale));
  part.global_scale = layer.global_scale;
  return part;
}

void repeat_channels(ScaledMatrix& matrix, Index period) {
  for (Index k = period; k < matrix.codes.rows(); ++k) {
    matrix.codes.row(k) = matrix.codes.row(k - period);
    matrix.scales.row(matrix.g_idx[k]) = matrix.scales.row(matrix.g_idx[k - period]);
  }
}

// Moves the codes of each block by a zero point, as far as they can go.
void add_zero_points(Random& random, ScaledMatrix& x, int farthest) {
  x.zeros = tabulate<int>(x.scales.rows(), x.scales.cols(),
                          [&](Index, Index) { return std::min(random.below(2 * farthest + 1) - farthest, INT8_MAX); });
  x.codes = tabulate<int>(x.codes.rows(), x.codes.cols(), [&](Index k, Index m) {
    return std::clamp(x.codes(k, m) + x.zero(k, m), INT8_MIN, INT8_MAX);
  });
}

}  // namespace

NarrowProbe::NarrowProbe(const Scalars& choices, const WeightSpan& span)
    : kind_(parse_probe(choices.text("probe"))),
      arithmetic_(Arithmetic::of_narrow(choices.text("arithmetic"), float_dtype(choices.text("dtype")))),
      span_(span),
      channels_(choices.integer("k")),
      is_ue8m0_(choices.contains("scale_format") && choices.text("scale_format") == "ue8m0"),
      weight_factor_(factor_of(choices, kWeightExponent)),
      activation_factor_(factor_of(choices, kActivationExponent)) {
  // The zero point that is kept apart, and what a biased kernel adds to both.
  span_.level = std::max<double>(span_.level, arithmetic_.pieces(static_cast<int>(span_.level), 0));
}

WeightSpan NarrowProbe::span_of(const OperandScheme& scheme) {
  const Grid grid(scheme);
  return {.level = grid.is_fp8() ? kMostFloatSteps : grid.largest() / grid.least() + 1, .block = scheme.block_channels};
}

// --- Budgets.

Index NarrowProbe::row_budget() const {
  // Half is left for the bias, and for offsets.
  const double scale = kind_ == ProbeKind::kFractions ? kLargestMultiple : 4;
  const double steps = 2 * span_.level * span_.factor * scale * scale;
  return std::max<Index>(1, static_cast<Index>(std::ldexp(1.0, arithmetic_.precision()) / steps));
}

Index NarrowProbe::run_budget() const {
  if (!arithmetic_.has_narrow_core()) return row_budget();
  const bool has_one_scale =
      span_.block == kNoGroups || span_.block % arithmetic_.promote == 0 || channels_ <= span_.block;
  const double steps = span_.level * (has_one_scale ? 1 : span_.factor * kLargestMultiple * kLargestMultiple);
  return std::clamp<Index>(static_cast<Index>(std::ldexp(1.0, arithmetic_.inner_bits) / steps) - 1, 1, row_budget());
}

// Few enough that the output's rounding seldom hides a step. The one-hot probe leaves it nothing to hide.
Index NarrowProbe::cover_terms() const {
  constexpr Index kInBfloat = 4;
  constexpr Index kOtherwise = 16;
  return std::min(run_budget(), arithmetic_.io.precision < kHalfFormat.precision ? kInBfloat : kOtherwise);
}

Index NarrowProbe::needed_rows() const {
  constexpr Index kSampled = 16;
  if (kind_ == ProbeKind::kCover) return rows_to_cover(channels_, cover_terms());
  return kind_ == ProbeKind::kOneHot ? channels_ + kModelRows : kSampled;
}

bool NarrowProbe::has_only_two_runs() const {
  const bool has_one_scale = span_.block == kNoGroups || (span_.block == kFp8Block && channels_ <= kFp8Block);
  const Index rest = channels_ - arithmetic_.promote;
  return arithmetic_.has_narrow_core() && has_one_scale && rest >= 2 && rest <= arithmetic_.promote;
}

Index NarrowProbe::period() const {
  constexpr Index kInstructionDepth = 32;
  if (kind_ != ProbeKind::kCancel) return channels_;
  if (has_only_two_runs()) return (channels_ - arithmetic_.promote) / 2;
  const bool promotes = arithmetic_.has_narrow_core() && arithmetic_.promote < channels_;
  const Index two_runs = 2 * (promotes ? arithmetic_.promote : kInstructionDepth);
  return std::min(channels_, span_.block == kNoGroups ? two_runs : round_up(two_runs, span_.block));
}

std::vector<std::string> NarrowProbe::narrowing() const {
  std::vector<std::string> ways;
  if (!arithmetic_.has_bfloat_range())
    ways.emplace_back("large codes meet only small ones, so that the declared fp16 sums cannot overflow");
  if (arithmetic_.needs_half_range) ways.emplace_back("x and the scales stay within the range of fp16, as declared");
  return ways;
}

// --- The integers of x.

// Every channel has a small value, or where the budget is too short for that, some of them.
void NarrowProbe::fill_fractions(Random& random, Doubles& x, Index most) const {
  const auto share = [](Index budget, Index channels) {
    return static_cast<double>(budget) / static_cast<double>(channels);
  };
  const double each = std::min({static_cast<double>(most), share(row_budget(), channels_),
                                share(run_budget(), std::min(channels_, arithmetic_.promote))});
  const auto largest = static_cast<int>(each);
  for (double& value : std::span(x.data(), x.size())) {
    if (largest > 0) {
      value = random.below(2 * largest + 1) - largest;
    } else if (2 * random.uniform() < each) {
      value = random.sign();
    }
  }
}

// Without a third run, the small term is in the first, and the large one and its negative share the second.
void NarrowProbe::cancel_in_second_run(Random& random, Doubles& x, Index m, Index most) const {
  const Index small = random.below(arithmetic_.promote);
  x(m, small) = random.sign();
  const Index k = arithmetic_.promote + random.below(period());
  const Index allowed = std::min(most, (row_budget() - 1) / 2);
  x(m, k) = static_cast<double>(std::bit_floor(static_cast<std::uint64_t>(allowed)));
  x(m, k + period()) = -x(m, k);
}

// Large terms, their negatives one period later, and a few small ones. Only the small ones are left in y, and a sum
// that is too narrow loses them. Rows take turns:
//
//   even:  | run 0: +B +B      | run 1: 1 -3 2 | run 2: -B -B |   exact only if the runs are added apart
//   odd:   | run 0: +b 1 -3 2  | run 1:        | run 2: -b    |   exact only with all the bits that are declared
void NarrowProbe::fill_cancel(Random& random, Doubles& x, Index most) const {
  constexpr Index kSmallTerms = 4;
  constexpr int kLargestSmall = 3;
  const Index half = std::max<Index>(1, period() / 2);
  const Index paired = channels_ - period();
  const bool promotes = arithmetic_.has_narrow_core() && half % arithmetic_.promote == 0;
  for (Index m = 0; m < x.rows(); ++m) {
    const bool is_apart = m % 2 == 0;
    if (is_apart && has_only_two_runs()) {
      cancel_in_second_run(random, x, m, most);
      continue;
    }
    const Index budget = promotes && is_apart ? row_budget() : run_budget();
    const Index first = paired == 0 ? 0 : random.below(ceil_div(paired, half)) * half;
    const Index smalls = std::min(kSmallTerms, ceil_div(budget, Index{4} * kLargestSmall));
    for (Index i = 0; i < smalls; ++i) {
      const Index k = std::min(channels_ - 1, first + (is_apart ? half : 0) + random.below(half));
      const int sign = random.sign();
      x(m, k) = sign * (1 + random.below(kLargestSmall));
    }
    // A run that is added apart has only the terms of one sign.
    const Index allowed =
        std::min(budget - smalls * kLargestSmall, ((promotes ? row_budget() : budget) - smalls * kLargestSmall) / 2);
    if (paired == 0 || allowed <= 0) continue;
    const auto large = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(std::min(most, allowed))));
    const Index places = std::min(half, paired - first);
    for (Index i = std::min(ceil_div(places, 2), allowed / large); i > 0; --i) {
      const Index k = first + random.below(places);
      x(m, k) = static_cast<double>(large);
      x(m, k + period()) = -x(m, k);
    }
  }
}

Doubles NarrowProbe::integers(Random& random, Index rows, Index most) const {
  Doubles x = Doubles::Zero(rows, channels_);
  if (rows == 0) return x;
  if (kind_ == ProbeKind::kFractions) {
    fill_fractions(random, x, most);
  } else if (kind_ == ProbeKind::kCancel) {
    fill_cancel(random, x, most);
  } else {
    const Index runs = ceil_div(channels_, arithmetic_.promote);
    cover_channels(random, x, cover_terms(),
                   runs > 1 && arithmetic_.promote <= run_budget() ? row_budget() : run_budget());
  }
  return x;
}

// --- Scales.

bool NarrowProbe::has_powers_of_two(const OperandScheme& scheme) const {
  return is_ue8m0_ || scheme.scale_type == DType::kF8E8M0;
}

bool NarrowProbe::wants_short_scales(Random& random) const {
  return arithmetic_.io.precision == kSingleFormat.precision && !random.one_in(4);
}

Floats NarrowProbe::multiples(Random& random, Index rows, Index columns, bool powers_of_two) const {
  constexpr int kChoices = 3;
  Codes picks(rows, columns);
  return tabulate<float>(rows, columns, [&](Index row, Index column) {
    int& pick = picks(row, column) = random.below(kChoices);
    while ((row > 0 && pick == picks(row - 1, column)) || (column > 0 && pick == picks(row, column - 1)))
      pick = (pick + 1) % kChoices;
    return kind_ == ProbeKind::kFractions && !powers_of_two ? kLargestMultiple - 2 * pick : 1 << pick;
  });
}

// Cases differ in their steps, so that between them they use all exponents.
double NarrowProbe::draw_step(Random& random, const OperandScheme& scheme, bool is_activations) const {
  const Grid grid(scheme);
  if (!grid.is_fp8()) return grid.least();
  if (!arithmetic_.has_bfloat_range()) return 1;
  // The large terms need all the room above the small ones.
  if (is_activations && kind_ == ProbeKind::kCancel) return grid.smallest_normal();
  // A subnormal costs as much of the budget as the smallest normal number, which small activations cannot afford.
  return power_between(random, is_activations ? grid.smallest_normal() : grid.least(),
                       power_below(grid.largest() / kMostFloatSteps));
}

ScaledMatrix NarrowProbe::with_exact_scales(Random& random, const OperandScheme& scheme, Codes codes, double step,
                                            double unit) const {
  Floats scales =
      multiples(random, scheme.scale_columns(channels_), scheme.scale_rows(codes.cols()), has_powers_of_two(scheme));
  const double window = has_global_scale(scheme) ? power_between(random, kE4M3Float.smallest_normal(),
                                                                 kE4M3Float.largest() / kLargestMultiple)
                                                 : 1;
  scales *= static_cast<float>(window);
  return times(operand_matrix(scheme, std::move(codes), std::move(scales)), scheme, unit / step / window);
}

ScaledMatrix NarrowProbe::with_any_scales(Random& random, const OperandScheme& scheme, Codes codes,
                                          double largest) const {
  constexpr int kOctaves = 6;
  constexpr FloatFormat kShort{4, kSingleFormat.smallest_normal, kSingleFormat.largest};
  const bool is_short = wants_short_scales(random);
  const auto below_one = [&] {
    const double fraction = has_powers_of_two(scheme) ? 1 : (1 + random.uniform()) / 2;
    return std::ldexp(is_short ? kShort.round(fraction) : fraction, -random.below(kOctaves));
  };
  Floats scales = tabulate<float>(scheme.scale_columns(channels_), scheme.scale_rows(codes.cols()), [&](Index, Index) {
    return has_global_scale(scheme) ? kE4M3Float.value(random.below(kE4M3Float.largest_code + 1)) : below_one();
  });
  double factor = power_below(largest / Grid(scheme).largest());
  if (has_global_scale(scheme)) factor *= below_one() / power_below(2 * kE4M3Float.largest());
  return times(operand_matrix(scheme, std::move(codes), std::move(scales)), scheme, factor);
}

// From [K, rows] values. A block's largest magnitude gets about the largest code, as in a real layer.
ScaledMatrix NarrowProbe::quantized(const OperandScheme& scheme, const Floats& values) const {
  constexpr double kLargestLevelInHalves = 2;
  const Grid grid(scheme);
  const double top = arithmetic_.has_bfloat_range() ? grid.largest() : kLargestLevelInHalves;
  ScaledMatrix matrix = operand_matrix(scheme, Codes(values.rows(), values.cols()),
                                       Floats::Zero(scheme.scale_columns(channels_), scheme.scale_rows(values.cols())));
  for (Index k = 0; k < values.rows(); ++k) {
    for (Index n = 0; n < values.cols(); ++n) {
      float& scale = matrix.scales(matrix.g_idx[k], matrix.block_of(n));
      scale = std::max(scale, static_cast<float>(std::abs(values(k, n)) / top));
    }
  }
  // A block of zeros gets the least e8m0 code, as writers give it. Other scales stay normal numbers.
  if (scheme.scale_type == DType::kF32) matrix.scales = (matrix.scales.array() == 0).select(1, matrix.scales);
  if (has_global_scale(scheme) && matrix.scales.size() != 0 && matrix.scales.maxCoeff() > 0) {
    matrix.global_scale = matrix.scales.maxCoeff() / static_cast<float>(kE4M3Float.largest());
    matrix.scales /= matrix.global_scale;
  }
  // The conversion to e8m0 rounds down.
  if (has_powers_of_two(scheme)) matrix.scales *= 2;
  const Tensor stored = to_tensor(has_powers_of_two(scheme) ? DType::kF8E8M0 : scheme.scale_type, matrix.scales);
  std::ranges::copy(to_vector<float>(stored), matrix.scales.data());
  matrix.codes = tabulate<int>(values.rows(), values.cols(), [&](Index k, Index n) {
    const double scale = matrix.scale(k, n) * matrix.global_scale;
    return grid.nearest(scale == 0 ? 0 : values(k, n) / scale);
  });
  return matrix;
}

// --- The operands.

ScaledMatrix NarrowProbe::weights(Data& data, const OperandScheme& scheme) const {
  constexpr double kLargestWeight = 16;
  constexpr double kDeviation = 0.02;
  Random& random = data.random;
  const Index columns = data.choices().integer("n");
  const Grid grid(scheme);
  if (const ModelLayer* own = data.own_codes(); own != nullptr && own->narrow)
    return first_columns(scheme, own->narrow->values, columns);
  if (data.is_real()) return quantized(scheme, data.weights(scheme.bits()));
  if (kind_ == ProbeKind::kDense) {
    Floats values = tabulate<float>(channels_, columns,
                                    [&](Index, Index) { return weight_factor_ * kDeviation * random.normal(); });
    // Padded layers have blocks of zeros.
    values.col(random.below(columns)).tail(channels_ / 2).setZero();
    return quantized(scheme, values);
  }
  const auto any_code = [&](Index, Index) { return grid.any(random); };
  if (kind_ == ProbeKind::kOneHot)
    return with_any_scales(random, scheme, tabulate<int>(channels_, columns, any_code),
                           weight_factor_ * kLargestWeight);

  const double step = draw_step(random, scheme, false);
  Codes codes = tabulate<int>(channels_, columns, [&](Index k, Index n) {
    if (!grid.is_fp8()) return any_code(k, n);
    // The last is left out, since e5m2 would round it up and out of the span.
    const int steps = random.below(kMostFloatSteps);
    return grid.nearest(random.sign() * steps * step);
  });
  ScaledMatrix matrix = with_exact_scales(random, scheme, std::move(codes), step, weight_factor_ * kWeightUnit);
  repeat_channels(matrix, period());
  return matrix;
}

ScaledMatrix NarrowProbe::activations(Data& data, const OperandScheme& scheme, bool has_zero_points, Index rows) const {
  constexpr double kLargestActivation = 128;
  constexpr int kFarthestExactZero = 120;  // It leaves room for the small terms.
  Random& random = data.random;
  const Grid grid(scheme);
  ScaledMatrix x;
  if (kind_ == ProbeKind::kDense || data.is_real()) {
    x = quantized(scheme, plain_activations(data, DType::kF32, rows).transpose().cast<float>());
  } else if (kind_ == ProbeKind::kOneHot) {
    Codes codes = Codes::Zero(channels_, rows);
    const Index start = random.below(channels_);
    for (Index m = 0; m < rows; ++m) {
      int& code = codes((start + m) % channels_, m);
      while (Element(scheme.element).value(code) == 0)
        code = arithmetic_.has_bfloat_range() ? grid.any(random) : grid.nearest(random.sign());
    }
    x = with_any_scales(random, scheme, std::move(codes), activation_factor_ * kLargestActivation);
  } else {
    const double step = draw_step(random, scheme, true);
    const bool is_capped = grid.is_fp8() && (kind_ != ProbeKind::kCancel || !arithmetic_.has_bfloat_range());
    const Doubles steps =
        integers(random, rows, is_capped ? kMostFloatSteps : static_cast<Index>(grid.largest() / step));
    const Codes codes = steps.transpose().unaryExpr([&](double value) { return grid.nearest(value * step); });
    x = with_exact_scales(random, scheme, codes, step, activation_factor_ * kActivationUnit);
    // The large terms cancel only if they have one scale.
    if (kind_ == ProbeKind::kCancel) x.scales = x.scales.row(0).replicate(x.scales.rows(), 1).eval();
  }
  if (!has_zero_points) return x;
  // Kept apart, a zero point is a term in every channel.
  const bool is_apart = arithmetic_.zero_point != Arithmetic::ZeroPoint::kSubtracted;
  const Index affordable =
      is_apart ? std::clamp<Index>(row_budget() / (2 * channels_), 1, kFarthestExactZero) : kFarthestExactZero;
  add_zero_points(random, x, is_exact() ? static_cast<int>(affordable) : -INT8_MIN);
  return x;
}

Doubles NarrowProbe::plain_activations(Data& data, DType dtype, Index rows) const {
  Random& random = data.random;
  Doubles x = Doubles::Zero(rows, channels_);
  if (rows == 0) return x;
  const FloatFormat format = format_of(dtype);
  if (is_exact()) {
    const double most = kind_ == ProbeKind::kCancel ? kHalfMax : std::ldexp(1.0, format.precision) - 1;
    x = kActivationUnit * integers(random, rows, static_cast<Index>(most));
  } else if (kind_ == ProbeKind::kDense) {
    x = tabulate<double>(rows, channels_, [&](Index, Index) { return random.normal(); });
  } else {
    const Index start = random.below(channels_);
    for (Index m = 0; m < rows; ++m) x(m, (start + m) % channels_) = random.sign();
    const Index own_rows = data.is_real() ? std::min(rows, kModelRows) : 0;
    if (own_rows > 0) x.bottomRows(own_rows) = data.activations(own_rows).cast<double>();
  }
  return x.unaryExpr([&](double value) { return format.round(activation_factor_ * value); });
}

Doubles NarrowProbe::bias(Random& random, DType dtype, Index columns) const {
  constexpr int kMostUnits = 255;  // bf16 holds them all.
  constexpr double kDeviation = 0.125;
  constexpr int kColumnsPerBias = 8;
  return tabulate<double>(1, columns, [&](Index, Index) {
    // A bias would swamp the small codes, which only this probe shows.
    if (kind_ == ProbeKind::kOneHot && !random.one_in(kColumnsPerBias)) return 0.0;
    const double value = is_exact()
                             ? (random.below(2 * kMostUnits + 1) - kMostUnits) * double{kWeightUnit} * kActivationUnit
                             : kDeviation * random.normal();
    return format_of(dtype).round(weight_factor_ * activation_factor_ * value);
  });
}

}  // namespace quantcheck
