#include "properties/products/probes.hpp"

#include <algorithm>
#include <bit>

#include "properties/contract.hpp"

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

}  // namespace

Probe::Probe(const Scalars& choices)
    : kind_(choices.text("probe")),
      arithmetic_(choices.text("arithmetic"), float_dtype(choices.text("dtype"))),
      bits_(widest(choices.at("bits"))),
      channels_(choices.integer("k")),
      swiglu_(choices.flag("swiglu")) {}

// SwiGLU multiplies two sums, which with the smaller unit would be subnormal in fp16.
float Probe::unit() const { return swiglu_ ? 0x1p-7F : 0x1p-10F; }

float Probe::largest_scale() const {
  constexpr float kOrdinary = 0.125F;
  // One huge scale would swamp a dense sum's bound, and overflow whatever is held in 16 bits.
  if (kind_ == "dense" || !arithmetic_.sums_in_fp32() || arithmetic_.bias_after_rounding ||
      arithmetic_.swiglu_after_rounding)
    return kOrdinary;
  return arithmetic_.weights == Arithmetic::Weights::kExact ? kHalfMax : std::ldexp(kHalfMax, -bits_);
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
      scales(group, n) = std::ldexp(unit(), power) * static_cast<float>(data.random.sign());
    }
  }
}

Index Probe::budget(int precision, int pieces) const {
  return std::max<Index>(1, ((Index{1} << precision) - kLargestBias) / (pieces * kScaleSpread));
}

// A plain reader's zero point can be 2^bits.
Index Probe::exact_budget() const {
  return budget(arithmetic_.precision(),
                std::max(arithmetic_.pieces(0, 1 << bits_), arithmetic_.pieces(top_code(bits_), 1 << bits_)));
}

// So few that the output's rounding hides nothing either.
Index Probe::cover_terms() const { return std::min(exact_budget(), budget(arithmetic_.io.precision, 1 << bits_)); }

Index Probe::needed_rows() const {
  if (kind_ == "cover") return 2 * std::max(kLeastStride, ceil_div(channels_, cover_terms()));
  return kind_ == "one_hot" ? channels_ + kRealRows : kSampledRows;
}

// Every channel is in one contiguous run and in one strided row. With too few rows for that, rows get more terms.
void Probe::fill_cover(Random& random, Doubles& x) const {
  const Index terms = std::clamp(ceil_div(2 * channels_, x.rows()), cover_terms(), exact_budget());
  const Index runs = ceil_div(channels_, terms);
  const Index stride = std::max(runs, std::min(kLeastStride, x.rows() / 2));
  const Index start = random.below(stride);
  for (Index m = 0; m < x.rows(); ++m) {
    const bool strided = m % 2 == 1;
    const Index first = strided ? (start + m / 2) % stride : (start + m / 2) % runs * terms;
    const Index end = strided ? channels_ : std::min(channels_, first + terms);
    for (Index k = first; k < end; k += strided ? stride : 1) x(m, k) = random.sign();
  }
}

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

Doubles Probe::activations(Data& data, Index rows) const {
  Doubles x = Doubles::Zero(rows, channels_);
  if (rows == 0) return x;
  if (kind_ == "cover") fill_cover(data.random, x);
  if (kind_ == "width") fill_width(data.random, x);
  if (kind_ == "pair") fill_pair(data.random, x);
  if (kind_ == "dense") x = tabulate<double>(rows, channels_, [&](Index, Index) { return data.random.normal(); });
  if (kind_ == "one_hot") {
    const Index start = data.random.below(channels_);
    for (Index m = 0; m < rows; ++m) x(m, (start + m) % channels_) = data.random.sign();
    if (data.is_real())
      x.bottomRows(std::min(rows, kRealRows)) = data.activations(std::min(rows, kRealRows)).cast<double>();
  }
  return x.unaryExpr([&](double value) { return value == 0 ? 0 : arithmetic_.io.round(value); });
}

Doubles Probe::bias(Data& data, Index columns, DType dtype) const {
  // With more bits than the output has, an fp32 bias shows whether it was narrowed.
  const Index largest =
      kind_ == "width" ? Index{1} << (std::min(arithmetic_.precision(), format_of(dtype).precision) - 2) : kLargestBias;
  return tabulate<double>(1, columns, [&](Index, Index) {
    return wants_powers_of_two() ? static_cast<double>(data.random.below(2 * largest + 1) - largest) * unit()
                                 : format_of(dtype).round(data.random.normal() / 8);
  });
}

}  // namespace quantcheck
