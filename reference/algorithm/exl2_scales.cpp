#include "reference/algorithm/exl2_scales.hpp"

#include "reference/formats/exl2/layout.hpp"

namespace quantcheck::exl2 {
namespace {

template <class Real>
Real grid_error(const Matrix<Real>& rows, const std::vector<Real>& trial, Real factor, int bits, Real norm) {
  const auto lowest = static_cast<Real>(-middle_code(bits));
  Real total = 0;
  for (Index n = 0; n < rows.cols(); ++n) {
    const Real scale = trial[n] * factor;
    Real column = 0;
    for (Index k = 0; k < rows.rows(); ++k) {
      const Real level = std::clamp(std::rint(rows(k, n) / scale), lowest, -lowest - 1);
      column += std::pow(std::abs(scale * level - rows(k, n)), norm);
    }
    total += column;
  }
  return total;
}

}  // namespace

void require_valid(const Search& search) {
  constexpr int kMostSteps = 4096;
  constexpr int kMostScaleBits = 6;  // Beyond that, a squared code times an fp16 step is not exact in fp32.
  require(search.error_norm >= 1 && std::isfinite(search.error_norm), "the error norm must be at least 1, not {}",
          search.error_norm);
  require(search.min_factor > 0 && search.min_factor <= search.max_factor && std::isfinite(search.max_factor),
          "the search range {} to {} must be positive and rising", search.min_factor, search.max_factor);
  require(search.grid_steps >= 1 && search.grid_steps <= kMostSteps, "the grid must have 1 to {} steps, not {}",
          kMostSteps, search.grid_steps);
  require(search.scale_range > 0 && std::isfinite(search.scale_range), "the scale range must be positive, not {}",
          search.scale_range);
  require(search.scale_bits >= 1 && search.scale_bits <= kMostScaleBits, "scale codes have 1 to {} bits, not {}",
          kMostScaleBits, search.scale_bits);
}

template <class Real>
GroupScales<Real> search_scales(const Matrix<Real>& rows, int bits, const Search& search) {
  require_valid(search);
  require(rows.size() > 0, "a group cannot be empty");
  require_finite(rows, "weights");
  const Real ceiling = base_scale(rows.cwiseAbs().maxCoeff(), bits) * static_cast<Real>(search.scale_range);

  GroupScales<Real> result;
  std::vector<Real> trial;
  for (Index n = 0; n < rows.cols(); ++n) {
    result.codes.push_back(scale_code(base_scale(rows.col(n).cwiseAbs().maxCoeff(), bits), ceiling, search.scale_bits));
    trial.push_back(trial_scale(result.codes.back(), ceiling, search.scale_bits));
  }
  for (int i = 0; i <= search.grid_steps; ++i) {
    result.grid_errors.push_back(
        grid_error(rows, trial, grid_factor<Real>(i, search), bits, static_cast<Real>(search.error_norm)));
  }
  result.best_index = static_cast<int>(std::ranges::min_element(result.grid_errors) - result.grid_errors.begin());
  result.maximum = static_cast<float>(ceiling * grid_factor<Real>(result.best_index, search));

  for (const int code : result.codes) result.scales.push_back(decode_scale(code, result.maximum, search.scale_bits));
  if (!std::isfinite(std::ranges::max(result.scales))) {
    throw DataError(DataFault::kOutOfRange,
                    fmt::format("the weights need a scale of {}, which fp16 cannot hold", result.maximum));
  }
  return result;
}

template GroupScales<float> search_scales(const Floats&, int, const Search&);
template GroupScales<double> search_scales(const Doubles&, int, const Search&);

}  // namespace quantcheck::exl2
