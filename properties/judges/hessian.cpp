#include "properties/judges/hessian.hpp"

#include <Eigen/Cholesky>

namespace quantcheck {
namespace {

Doubles damped_hessian(const Doubles& hessian, const Indices& perm, const Damping& damping, int attempt) {
  Doubles damped = sorted_hessian(hessian, perm, damping.revive_dead);
  damped.diagonal().array() += attempt * damping_step(damped, damping);
  return damped;
}

// Of an inner product of this size, and of the mean and the additions that make the damping.
double factor_roundoff(Index size, int attempt) { return compound(2.0 * static_cast<double>(size + attempt + 2)); }

// Whether the matrix stays positive definite when rounding errors do their worst (-1) or their best (+1).
bool is_definite(Doubles damped, int attempt, int luck) {
  const double shift = luck * static_cast<double>(damped.rows()) * factor_roundoff(damped.rows(), attempt);
  damped.diagonal() += shift * damped.diagonal().cwiseAbs();
  return damped.llt().info() == Eigen::Success;
}

}  // namespace

void judge_accumulation(const Doubles& before, const Doubles& activations, double keep, double weight,
                        const Doubles& after) {
  const Doubles exact = accumulate_hessian(before, activations, keep, weight);
  const Doubles magnitudes =
      accumulate_hessian<double>(before.cwiseAbs(), activations.cwiseAbs(), std::abs(keep), std::abs(weight));
  // Tensor cores truncate, which loses twice what rounding does. The factors and the last sum add four operations.
  const auto operations = static_cast<double>(activations.rows() + 4);
  for (Index i = 0; i < exact.rows(); ++i) {
    for (Index j = 0; j < exact.cols(); ++j) {
      const double bound = compound(2 * operations) * magnitudes(i, j) + operations * kUnderflow;
      expect(std::abs(after(i, j) - exact(i, j)) <= bound,
             "hessian[{}, {}] is {:.9g}, and should be within {:.3g} of {:.9g}", i, j, after(i, j), bound, exact(i, j));
    }
  }
}

void judge_failed_attempts(const Doubles& hessian, const Indices& perm, const Damping& damping, int failures) {
  // Damping only grows, so the last failure is the hardest to excuse.
  expect(failures == 0 || !is_definite(damped_hessian(hessian, perm, damping, failures), failures, -1),
         "attempt {} is said to have failed, but its damped Hessian is positive definite beyond any rounding error",
         failures);
}

void judge_factor(const Doubles& hessian, const Indices& perm, const Damping& damping, int failures,
                  const Doubles& upper) {
  const Index size = hessian.rows();
  const int attempt = failures + 1;
  const Doubles damped = damped_hessian(hessian, perm, damping, attempt);
  expect(is_definite(damped, attempt, 1),
         "attempt {} is said to have succeeded, but its damped Hessian is not positive definite", attempt);
  for (Index i = 0; i < size; ++i) {
    expect(upper(i, i) > 0, "factor[{0}, {0}] is {1}, and should be positive", i, upper(i, i));
    for (Index j = 0; j < i; ++j) expect(upper(i, j) == 0, "factor[{}, {}] is {}, and should be 0", i, j, upper(i, j));
  }
  // Within rounding of a singular matrix no residual is too large.
  if (!is_definite(damped, attempt, 0)) return;

  // The bound comes from the exact factor, so that a wrong one cannot widen it.
  const Doubles exact = factor_inverse(damped, identity_order(size), {.share = 0, .floor = 0, .max_attempts = 1}).upper;
  const Doubles exact_inverse = exact.triangularView<Eigen::Upper>().solve(Doubles::Identity(size, size));
  const Eigen::VectorXd reach = exact.cwiseAbs() * damped.diagonal().cwiseSqrt() +
                                exact_inverse.cwiseAbs().transpose() * exact.colwise().norm().transpose();
  const Doubles residual = upper * damped * upper.transpose() - Doubles::Identity(size, size);
  for (Index i = 0; i < size; ++i) {
    for (Index j = i; j < size; ++j) {
      const double bound = factor_roundoff(size, attempt) * reach(i) * reach(j);
      expect(std::abs(residual(i, j)) <= bound,
             "the factor's residual (U A U^T - I)[{}, {}] is {:.3g}, and rounding explains only {:.3g}", i, j,
             residual(i, j), bound);
    }
  }
}

}  // namespace quantcheck
