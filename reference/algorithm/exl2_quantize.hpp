// Quantizing a whole matrix to EXL2 (docs/formats/exl2.md, section 5).
#pragma once

#include <array>

#include "reference/algorithm/exl2_scales.hpp"
#include "reference/algorithm/hessian.hpp"
#include "reference/formats/exl2/layout.hpp"

namespace quantcheck::exl2 {

constexpr std::array<double, 3> kErrorThresholds{0.01, 0.05, 0.10};

// All matrices are in sorted row order.
template <class Real>
struct Quantized {
  Layer layer;
  Floats values;                            // [K, N]: what the codes decode to.
  Matrix<Real> group_inputs;                // [K, N]: each group's rows as its search saw them.
  std::vector<GroupScales<Real>> searches;  // One per group.
  // The share of weights that are off by more than each of kErrorThresholds.
  std::array<double, kErrorThresholds.size()> error_shares{};
};

// `weights` is [K, N] in the original order.
template <class Real>
Quantized<Real> quantize_rtn(const Matrix<Real>& weights, const Indices& perm, const Groups& groups,
                             const Search& search = {});

template <class Real>
Quantized<Real> quantize_gptq(const Matrix<Real>& weights, const InverseFactor<Real>& factor, const Groups& groups,
                              const Search& search = {});

}  // namespace quantcheck::exl2
