// The step that EXL2's GPTQ and the original share.
#pragma once

#include "reference/matrix.hpp"

namespace quantcheck {

// Rounds rows [begin, end) of `weights` in order, with round(k, n, value) giving the replacement. Each row's error
// corrects the later rows of the block at once, and the rows after the block in one product at the end.
template <class Real, class Round>
void round_block_with_feedback(Matrix<Real>& weights, const Matrix<Real>& upper, Index begin, Index end, Round round) {
  Matrix<Real> block = weights.middleRows(begin, end - begin);
  Matrix<Real> errors(block.rows(), block.cols());
  for (Index i = 0; i < block.rows(); ++i) {
    const Index k = begin + i;
    for (Index n = 0; n < block.cols(); ++n) errors(i, n) = (block(i, n) - round(k, n, block(i, n))) / upper(k, k);
    for (Index j = i + 1; j < block.rows(); ++j) block.row(j) -= upper(k, begin + j) * errors.row(i);
  }
  const Index rest = weights.rows() - end;
  const Matrix<Real> coupling = upper.block(begin, end, block.rows(), rest).transpose();
  const Matrix<Real> correction = coupling * errors;
  weights.bottomRows(rest) -= correction;
}

}  // namespace quantcheck
