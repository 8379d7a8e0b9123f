#include "properties/products/probes.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "properties/contract.hpp"
#include "properties/products/quantum.hpp"

namespace quantcheck {
namespace {

constexpr int kScaleSpread = 4;
constexpr int kLargestBias = 15;    // In units.
constexpr Index kLeastStride = 8;   // Separates the codes of one word.
constexpr Index kSampledRows = 16;  // For the probes that need not reach every weight.
constexpr Index kRealRows = 8;      // Of a model's own values, after the one-hot ones.

int widest(const Scalar& bits) {
  const auto* list = std::get_if<std::vector<Index>>(&bits);
  return static_cast<int>(list != nullptr ? std::ranges::max(*list) : std::get<Index>(bits));
}

// The values of an element that is no integer, as the tensor cores get them, in rising order.
std::vector<double> distinct_levels(const Element& element, int bits, const FloatFormat& format) {
  std::set<double> levels;
  for (int code = 0; code <= top_code(bits); ++code) {
    if (std::isfinite(element.value(code))) levels.insert(format.round(element.value(code)));
  }
  return {levels.begin(), levels.end()};
}

int ratio_of(double large, double small) {
  constexpr double kBeyondAnyBudget = 1 << 24;
  return static_cast<int>(std::min(std::ceil(large / small), kBeyondAnyBudget));
}

}  // namespace

Index rows_to_cover(Index channels, Index terms) { return 2 * std::max(kLeastStride, ceil_div(channels, terms)); }

void cover_channels(Random& random, Doubles& x, Index least_terms, Index most_terms) {
  const Index channels = x.cols();
  const Index terms = std::clamp(ceil_div(2 * channels, x.rows()), least_terms, most_terms);
  const Index runs = ceil_div(channels, terms);
  const Index stride = std::max(runs, std::min(kLeastStride, x.rows() / 2));
  const Index start = random.below(stride);
  for (Index m = 0; m < x.rows(); ++m) {
    const bool strided = m % 2 == 1;
    const Index first = strided ? (start + m / 2) % stride : (start + m / 2) % runs * terms;
    const Index end = strided ? channels : std::min(channels, first + terms);
    for (Index k = first; k < end; k += strided ? stride : 1) x(m, k) = random.sign();
  }
}

Probe::Probe(const Scalars& choices, const Element& element)
    : kind_(parse_probe(choices.text("probe"))),
      arithmetic_(choices.text("arithmetic"), float_dtype(choices.text("dtype"))),
      channels_(choices.integer("k")),
      swiglu_(choices.flag("swiglu")) {
  const int bits = widest(choices.at("bits"));
  if (choices.contains(kLevelQuanta)) {
    pieces_ = choices.small(kLevelQuanta);
    steps_ = choices.small(kLevelSteps);
    most_level_ = 1 << bits;
    return;
  }
  if (element.is_integer()) {
    // A plain reader's zero point can be 2^bits.
    steps_ = 1 << bits;
    most_level_ = steps_;
    pieces_ = std::max(arithmetic_.pieces(0, steps_), arithmetic_.pieces(top_code(bits), steps_));
    return;
  }
  const std::vector<double> levels = distinct_levels(element, bits, arithmetic_.operands);
  double least_quantum = kNoQuantum;
  double least_step = HUGE_VAL;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    least_quantum = std::min(least_quantum, quantum_of(levels[i]));
    if (i > 0) least_step = std::min(least_step, levels[i] - levels[i - 1]);
  }
  const double largest = std::max(-levels.front(), levels.back());
  steps_ = ratio_of(levels.back() - levels.front(), least_step);
  most_level_ = std::max<double>(1 << bits, largest);
  pieces_ = ratio_of(largest, least_quantum);
}

// SwiGLU multiplies two sums, which with the smaller unit would be subnormal in fp16.
float Probe::unit() const { return swiglu_ ? 0x1p-7F : 0x1p-10F; }

float Probe::largest_scale() const {
  constexpr float kOrdinary = 0.125F;
  // One huge scale would swamp a dense sum's bound, and overflow whatever is held in 16 bits.
  if (kind_ == ProbeKind::kDense || kind_ == ProbeKind::kTwoHot || !arithmetic_.sums_in_fp32() ||
      arithmetic_.bias_after_rounding || arithmetic_.swiglu_after_rounding)
    return kOrdinary;
  return arithmetic_.scales_after_sum() ? kHalfMax : static_cast<float>(kHalfMax / most_level_);
}

