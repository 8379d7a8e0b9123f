// Whole tensors on the host: changes of type and of shape, fast enough for a model's weights.
#pragma once

#include "reference/matrix.hpp"

namespace quantcheck {

using Half = Eigen::half;

// As a matrix whose columns are the last axis. T must be the tensor's own type.
template <class T>
Eigen::Map<Matrix<T>> view_of(Tensor& tensor) {
  const Index columns = tensor.shape().back();
  return {reinterpret_cast<T*>(tensor.bytes().data()), tensor.size() / columns, columns};
}
template <class T>
Eigen::Map<const Matrix<T>> view_of(const Tensor& tensor) {
  const Index columns = tensor.shape().back();
  return {reinterpret_cast<const T*>(tensor.bytes().data()), tensor.size() / columns, columns};
}

// These three take fp16, bf16 or fp32.
void widen_values(const Tensor& tensor, Index first, std::span<float> to);
Tensor as_floats(const Tensor& tensor);
Tensor as_halves(Tensor tensor);

Tensor transposed_halves(const Tensor& matrix);
Tensor slice_rows(const Tensor& matrix, Index first, Index count);
// Along the last axis.
Tensor slice_columns(const Tensor& tensor, Index first, Index count);
Tensor join_columns(const std::vector<const Tensor*>& parts);

// Of fp16 or fp32 values.
bool is_all_finite(const Tensor& tensor);
double sum_of_squares(const Tensor& tensor);
// Infinite if a value is not finite.
double squared_distance(const Tensor& a, const Tensor& b);

}  // namespace quantcheck
