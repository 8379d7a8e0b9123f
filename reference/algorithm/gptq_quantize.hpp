// The original GPTQ algorithm (docs/formats/gptq-awq.md, section 1).
#pragma once

#include <algorithm>
#include <cmath>

#include "reference/algorithm/hessian.hpp"
#include "reference/scaled_matrix.hpp"

namespace quantcheck::gptq {

struct Options {
  int bits = 4;
  Index group_size = kNoGroups;
  bool symmetric = true;
  bool static_groups = false;
  Index block_size = 128;
};

template <class Real>
struct Grid {
  Real scale = 1;
  int zero = 0;
  int bits = 4;

  [[nodiscard]] int code(Real value) const {
    return static_cast<int>(std::clamp<Real>(std::rint(value / scale) + static_cast<Real>(zero), 0, top_code(bits)));
  }
  [[nodiscard]] Real value(int code) const { return scale * static_cast<Real>(code - zero); }
};

// The grid for a set of values with these extremes.
template <class Real>
Grid<Real> fit_grid(Real smallest, Real largest, int bits, bool symmetric);

// All in the original row order.
template <class Real>
struct Quantized {
  ScaledMatrix layer;   // Its scales are not yet rounded to fp16.
  Matrix<Real> values;  // [K, N]
};

template <class Real>
Quantized<Real> quantize_rtn(const Matrix<Real>& weights, const Options& options);

// Rows whose entry of `diagonal` (the Hessian's, undamped) is 0 are dead, and count as zeros.
// For activation order pass a factor made with activation_order(); otherwise one made with the identity.
template <class Real>
Quantized<Real> quantize(const Matrix<Real>& weights, const std::vector<Real>& diagonal,
                         const InverseFactor<Real>& factor, const Options& options);

// The group of each row in the original order.
Indices assign_groups(const Indices& perm, const Options& options);

}  // namespace quantcheck::gptq