void Probe::choose_scales(Data& data, Floats& scales) const {
  if (!wants_powers_of_two()) {
    scales = scales.cwiseMax(-largest_scale()).cwiseMin(largest_scale());
    return;
  }
  for (Index n = 0; n < scales.cols(); ++n) {
    int power = 0;
    for (Index group = 0; group < scales.rows(); ++group) {
      power = (power + 1 + data.random.below(2)) % 3;  // Never its neighbour's.
      // Fractions get scales that are no powers of two either.
      const int multiple = kind_ == ProbeKind::kFractions ? 3 + 2 * power : 1 << power;
      scales(group, n) = unit() * static_cast<float>(multiple * data.random.sign());
    }
  }
}

std::vector<std::string> Probe::narrowing() const {
  std::vector<std::string> ways;
  if (kind_ != ProbeKind::kOneHot) return ways;
  if (largest_scale() < 1) {
    ways.push_back(
        fmt::format("scales are at most {}, so that the declared 16-bit sums cannot overflow", largest_scale()));
  } else if (largest_scale() < kHalfMax) {
    ways.push_back(fmt::format("scales are at most {} / 2^bits, so that weights=rounded{} cannot overflow", kHalfMax,
                               arithmetic_.weights == Arithmetic::Weights::kRoundedOffset ? "_offset" : ""));
  }
  if (arithmetic_.io.largest > kHalfMax && !arithmetic_.has_bfloat_range())
    ways.emplace_back("bf16 activations stay within the range of fp16, in which sums are declared");
  return ways;
}

Index Probe::budget(int precision, int pieces) const {
  return std::max<Index>(1, ((Index{1} << precision) - kLargestBias) / (pieces * kScaleSpread));
}

Index Probe::exact_budget() const { return budget(arithmetic_.precision(), pieces_); }

// So few that the output's rounding hides nothing either.
Index Probe::cover_terms() const { return std::min(exact_budget(), budget(arithmetic_.io.precision, steps_)); }

Index Probe::needed_rows() const {
  if (kind_ == ProbeKind::kCover) return rows_to_cover(channels_, cover_terms());
  return kind_ == ProbeKind::kOneHot ? channels_ + kRealRows : kSampledRows;
}

void Probe::fill_cover(Random& random, Doubles& x) const { cover_channels(random, x, cover_terms(), exact_budget()); }

// From two to many large odd values. Half the budget is left for the bias.
void Probe::fill_width(Random& random, Doubles& x) const {
  constexpr Index kLeastValue = 16;
  const Index allowed = std::max<Index>(2, exact_budget() / 2);
  const auto most_terms = static_cast<std::uint64_t>(std::max<Index>(2, std::min(channels_, allowed / kLeastValue)));
  for (Index m = 0; m < x.rows(); ++m) {
    const Index count = 2 << random.below(static_cast<Index>(std::bit_width(most_terms)) - 1);
    const Index largest = std::min((Index{1} << arithmetic_.io.precision) - 1, allowed / count);
    const bool same_sign = random.one_in(2);
    for (Index i = 0; i < count; ++i) {
      const Index value = (largest - 1 - random.below(ceil_div(largest, 2))) | 1;
      const int sign = same_sign ? 1 : random.sign();
      x(m, random.below(channels_)) = static_cast<double>(sign * value);
    }
  }
}

// A large and a small term, near or far apart, whose sum must be rounded.
void Probe::fill_pair(Random& random, Doubles& x) const {
  for (Index m = 0; m < x.rows(); ++m) {
    const Index large = random.below(channels_);
    const Index distance = random.one_in(2) ? 1 : 1 + random.below(channels_);
    const int small = random.one_in(2) ? 1 : 3;
    x(m, (large + distance) % channels_) = small * random.sign();
    x(m, large) = 1 << (arithmetic_.io.precision - 2);
  }
}

