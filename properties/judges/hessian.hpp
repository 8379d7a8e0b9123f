#pragma once

#include "properties/judges/verdict.hpp"
#include "reference/algorithm/hessian.hpp"

namespace quantcheck {

// Each entry must be within the worst-case error of an fp32 sum in any order.
void judge_accumulation(const Doubles& before, const Doubles& activations, double keep, double weight,
                        const Doubles& after);

// Throws unless an fp32 Cholesky factorisation could have failed that many times in a row.
void judge_failed_attempts(const Doubles& hessian, const Indices& perm, const Damping& damping, int failures);
// By the residual U A U^T - I, at the attempt after those failures.
void judge_factor(const Doubles& hessian, const Indices& perm, const Damping& damping, int failures,
                  const Doubles& upper);

}  // namespace quantcheck
