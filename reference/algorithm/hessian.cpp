#include "reference/algorithm/hessian.hpp"

#include <Eigen/Cholesky>

#include <algorithm>
#include <optional>

namespace quantcheck {
namespace {

template <class Real>
std::optional<Matrix<Real>> try_inverse_factor(const Matrix<Real>& damped) {
  const Eigen::LLT<Matrix<Real>> cholesky(damped);
  if (cholesky.info() != Eigen::Success) return std::nullopt;
  const Matrix<Real> inverse = cholesky.solve(Matrix<Real>::Identity(damped.rows(), damped.cols()));
  if (!inverse.allFinite()) return std::nullopt;
  const Eigen::LLT<Matrix<Real>> of_inverse(inverse);
  if (of_inverse.info() != Eigen::Success) return std::nullopt;
  return Matrix<Real>(of_inverse.matrixU());
}

}  // namespace

template <class Real>
Matrix<Real> accumulate_hessian(const Matrix<Real>& hessian, const Matrix<Real>& activations, Real keep, Real weight) {
  require_shape(hessian, activations.cols(), activations.cols(), "the Hessian");
  require_finite(activations, "activations");
  const Matrix<Real> product = activations.transpose() * activations;
  return keep * hessian + weight * product;
}

template <class Real>
Matrix<Real> hessian_of(const std::vector<Matrix<Real>>& batches, Index channels, HessianScaling scaling) {
  if (batches.empty()) return Matrix<Real>::Identity(channels, channels);
  Matrix<Real> sum = Matrix<Real>::Zero(channels, channels);
  for (const Matrix<Real>& batch : batches) sum = accumulate_hessian<Real>(sum, batch, 1, 1);
  const Real numerator = scaling == HessianScaling::kGptq ? 2 : 1;
  return sum * numerator / static_cast<Real>(batches.size());
}

template <class Real>
std::vector<Real> hessian_diagonal(const Matrix<Real>& hessian, bool revive_dead) {
  require_shape(hessian, hessian.rows(), hessian.rows(), "the Hessian");
  std::vector<Real> diagonal(hessian.rows());
  for (Index k = 0; k < hessian.rows(); ++k) diagonal[k] = revive_dead && hessian(k, k) == 0 ? 1 : hessian(k, k);
  return diagonal;
}

template <class Real>
Indices activation_order(const std::vector<Real>& diagonal) {
  require_finite<Real>(Eigen::Map<const Matrix<Real>>(diagonal.data(), 1, std::ssize(diagonal)),
                       "the Hessian's diagonal");
  Indices order = identity_order(std::ssize(diagonal));
  std::ranges::stable_sort(order, std::greater{}, [&](int channel) { return diagonal[channel]; });
  return order;
}

template <class Real>
Matrix<Real> sorted_hessian(const Matrix<Real>& hessian, const Indices& perm, bool revive_dead) {
  const std::vector<Real> diagonal = hessian_diagonal(hessian, revive_dead);
  require_permutation(perm, hessian.rows(), "perm");
  require_finite(hessian, "the Hessian");
  return tabulate<Real>(hessian.rows(), hessian.cols(),
                        [&](Index i, Index j) { return i == j ? diagonal[perm[i]] : hessian(perm[i], perm[j]); });
}

template <class Real>
Real damping_step(const Matrix<Real>& sorted, const Damping& damping) {
  require(sorted.rows() > 0, "the Hessian is empty");
  return std::max(static_cast<Real>(damping.share) * sorted.diagonal().mean(), static_cast<Real>(damping.floor));
}

template <class Real>
InverseFactor<Real> factor_inverse(const Matrix<Real>& hessian, const Indices& perm, const Damping& damping) {
  constexpr int kMostAttempts = 1000;
  require(damping.share >= 0 && damping.floor >= 0, "damping cannot be negative");
  require(damping.max_attempts >= 1 && damping.max_attempts <= kMostAttempts, "there must be 1 to {} attempts, not {}",
          kMostAttempts, damping.max_attempts);
  Matrix<Real> damped = sorted_hessian(hessian, perm, damping.revive_dead);
  const Real step = damping_step(damped, damping);
  for (int failures = 0; failures < damping.max_attempts; ++failures) {
    damped.diagonal().array() += step;
    if (auto upper = try_inverse_factor(damped))
      return {perm, std::move(*upper), hessian_diagonal(damped, false), failures};
  }
  throw DataError(DataFault::kNotInvertible,
                  fmt::format("the Hessian is not invertible: {} attempts failed, each adding {} to its diagonal",
                              damping.max_attempts, step));
}

template <class Real>
void require_factor(const Matrix<Real>& upper, Index size) {
  require_shape(upper, size, size, "the factor");
  require(upper.allFinite() && (upper.diagonal().array() > 0).all(),
          "the factor must be finite, with a positive diagonal");
}

template Floats accumulate_hessian(const Floats&, const Floats&, float, float);
template Doubles accumulate_hessian(const Doubles&, const Doubles&, double, double);
template Floats hessian_of(const std::vector<Floats>&, Index, HessianScaling);
template Doubles hessian_of(const std::vector<Doubles>&, Index, HessianScaling);
template std::vector<float> hessian_diagonal(const Floats&, bool);
template std::vector<double> hessian_diagonal(const Doubles&, bool);
template Indices activation_order(const std::vector<float>&);
template Indices activation_order(const std::vector<double>&);
template Floats sorted_hessian(const Floats&, const Indices&, bool);
template Doubles sorted_hessian(const Doubles&, const Indices&, bool);
template float damping_step(const Floats&, const Damping&);
template double damping_step(const Doubles&, const Damping&);
template InverseFactor<float> factor_inverse(const Floats&, const Indices&, const Damping&);
template InverseFactor<double> factor_inverse(const Doubles&, const Indices&, const Damping&);
template void require_factor(const Floats&, Index);
template void require_factor(const Doubles&, Index);

}  // namespace quantcheck
