// The scales of one EXL2 group, and the rounding of one value (docs/formats/exl2.md, sections 3 and 4).
#pragma once

#include <algorithm>
#include <cmath>

#include "reference/formats/exl2/groups.hpp"
#include "reference/matrix.hpp"

namespace quantcheck::exl2 {

struct Search {
  double error_norm = 3.5;
  double min_factor = 0.7;
  double max_factor = 1.2;
  int grid_steps = 96;     // One fewer than the grid has points.
  double scale_range = 1;  // Multiplies the largest base scale.
  int scale_bits = kStoredScaleBits;
};

void require_valid(const Search& search);

// The scale that just holds a column whose largest magnitude is `peak`.
template <class Real>
Real base_scale(Real peak, int bits) {
  constexpr double kFloor = 1e-12;
  return (peak + static_cast<Real>(kFloor)) / (static_cast<Real>(top_code(bits)) / 2);
}

// Codes are spaced on a square-root scale below the group's ceiling.
template <class Real>
int scale_code(Real base, Real ceiling, int scale_bits) {
  const auto levels = static_cast<Real>(1 << scale_bits);
  return static_cast<int>(std::clamp<Real>(std::rint(levels * std::sqrt(base / ceiling)), 1, levels));
}

template <class Real>
Real trial_scale(int code, Real ceiling, int scale_bits) {
  const Real fraction = static_cast<Real>(code) / static_cast<Real>(1 << scale_bits);
  return fraction * fraction * ceiling;
}

template <class Real>
Real grid_factor(int index, const Search& search) {
  const Real f = static_cast<Real>(index) / static_cast<Real>(search.grid_steps);
  return static_cast<Real>(search.min_factor) * (1 - f) + static_cast<Real>(search.max_factor) * f;
}

// With a zero scale 0 / 0 is NaN, which fmin turns into the top code, as upstream does.
template <class Real>
int weight_code(Real value, Real scale, int bits) {
  const Real shifted = std::rint(value / scale) + static_cast<Real>(middle_code(bits));
  return static_cast<int>(std::fmax(Real{0}, std::fmin(static_cast<Real>(top_code(bits)), shifted)));
}

inline float weight_value(int code, float scale, int bits) {
  return round_to_half(static_cast<float>(code - middle_code(bits)) * scale);
}

template <class Real>
struct GroupScales {
  std::vector<int> codes;         // [N]
  std::vector<Real> grid_errors;  // One per grid point.
  int best_index = 0;
  float maximum = 0;
  std::vector<float> scales;  // [N]: what the codes and the maximum decode to.
};

template <class Real>
GroupScales<Real> search_scales(const Matrix<Real>& rows, int bits, const Search& search = {});

}  // namespace quantcheck::exl2
