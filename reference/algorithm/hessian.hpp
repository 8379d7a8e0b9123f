// From calibration activations to the factor that GPTQ propagates errors with
// (docs/formats/exl2.md, section 2; docs/formats/gptq-awq.md, sections 1.2 and 1.3).
// Real is float for upstream's arithmetic, and double for judging.
#pragma once

#include "reference/matrix.hpp"

namespace quantcheck {

// keep * hessian + weight * X^T X, for activations X of [tokens, K].
template <class Real>
Matrix<Real> accumulate_hessian(const Matrix<Real>& hessian, const Matrix<Real>& activations, Real keep, Real weight);

// What multiplies the sum of X^T X: one over the batches (EXL2), or two over the sequences (GPTQ).
enum class HessianScaling : std::uint8_t { kExl2, kGptq };

// Without any batch, the identity.
template <class Real>
Matrix<Real> hessian_of(const std::vector<Matrix<Real>>& batches, Index channels, HessianScaling scaling);

// The defaults are EXL2's.
struct Damping {
  double share = 0.12;       // Of the mean of the diagonal, added at each attempt.
  double floor = 1e-5;       // The least that an attempt adds.
  bool revive_dead = false;  // A zero on the diagonal becomes 1 first.
  int max_attempts = 10;
};

constexpr Damping kGptqDamping{.share = 0.01, .floor = 0, .revive_dead = true, .max_attempts = 1};

template <class Real>
std::vector<Real> hessian_diagonal(const Matrix<Real>& hessian, bool revive_dead);

// Channels by falling diagonal. Upstream leaves the order of ties open; here it is the channel order.
template <class Real>
Indices activation_order(const std::vector<Real>& diagonal);

// Depends on the Hessian alone, so layers with the same input (q, k, v; gate, up) share one.
template <class Real>
struct InverseFactor {
  Indices perm;                       // Sorted row k is channel perm[k].
  Matrix<Real> upper;                 // U, with U^T U the inverse of the sorted, damped Hessian.
  std::vector<Real> damped_diagonal;  // At the attempt that succeeded.
  int failed_attempts = 0;
};

// The sorted Hessian before any damping, and the amount that each attempt adds to its diagonal.
template <class Real>
Matrix<Real> sorted_hessian(const Matrix<Real>& hessian, const Indices& perm, bool revive_dead);
template <class Real>
Real damping_step(const Matrix<Real>& sorted, const Damping& damping);

template <class Real>
InverseFactor<Real> factor_inverse(const Matrix<Real>& hessian, const Indices& perm, const Damping& damping = {});

// Throws unless `upper` is a finite [size, size] matrix with a positive diagonal.
template <class Real>
void require_factor(const Matrix<Real>& upper, Index size);

}  // namespace quantcheck
