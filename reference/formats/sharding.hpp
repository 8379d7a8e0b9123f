// Tensor parallelism: one rank's part of a checkpoint's tensors (docs/formats/gptq-awq.md, section 7).
// Each function throws if a slice would not end on a word, or would cut a group that it may not.
#pragma once

#include "reference/formats/awq/layout.hpp"
#include "reference/formats/gptq/layout.hpp"

namespace quantcheck {

struct Shard {
  Index rank = 0;
  Index ranks = 1;
  bool merged = false;  // The columns are [gate | up], and each half is sliced by itself.
};

template <class T>
Matrix<T> slice_rows(const Matrix<T>& matrix, const Shard& shard, std::string_view name) {
  require(shard.rank >= 0 && shard.rank < shard.ranks && matrix.rows() % shard.ranks == 0,
          "the {} rows of {} cannot be split among {} ranks", matrix.rows(), name, shard.ranks);
  return matrix.middleRows(shard.rank * matrix.rows() / shard.ranks, matrix.rows() / shard.ranks);
}

template <class T>
Matrix<T> slice_columns(const Matrix<T>& matrix, const Shard& shard, std::string_view name) {
  const Index parts = shard.merged ? 2 : 1;
  require(shard.rank >= 0 && shard.rank < shard.ranks && matrix.cols() % (parts * shard.ranks) == 0,
          "the {} columns of {} cannot be split among {} ranks", matrix.cols(), name, shard.ranks);
  const Index width = matrix.cols() / (parts * shard.ranks);
  return tabulate<T>(matrix.rows(), parts * width, [&](Index row, Index i) {
    return matrix(row, (i / width * shard.ranks + shard.rank) * width + i % width);
  });
}

gptq::Packed shard_columns(const gptq::Packed& packed, const Shard& shard);
awq::Gemm shard_columns(const awq::Gemm& packed, const Shard& shard);

// With activation order or without groups, the scales and zero points stay whole, and g_idx keeps its numbers.
gptq::Packed shard_rows(const gptq::Packed& packed, Index group_size, bool act_order, const Shard& shard);
awq::Gemm shard_rows(const awq::Gemm& packed, const Shard& shard);

}  // namespace quantcheck
