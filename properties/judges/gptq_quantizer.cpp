#include "properties/judges/gptq_quantizer.hpp"

#include "properties/judges/exact.hpp"

namespace quantcheck {
namespace {

struct GridPlace {
  Index group;
  Index column;
};

// The extremes are known exactly, so the grid is too.
void judge_known_grid(const gptq::Grid<float>& grid, float smallest, float largest, const gptq::Options& options,
                      GridPlace at) {
  const gptq::Grid<float> wanted = gptq::fit_grid(smallest, largest, options.bits, options.symmetric);
  expect(grid.scale == wanted.scale, "scales[{}, {}] is {}, and should be {}", at.group, at.column, grid.scale,
         wanted.scale);
  expect(grid.zero == wanted.zero, "zeros[{}, {}] is {}, and should be {}", at.group, at.column, grid.zero,
         wanted.zero);
}

struct Extremes {
  double smallest;
  double largest;

  [[nodiscard]] bool is_empty() const { return smallest >= 0 && largest <= 0; }
  [[nodiscard]] double scale(const gptq::Options& options) const {
    return is_empty() ? 0 : gptq::fit_grid(smallest, largest, options.bits, options.symmetric).scale;
  }
};

// A scale grows with its range, so it must lie between those of the narrowest and the widest that are possible.
void judge_estimated_grid(const gptq::Grid<float>& grid, Extremes narrowest, Extremes widest,
                          const gptq::Options& options, GridPlace at) {
  constexpr double kSlack = compound(4);
  const gptq::Grid<float> of_zeros = gptq::fit_grid(0.0F, 0.0F, options.bits, options.symmetric);
  if (narrowest.is_empty() && grid.scale == of_zeros.scale && grid.zero == of_zeros.zero) return;
  expect(grid.scale >= narrowest.scale(options) * (1 - kSlack) && grid.scale <= widest.scale(options) * (1 + kSlack),
         "scales[{}, {}] is {}, but the weights that its block began with give {:.7g}", at.group, at.column, grid.scale,
         widest.scale(options));
  const auto zero_for = [&](double smallest, double slack) {
    return options.symmetric ? of_zeros.zero : std::rint(std::max(0.0, -smallest) / grid.scale * slack);
  };
  expect(grid.zero >= zero_for(narrowest.smallest, 1 - kSlack) && grid.zero <= zero_for(widest.smallest, 1 + kSlack),
         "zeros[{}, {}] is {}, but the weights that its block began with give {}", at.group, at.column, grid.zero,
         zero_for(widest.smallest, 1));
}

template <class GridAt>
void judge_grids(const Estimate& rows, Index group, const gptq::Options& options, GridAt grid_at) {
  const Doubles lowest = rows.lowest();
  const Doubles highest = rows.highest();
  for (Index n = 0; n < lowest.cols(); ++n) {
    const Extremes widest{lowest.col(n).minCoeff(), highest.col(n).maxCoeff()};
    if ((rows.margins.col(n).array() == 0).all()) {
      judge_known_grid(grid_at(group, n), static_cast<float>(widest.smallest), static_cast<float>(widest.largest),
                       options, {group, n});
    } else {
      judge_estimated_grid(grid_at(group, n), {highest.col(n).minCoeff(), lowest.col(n).maxCoeff()}, widest, options,
                           {group, n});
    }
  }
}

}  // namespace

Certainty judge_gptq(const Floats& weights, const std::vector<float>& diagonal, const InverseFactor<float>& factor,
                     const gptq::Options& options, const TensorMap& outputs) {
  const Index rows = weights.rows();
  const Indices g_idx = gptq::assign_groups(factor.perm, options);
  expect_equal("g_idx", tensor_named(outputs, "g_idx"), to_tensor(DType::kI32, g_idx));
  expect_finite("scales", tensor_named(outputs, "scales"));
  expect_finite("quantized", tensor_named(outputs, "quantized"));
  const Floats scales = to_matrix<float>(tensor_named(outputs, "scales"));
  const Codes zeros = to_matrix<int>(tensor_named(outputs, "zeros"));
  const Codes codes = to_matrix<int>(tensor_named(outputs, "codes"));
  expect((scales.array() >= kUnderflow).all(), "a scale is {}, and all should be positive and normal",
         scales.minCoeff());
  const auto grid_at = [&](Index group, Index n) {
    return gptq::Grid<float>{scales(group, n), zeros(group, n), options.bits};
  };
  const Floats decoded =
      tabulate<float>(rows, weights.cols(), [&](Index k, Index n) { return grid_at(g_idx[k], n).value(codes(k, n)); });
  expect_equal("quantized", tensor_named(outputs, "quantized"), to_tensor(DType::kF32, decoded));

  const Doubles live =
      tabulate<double>(rows, weights.cols(), [&](Index k, Index n) { return diagonal[k] == 0 ? 0 : weights(k, n); });
  const Replay replay(gather_rows(live, factor.perm), gather_rows(decoded, factor.perm).cast<double>(),
                      factor.upper.cast<double>());
  const Index size = rows_per_group(rows, options.group_size);
  const auto rows_fitted = [&](Index first) {
    const Index count = std::min(size, rows - first);
    if (options.group_size == kNoGroups) return Estimate::exactly(weights.cast<double>());
    if (options.static_groups) return Estimate::exactly(live.middleRows(first, count));
    return replay.rows_before(first, count, first / options.block_size * options.block_size);
  };
  for (Index group = 0; group < scales.rows(); ++group) judge_grids(rows_fitted(group * size), group, options, grid_at);

  return replay.judge_codes(gather_rows(codes, factor.perm), factor.perm, [&](Index k, Index n, double value) {
    const gptq::Grid<float> grid = grid_at(g_idx[factor.perm[k]], n);
    return gptq::Grid<double>{grid.scale, grid.zero, grid.bits}.code(value);
  });
}

}  // namespace quantcheck
