// The Eigen types that references compute on. Weights are [K, N]: a row is an input, a column an output.
#pragma once

#include <Eigen/Core>

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "reference/errors.hpp"
#include "reference/tensor.hpp"

namespace quantcheck {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Floats = Matrix<float>;
using Doubles = Matrix<double>;
using Codes = Matrix<int>;            // One quantized value or zero point per entry.
using Words = Matrix<std::uint32_t>;  // Packed bits.
using Indices = std::vector<int>;     // A row order, or the group of each row.

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  if constexpr (std::is_integral_v<T>) {
    require(!is_floating(tensor.dtype()), "expected integers, found {}", tensor.spec().describe());
  }
  std::vector<T> values(tensor.size());
  for (Index i = 0; i < tensor.size(); ++i) {
    // Words are stored as signed integers, so they wrap through a wider one.
    using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
    values[i] = static_cast<T>(static_cast<Wide>(tensor.at(i)));
  }
  return values;
}

// The last axis becomes the columns, and all others the rows.
template <class T>
Matrix<T> to_matrix(const Tensor& tensor) {
  const Index columns = tensor.shape().empty() ? 1 : tensor.shape().back();
  const std::vector<T> values = to_vector<T>(tensor);
  return Eigen::Map<const Matrix<T>>(values.data(), columns == 0 ? 0 : tensor.size() / columns, columns);
}

template <class T>
Tensor to_tensor(DType dtype, const Matrix<T>& matrix) {
  Tensor tensor({dtype, {matrix.rows(), matrix.cols()}});
  for (Index i = 0; i < matrix.size(); ++i) tensor.set(i, static_cast<double>(matrix.data()[i]));
  return tensor;
}

template <class T>
Tensor to_tensor(DType dtype, const std::vector<T>& values) {
  Tensor tensor({dtype, {std::ssize(values)}});
  for (Index i = 0; i < std::ssize(values); ++i) tensor.set(i, static_cast<double>(values[i]));
  return tensor;
}

template <class Values>
Tensor as_u8(const Values& values) {
  return to_tensor(DType::kU8, values);
}
template <class Values>
Tensor as_i16(const Values& values) {
  return to_tensor(DType::kI16, values);
}
template <class Values>
Tensor as_i32(const Values& values) {
  return to_tensor(DType::kI32, values);
}
template <class Values>
Tensor as_f16(const Values& values) {
  return to_tensor(DType::kF16, values);
}
template <class Values>
Tensor as_f32(const Values& values) {
  return to_tensor(DType::kF32, values);
}

inline Floats floats_in(const TensorMap& tensors, std::string_view name) {
  return to_matrix<float>(tensor_named(tensors, name));
}
inline Codes codes_in(const TensorMap& tensors, std::string_view name) {
  return to_matrix<int>(tensor_named(tensors, name));
}
inline Words words_in(const TensorMap& tensors, std::string_view name) {
  return to_matrix<std::uint32_t>(tensor_named(tensors, name));
}
inline Indices indices_in(const TensorMap& tensors, std::string_view name) {
  return to_vector<int>(tensor_named(tensors, name));
}

// The matrix whose entries are entry(row, column), evaluated in row-major order.
template <class T, class Entry>
Matrix<T> tabulate(Index rows, Index columns, Entry entry) {
  Matrix<T> matrix(rows, columns);
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) matrix(row, column) = static_cast<T>(entry(row, column));
  }
  return matrix;
}

template <class T>
void require_shape(const Matrix<T>& matrix, Index rows, Index columns, std::string_view name) {
  require(matrix.rows() == rows && matrix.cols() == columns, "{} is [{}, {}], but must be [{}, {}]", name,
          matrix.rows(), matrix.cols(), rows, columns);
}

template <class Real>
void require_finite(const Matrix<Real>& matrix, std::string_view name) {
  for (Index i = 0; i < matrix.size(); ++i) {
    if (std::isfinite(matrix.data()[i])) continue;
    throw DataError(DataFault::kNotFinite, fmt::format("{}[{}, {}] is not finite: {}", name, i / matrix.cols(),
                                                       i % matrix.cols(), matrix.data()[i]));
  }
}

void require_codes(const Codes& codes, int bits, std::string_view name);
void require_permutation(const Indices& order, Index size, std::string_view name);

Indices identity_order(Index size);
Indices inverse_order(const Indices& order);

// Row i of the result is row order[i].
template <class T>
Matrix<T> gather_rows(const Matrix<T>& matrix, const Indices& order) {
  require_permutation(order, matrix.rows(), "the row order");
  return tabulate<T>(matrix.rows(), matrix.cols(), [&](Index i, Index column) { return matrix(order[i], column); });
}

// Row order[i] of the result is row i.
template <class T>
Matrix<T> scatter_rows(const Matrix<T>& matrix, const Indices& order) {
  return gather_rows(matrix, inverse_order(order));
}

}  // namespace quantcheck
