#include "reference/algorithm/gptq_quantize.hpp"

#include "reference/algorithm/error_feedback.hpp"
#include "reference/formats/gptq/layout.hpp"

namespace quantcheck::gptq {
namespace {

// Collects grids and codes as they are decided.
template <class Real>
class LayerBuilder {
 public:
  LayerBuilder(const Matrix<Real>& weights, const Options& options, Indices g_idx)
      : options_(options), size_(rows_per_group(weights.rows(), options.group_size)) {
    require_width(options.bits);
    require_finite(weights, "weights");
    const Index groups = ceil_div(weights.rows(), size_);
    grids_.resize(groups);
    result_ = {{options.bits, Codes(weights.rows(), weights.cols()), Codes(groups, weights.cols()),
                Floats(groups, weights.cols()), std::move(g_idx)},
               Matrix<Real>(weights.rows(), weights.cols())};
  }

  // Fits the groups that start in rows [begin, end) of `weights`.
  void fit_groups(const Matrix<Real>& weights, Index begin, Index end) {
    for (Index group = ceil_div(begin, size_); group * size_ < end; ++group) {
      const auto rows = weights.middleRows(group * size_, std::min(size_, weights.rows() - group * size_));
      for (Index n = 0; n < weights.cols(); ++n) {
        const Grid<Real> grid =
            fit_grid(rows.col(n).minCoeff(), rows.col(n).maxCoeff(), options_.bits, options_.symmetric);
        grids_[group].push_back(grid);
        result_.layer.scales(group, n) = static_cast<float>(grid.scale);
        result_.layer.zeros(group, n) = grid.zero;
      }
    }
  }

  Real round(Index row, Index n, Real value) {
    if (!std::isfinite(value)) throw DataError(DataFault::kNotFinite, "the propagated errors overflow");
    const Grid<Real>& grid = grids_[result_.layer.g_idx[row]][n];
    result_.layer.codes(row, n) = grid.code(value);
    return result_.values(row, n) = grid.value(result_.layer.codes(row, n));
  }

  Quantized<Real> finish() { return std::move(result_); }

 private:
  Options options_;
  Index size_;
  std::vector<std::vector<Grid<Real>>> grids_;
  Quantized<Real> result_;
};

}  // namespace

template <class Real>
Grid<Real> fit_grid(Real smallest, Real largest, int bits, bool symmetric) {
  Real low = std::min<Real>(0, smallest);
  Real high = std::max<Real>(0, largest);
  if (symmetric) {
    high = std::max(-low, high);
    if (low < 0) low = -high;
  }
  if (low == 0 && high == 0) {
    low = -1;
    high = 1;
  }
  const Real scale = (high - low) / static_cast<Real>(top_code(bits));
  if (!std::isnormal(scale)) {
    throw DataError(DataFault::kOutOfRange,
                    fmt::format("weights from {} to {} need a scale outside the normal range of fp32", low, high));
  }
  return {scale, symmetric ? middle_code(bits) : static_cast<int>(std::rint(-low / scale)), bits};
}

Indices assign_groups(const Indices& perm, const Options& options) {
  Indices by_position = consecutive_groups(std::ssize(perm), options.group_size);
  if (options.static_groups) return by_position;
  Indices groups = inverse_order(perm);
  for (int& position : groups) position = by_position[position];
  return groups;
}

template <class Real>
Quantized<Real> quantize_rtn(const Matrix<Real>& weights, const Options& options) {
  LayerBuilder<Real> builder(weights, options, consecutive_groups(weights.rows(), options.group_size));
  builder.fit_groups(weights, 0, weights.rows());
  for (Index k = 0; k < weights.rows(); ++k) {
    for (Index n = 0; n < weights.cols(); ++n) builder.round(k, n, weights(k, n));
  }
  return builder.finish();
}

template <class Real>
Quantized<Real> quantize(const Matrix<Real>& weights, const std::vector<Real>& diagonal,
                         const InverseFactor<Real>& factor, const Options& options) {
  const Index rows = weights.rows();
  require(options.block_size > 0, "the block size must be positive, not {}", options.block_size);
  require(std::ssize(diagonal) == rows, "the diagonal has {} entries for {} rows", diagonal.size(), rows);
  require_factor(factor.upper, rows);
  const Matrix<Real> live =
      tabulate<Real>(rows, weights.cols(), [&](Index k, Index n) { return diagonal[k] == 0 ? 0 : weights(k, n); });
  Matrix<Real> sorted = gather_rows(live, factor.perm);

  LayerBuilder<Real> builder(weights, options, assign_groups(factor.perm, options));
  // Without groups, upstream fits the only grid before it clears the dead channels.
  const bool fitted_in_advance = options.static_groups || options.group_size == kNoGroups;
  if (fitted_in_advance) builder.fit_groups(options.group_size == kNoGroups ? weights : live, 0, rows);

  for (Index begin = 0; begin < rows; begin += options.block_size) {
    const Index end = std::min(rows, begin + options.block_size);
    // A grid sees the corrections from finished blocks, and none from its own.
    if (!fitted_in_advance) builder.fit_groups(sorted, begin, end);
    round_block_with_feedback(sorted, factor.upper, begin, end,
                              [&](Index i, Index n, Real value) { return builder.round(factor.perm[i], n, value); });
  }
  return builder.finish();
}

template Grid<float> fit_grid(float, float, int, bool);
template Grid<double> fit_grid(double, double, int, bool);
template Quantized<float> quantize_rtn(const Floats&, const Options&);
template Quantized<double> quantize_rtn(const Doubles&, const Options&);
template Quantized<float> quantize(const Floats&, const std::vector<float>&, const InverseFactor<float>&,
                                   const Options&);
template Quantized<double> quantize(const Doubles&, const std::vector<double>&, const InverseFactor<double>&,
                                    const Options&);

}  // namespace quantcheck::gptq
