#include "properties/judges/exl2_quantizer.hpp"

#include "properties/judges/exact.hpp"
#include "reference/formats/exl2/layout.hpp"

namespace quantcheck {
namespace {

// A kernel's scales for all groups.
struct ChosenScales {
  explicit ChosenScales(const TensorMap& outputs)
      : codes(to_matrix<int>(tensor_named(outputs, "scale_codes"))),
        maxima(to_vector<float>(tensor_named(outputs, "scale_max"))),
        best(to_vector<int>(tensor_named(outputs, "best_index"))),
        scales(to_matrix<float>(tensor_named(outputs, "scales"))) {
    expect_finite("scales", tensor_named(outputs, "scales"));
  }

  Codes codes;
  std::vector<float> maxima;
  Indices best;
  Floats scales;
};

struct ErrorRange {
  double lowest = 0;
  double highest = 0;
};

// What an fp32 kernel may find for the total error at one grid point.
ErrorRange grid_error_range(const Estimate& rows, const std::vector<double>& scales, int bits, double norm) {
  // The distance to the nearest level moves no faster than the weight does, or the level with its scale. A scale comes
  // of up to 16 roundings, and the level's choice and the difference of 8 more.
  constexpr double kDistanceRoundoff = compound(24);
  // CUDA's __powf is 2^(y log2 x). The exponent is below 150 in size and carries five roundings; the power adds a few.
  constexpr double kPowerRoundings = 600;
  constexpr double kUsualNorm = 3.5;  // pow would take most of the time.
  const double lowest_level = -middle_code(bits);
  ErrorRange range;
  for (Index k = 0; k < rows.values.rows(); ++k) {
    for (Index n = 0; n < rows.values.cols(); ++n) {
      const double weight = rows.values(k, n);
      const double level = std::clamp(std::rint(weight / scales[n]), lowest_level, -lowest_level - 1);
      const double slack = rows.margins(k, n) + kDistanceRoundoff * (std::abs(weight) + scales[n]);
      const double farthest = std::abs(scales[n] * level - weight) + slack;
      const double term =
          norm == kUsualNorm ? farthest * farthest * farthest * std::sqrt(farthest) : std::pow(farthest, norm);
      range.highest += term;
      range.lowest += term * std::max(0.0, 1 - 2 * norm * slack / farthest);  // The tangent of a convex function.
    }
  }
  const auto terms = static_cast<double>(rows.values.size());
  const double relative = std::expm1((terms + kPowerRoundings) * kRoundoff);
  return {range.lowest * (1 - relative) - terms * kUnderflow, range.highest * (1 + relative) + terms * kUnderflow};
}

void judge_best_point(const Estimate& rows, int bits, const exl2::Search& search, const ChosenScales& chosen, Index g) {
  const int best = chosen.best[g];
  const bool empty = (rows.values.array() == 0).all() && (rows.margins.array() == 0).all();
  expect(!empty || best == 0,
         "best_index[{}] is {}, but all grid points tie in a group of zeros, and the first must win", g, best);
  const double ceiling = chosen.maxima[g] / exl2::grid_factor<double>(best, search);
  const auto range_at = [&](int point) {
    std::vector<double> scales(rows.values.cols());
    for (Index n = 0; n < rows.values.cols(); ++n)
      scales[n] =
          exl2::trial_scale(chosen.codes(g, n), ceiling, search.scale_bits) * exl2::grid_factor<double>(point, search);
    return grid_error_range(rows, scales, bits, search.error_norm);
  };
  const double least = range_at(best).lowest;
  for (int point = 0; point <= search.grid_steps; ++point) {
    const double most = range_at(point).highest;
    expect(least <= most,
           "best_index[{}] is {}, with an error of at least {:.6g}, but grid point {} has at most {:.6g}", g, best,
           least, point, most);
  }
}

// Every step from the peaks to the codes is monotonic, so the ends of the peaks' ranges give the ends of the codes'.
// For weights that are known exactly the two ends are one.
void judge_group(const Estimate& rows, int bits, const exl2::Search& search, const ChosenScales& chosen, Index g) {
  const Floats least = (rows.values.cwiseAbs() - rows.margins).cwiseMax(0).colwise().maxCoeff().cast<float>();
  const Floats most = (rows.values.cwiseAbs() + rows.margins).colwise().maxCoeff().cast<float>();
  const float low_ceiling = exl2::base_scale(least.maxCoeff(), bits) * static_cast<float>(search.scale_range);
  const float high_ceiling = exl2::base_scale(most.maxCoeff(), bits) * static_cast<float>(search.scale_range);

  const int best = chosen.best[g];
  expect(best >= 0 && best <= search.grid_steps, "best_index[{}] is {}, which is no grid point", g, best);
  const auto factor = exl2::grid_factor<double>(best, search);
  constexpr double kFactorRoundoff = compound(8);
  const float maximum = chosen.maxima[g];
  expect(maximum >= low_ceiling * factor * (1 - kFactorRoundoff) &&
             maximum <= high_ceiling * factor * (1 + kFactorRoundoff),
         "scale_max[{}] is {}, but grid point {} gives {:.7g}", g, maximum, best, high_ceiling * factor);
  for (Index n = 0; n < rows.values.cols(); ++n) {
    const int code = chosen.codes(g, n);
    const int lowest = exl2::scale_code(exl2::base_scale(least(n), bits), high_ceiling, search.scale_bits);
    const int highest = exl2::scale_code(exl2::base_scale(most(n), bits), low_ceiling, search.scale_bits);
    expect(code >= lowest && code <= highest, "scale_codes[{}, {}] is {}, and should be {}", g, n, code,
           code < lowest ? lowest : highest);
    const float scale = exl2::decode_scale(code, maximum, search.scale_bits);
    expect(chosen.scales(g, n) == scale, "scales[{}, {}] is {}, but its code and maximum decode to {}", g, n,
           chosen.scales(g, n), scale);
  }
  judge_best_point(rows, bits, search, chosen, g);
}

// The group of each sorted row.
Indices row_groups(const exl2::Groups& groups) {
  Indices result;
  for (int g = 0; g < std::ssize(groups); ++g) result.insert(result.end(), groups[g].rows, g);
  return result;
}

// Returns the quantized weights, once they are shown to be what the codes decode to.
Floats judge_decoding(const exl2::Groups& groups, const ChosenScales& chosen, const TensorMap& outputs) {
  const Codes codes = to_matrix<int>(tensor_named(outputs, "codes"));
  const Indices group_of = row_groups(groups);
  Floats decoded = tabulate<float>(codes.rows(), codes.cols(), [&](Index k, Index n) {
    return exl2::weight_value(codes(k, n), chosen.scales(group_of[k], n), groups[group_of[k]].bits);
  });
  expect_finite("quantized", tensor_named(outputs, "quantized"));
  expect_equal("quantized", tensor_named(outputs, "quantized"), to_tensor(DType::kF16, decoded));
  return decoded;
}

}  // namespace

void judge_exl2_scales(const Floats& weights, const exl2::Groups& groups, const exl2::Search& search,
                       const TensorMap& outputs) {
  const ChosenScales chosen(outputs);
  for (Index g = 0; g < std::ssize(groups); ++g) {
    judge_group(Estimate::exactly(weights.middleRows(groups[g].first_row, groups[g].rows).cast<double>()),
                groups[g].bits, search, chosen, g);
  }
}

void judge_exl2_rtn(const Floats& weights, const exl2::Groups& groups, const exl2::Search& search,
                    const TensorMap& outputs) {
  judge_exl2_scales(weights, groups, search, outputs);
  const ChosenScales chosen(outputs);
  const Indices group_of = row_groups(groups);
  const Codes codes = tabulate<int>(weights.rows(), weights.cols(), [&](Index k, Index n) {
    return exl2::weight_code(weights(k, n), chosen.scales(group_of[k], n), groups[group_of[k]].bits);
  });
  expect_equal("codes", tensor_named(outputs, "codes"), to_tensor(DType::kU8, codes));
  judge_decoding(groups, chosen, outputs);
}

Certainty judge_exl2_gptq(const Floats& weights, const Doubles& upper, const exl2::Groups& groups,
                          const exl2::Search& search, const TensorMap& outputs) {
  const ChosenScales chosen(outputs);
  const Replay replay(weights.cast<double>(), judge_decoding(groups, chosen, outputs).cast<double>(), upper);
  for (Index g = 0; g < std::ssize(groups); ++g) {
    judge_group(replay.rows_before(groups[g].first_row, groups[g].rows, groups[g].first_row), groups[g].bits, search,
                chosen, g);
  }
  const Indices group_of = row_groups(groups);
  return replay.judge_codes(to_matrix<int>(tensor_named(outputs, "codes")), identity_order(weights.rows()),
                            [&](Index k, Index n, double value) {
                              return exl2::weight_code<double>(value, chosen.scales(group_of[k], n),
                                                               groups[group_of[k]].bits);
                            });
}

}  // namespace quantcheck
