#include "properties/judges/exl3.hpp"

#include <sstream>

#include "reference/algorithm/viterbi.hpp"

namespace quantcheck {
namespace {

// Whether every partial sum is a multiple of one power of two, and few enough of them for fp32.
bool sums_exactly(const Eigen::Ref<const Eigen::RowVectorXd>& terms) {
  const double magnitude = terms.cwiseAbs().sum();
  if (magnitude == 0) return true;
  const Eigen::ArrayXd steps = terms / std::ldexp(1.0, std::ilogb(magnitude) + 1 - kSingleFormat.precision);
  return (steps == steps.round()).all();
}

Intervals times_exact(const Intervals& values, const Doubles& factors) {
  return {values.middles * factors.row(0).asDiagonal(), values.radii * factors.row(0).cwiseAbs().asDiagonal()};
}

Intervals with_roundings(Intervals values, double count) {
  values.radii += compound(count) * (values.middles.cwiseAbs() + values.radii);
  return values;
}

// A slice of K is at least a tile deep. Its sum may be rounded, and so may the running sum that it is added to. A slice
// of zeros changes nothing.
Doubles half_reduction_errors(const Doubles& reach, const Doubles& weights) {
  Doubles errors = reach * weights;
  for (Index row = 0; row < reach.rows(); ++row) {
    double roundings = 0;
    for (Index k = 0; k < reach.cols(); k += exl3::kTileSide)
      roundings += reach.row(row).segment(k, exl3::kTileSide).isZero(0) ? 0 : 1;
    errors.row(row) = errors.row(row).array() * std::expm1(roundings * kHalfRoundoff) + 2 * roundings * kHalfUnderflow;
  }
  return errors;
}

struct PathError {
  double sum = 0;
  double hidden = 0;  // What rounding each difference and each running cost to fp16 can add or take.
};

PathError path_error(const Floats& values, const Floats& quantized) {
  PathError error;
  for (Index t = 0; t < values.size(); ++t) {
    const double square = std::pow(double{quantized(t)} - round_to_half(values(t)), 2);
    error.sum += square;
    error.hidden += kHalfRoundoff * (2 * square + error.sum + error.hidden) + kHalfUnderflow;
  }
  return error;
}

}  // namespace

TrellisArithmetic::TrellisArithmetic(const std::string& declaration) {
  std::istringstream pairs(declaration);
  for (std::string pair; pairs >> pair;) {
    if (pair == "input=exact") rounds_input = false;
    if (pair == "sums=exact") rounds_sums = false;
    if (pair == "output=once") rounds_stepwise = false;
    if (pair == "reduction=f16") reduces_in_half = true;
    if (pair == "reduction=io") reduces_in_output = true;
    constexpr std::array kKnown{"input=rounded", "input=exact",   "sums=rounded",  "sums=exact",  "output=stepwise",
                                "output=once",   "reduction=f32", "reduction=f16", "reduction=io"};
    require(std::ranges::count(kKnown, pair) != 0,
            "the arithmetic '{}' is unknown; exl3.matmul has input=rounded|exact, sums=rounded|exact, "
            "output=stepwise|once and reduction=f32|f16|io",
            pair);
  }
}

Intervals Intervals::rotated() const {
  constexpr int kStages = 7;
  Intervals result = exactly(exl3::rotate_rows(middles));
  for (Index row = 0; row < middles.rows(); ++row) {
    for (Index first = 0; first < middles.cols(); first += exl3::kRunValues) {
      const auto run = middles.row(row).segment(first, exl3::kRunValues);
      const double inherited = radii.row(row).segment(first, exl3::kRunValues).sum();
      const double own =
          inherited == 0 && sums_exactly(run) ? 0 : compound(kStages) * (run.cwiseAbs().sum() + inherited);
      result.radii.row(row)
          .segment(first, exl3::kRunValues)
          .setConstant((inherited + own) / std::sqrt(static_cast<double>(exl3::kRunValues)));
    }
  }
  return with_roundings(result, 2);  // The constant, and the product with it.
}

Intervals Intervals::rounded(const FloatFormat& format) const {
  const auto round = [&](double value) { return format.round(value); };
  const Doubles lowest = (middles - radii).unaryExpr(round);
  const Doubles highest = (middles + radii).unaryExpr(round);
  if (!lowest.allFinite() || !highest.allFinite())
    throw Unsupported("a value may overflow where the kernel declares that it rounds");
  return {(lowest + highest) / 2, (highest - lowest) / 2};
}

Intervals trellis_product(const exl3::Layer& layer, const Doubles& x, const Doubles& bias,
                          const TrellisArithmetic& arithmetic, bool half_output) {
  const auto round_if = [](bool rounds, const Intervals& values) {
    return rounds ? values.rounded(kHalfFormat) : values;
  };
  const Intervals scaled = times_exact(Intervals::exactly(x), layer.input_scales.cast<double>());
  const Intervals input = round_if(arithmetic.rounds_input, round_if(arithmetic.rounds_input, scaled).rotated());

  // Tensor cores truncate, which loses twice what rounding does, and align a subnormal as the smallest normal number.
  const auto aligned = [](const Doubles& sizes) -> Doubles {
    return (sizes.array() == 0).select(0, sizes.cwiseMax(kHalfFormat.smallest_normal));
  };
  const Doubles inner = layer.inner.cast<double>();
  const Doubles reach = aligned(input.middles.cwiseAbs() + input.radii);
  const Eigen::VectorXd shares =
      (reach.array() != 0).cast<double>().rowwise().sum().unaryExpr([](double terms) { return compound(2 * terms); });
  const Doubles weights = aligned(inner.cwiseAbs());
  Intervals sums{input.middles * inner, (input.radii + shares.asDiagonal() * reach) * weights};
  if (arithmetic.reduces_in_half || (arithmetic.reduces_in_output && half_output))
    sums.radii += half_reduction_errors(reach, weights);

  const bool stepwise = half_output && arithmetic.rounds_stepwise;
  const Intervals rotated = round_if(stepwise, round_if(half_output && arithmetic.rounds_sums, sums).rotated());
  Intervals y = round_if(stepwise, with_roundings(times_exact(rotated, layer.output_scales.cast<double>()), 1));
  y.middles.rowwise() += bias.row(0);
  return round_if(half_output, with_roundings(y, 1));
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

void judge_encoding(const Floats& tiles, const Codes& states, int bits, exl3::Codebook codebook) {
  const Codes ring = exl3::unpack(exl3::pack(states, bits));
  for (Index i = 0; i < states.size(); ++i) {
    expect(static_cast<std::uint16_t>(states(i)) == ring(i),
           "states[{}, {}] is {:#06x}, and the states before it call for {:#06x}: they form no ring",
           i / exl3::kTileValues, i % exl3::kTileValues, static_cast<std::uint16_t>(states(i)), ring(i));
  }
  const Floats found = exl3::decode(states, codebook);
  const Floats wanted = exl3::decode(exl3::encode_tiles(tiles, bits, codebook), codebook);
  for (Index tile = 0; tile < tiles.rows(); ++tile) {
    const PathError own = path_error(tiles.row(tile), found.row(tile));
    const PathError best = path_error(tiles.row(tile), wanted.row(tile));
    expect(own.sum - own.hidden <= best.sum + best.hidden,
           "tile {} has a squared error of {:.6g} and the reference's {:.6g}; rounding explains only {:.3g}", tile,
           own.sum, best.sum, own.hidden + best.hidden);
  }
}

}  // namespace quantcheck