// Rows that look like a model's: dense fractions, and a few outliers that use every bit of their type. All are
// multiples of one small step, and few enough of them to sum exactly. The bias gets half the budget, and the odd scales
// half again.
void Probe::fill_fractions(Random& random, Doubles& x) const {
  constexpr int kMostFractionBits = 8;
  // Of the narrowest sum. It keeps the bias, and a step times a scale, within that format.
  constexpr int kWholeBits = 7;
  constexpr Index kShareOfOutliers = 4;
  constexpr Index kChannelsPerOutlier = 32;
  const double step = std::ldexp(1.0, -std::min(kMostFractionBits, arithmetic_.precision() - kWholeBits));
  const Index widest_value = (Index{1} << arithmetic_.io.precision) - 1;
  const Index allowed = std::max<Index>(1, exact_budget() / 4);
  const Index outliers =
      std::min(ceil_div(channels_, kChannelsPerOutlier), ceil_div(allowed / widest_value, kShareOfOutliers));
  for (Index m = 0; m < x.rows(); ++m) {
    Index left = allowed;
    const auto spend = [&](Index k, Index steps) {
      steps = std::min(steps, left);
      left -= steps;
      x(m, k) = step * static_cast<double>(steps * random.sign());
    };
    const Indices order = random.permutation(channels_);
    for (Index i = 0; i < channels_ && left > 0; ++i) {
      if (i < outliers) {
        spend(order[i], (widest_value - random.below(widest_value / 2)) | 1);
      } else {
        const Index share = std::clamp<Index>(2 * left / (channels_ - i), 1, widest_value / 4);
        spend(order[i], 1 + random.below(share));
      }
    }
  }
}

// One huge value, and tiny ones near it. Where the huge one's code equals its zero point, only the tiny ones are left
// in y. A kernel that takes the zero point out of the sum loses them, and one that biases it does so at a smaller
// ratio.
void Probe::fill_outlier(Random& random, Doubles& x) const {
  constexpr double kHuge = 0x1p10;  // The other probes stay below 2^11 too.
  constexpr int kLeastRatioBits = 16;
  constexpr int kMostRatioBits = 24;
  // The huge value would overflow 16-bit sums.
  if (!arithmetic_.sums_in_fp32()) return fill_pair(random, x);
  for (Index m = 0; m < x.rows(); ++m) {
    const Index huge = random.below(channels_);
    const int ratio_bits = kLeastRatioBits + random.below(kMostRatioBits - kLeastRatioBits + 1);
    // One of these shares a thread with it, however the channels are dealt out.
    for (const Index distance : {1, 2, 8, 32, 64})
      x(m, (huge ^ distance) % channels_) = std::ldexp(kHuge, -ratio_bits) * random.sign();
    x(m, huge) = kHuge;
  }
}

// Two weights with real scales. If each was rounded, their sum has one right value, even in 16 bits.
void Probe::fill_two_hot(Random& random, Doubles& x) const {
  for (Index m = 0; m < x.rows(); ++m) {
    const Index first = random.below(channels_);
    x(m, first) = random.sign();
    x(m, (first + 1) % channels_) = random.sign();
  }
}

Doubles Probe::activations(Data& data, Index rows) const {
  Doubles x = Doubles::Zero(rows, channels_);
  if (rows == 0) return x;
  if (kind_ == ProbeKind::kCover) fill_cover(data.random, x);
  if (kind_ == ProbeKind::kWidth) fill_width(data.random, x);
  if (kind_ == ProbeKind::kPair) fill_pair(data.random, x);
  if (kind_ == ProbeKind::kFractions) fill_fractions(data.random, x);
  if (kind_ == ProbeKind::kOutlier) fill_outlier(data.random, x);
  if (kind_ == ProbeKind::kTwoHot) fill_two_hot(data.random, x);
  if (kind_ == ProbeKind::kDense)
    x = tabulate<double>(rows, channels_, [&](Index, Index) { return data.random.normal(); });
  if (kind_ == ProbeKind::kOneHot) {
    const Index start = data.random.below(channels_);
    for (Index m = 0; m < rows; ++m) x(m, (start + m) % channels_) = data.random.sign();
    if (data.is_real())
      x.bottomRows(std::min(rows, kRealRows)) = data.activations(std::min(rows, kRealRows)).cast<double>();
  }
  return x.unaryExpr([&](double value) { return value == 0 ? 0 : arithmetic_.io.round(value); });
}

Doubles Probe::bias(Data& data, Index columns, DType dtype) const {
  // Any bias would hide what these two show.
  if (kind_ == ProbeKind::kOutlier || kind_ == ProbeKind::kTwoHot) return Doubles::Zero(1, columns);
  // With more bits than the output has, an fp32 bias shows whether it was narrowed.
  const Index largest = kind_ == ProbeKind::kWidth
                            ? Index{1} << (std::min(arithmetic_.precision(), format_of(dtype).precision) - 2)
                            : kLargestBias;
  return tabulate<double>(1, columns, [&](Index, Index) {
    return wants_powers_of_two() ? static_cast<double>(data.random.below(2 * largest + 1) - largest) * unit()
                                 : format_of(dtype).round(data.random.normal() / 8);
  });
}

}  // namespace quantcheck
