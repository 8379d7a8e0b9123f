#include "checkpoint/values.hpp"

#include <cstring>

namespace quantcheck {

// A table is several times as fast as the arithmetic.
void widen_values(const Tensor& tensor, Index first, std::span<float> to) {
  static const std::vector<float> halves = [] {
    std::vector<float> table(Index{UINT16_MAX} + 1);
    for (std::size_t bits = 0; bits < table.size(); ++bits) table[bits] = half_value(bits);
    return table;
  }();
  const std::byte* from = tensor.bytes().data() + first * dtype_size(tensor.dtype());
  if (tensor.dtype() == DType::kF16) {
    const float* table = halves.data();
    std::transform(reinterpret_cast<const std::uint16_t*>(from),
                   reinterpret_cast<const std::uint16_t*>(from) + to.size(), to.begin(),
                   [table](std::uint16_t bits) { return table[bits]; });
  } else if (tensor.dtype() == DType::kBF16) {
    std::copy_n(reinterpret_cast<const Eigen::bfloat16*>(from), to.size(), to.begin());
  } else {
    require(tensor.dtype() == DType::kF32, "expected fp16, bf16 or fp32, found {}", tensor.spec().describe());
    std::memcpy(to.data(), from, to.size_bytes());
  }
}

namespace {

// Calls use(first, values) on pieces that stay in the cache.
template <class Use>
void for_each_widened(const Tensor& tensor, const Use& use) {
  constexpr Index kPiece = 1024;
  std::array<float, kPiece> piece;
  const Index size = tensor.size();
  for (Index first = 0; first < size; first += kPiece) {
    const Index count = std::min(kPiece, size - first);
    widen_values(tensor, first, {piece.data(), static_cast<std::size_t>(count)});
    use(first, Eigen::Map<Eigen::ArrayXf>(piece.data(), count));
  }
}

}  // namespace

Tensor as_floats(const Tensor& tensor) {
  Tensor wide({DType::kF32, tensor.shape()});
  widen_values(tensor, 0, {view_of<float>(wide).data(), static_cast<std::size_t>(wide.size())});
  return wide;
}

Tensor as_halves(Tensor tensor) {
  if (tensor.dtype() == DType::kF16) return tensor;
  Tensor narrow({DType::kF16, tensor.shape()});
  Half* to = view_of<Half>(narrow).data();
  for_each_widened(tensor, [&](Index first, const auto& values) {
    for (Index i = 0; i < values.size(); ++i) to[first + i] = Half(values[i]);
  });
  return narrow;
}

Tensor transposed_halves(const Tensor& matrix) {
  constexpr Index kBand = 32;  // Rows that fill a cache line of the result.
  const auto from = view_of<std::uint16_t>(matrix);
  Tensor result({DType::kF16, {from.cols(), from.rows()}});
  for (Index row = 0; row < from.rows(); row += kBand) {
    const Index count = std::min(kBand, from.rows() - row);
    view_of<std::uint16_t>(result).middleCols(row, count) = from.middleRows(row, count).transpose();
  }
  return result;
}

Tensor slice_rows(const Tensor& matrix, Index first, Index count) {
  Tensor part({matrix.dtype(), {count, matrix.shape().back()}});
  std::copy_n(matrix.bytes().data() + first * matrix.shape().back() * dtype_size(matrix.dtype()), part.bytes().size(),
              part.bytes().data());
  return part;
}

Tensor slice_columns(const Tensor& tensor, Index first, Index count) {
  const Index item = dtype_size(tensor.dtype());
  const Index columns = tensor.shape().back();
  Shape shape = tensor.shape();
  shape.back() = count;
  Tensor part({tensor.dtype(), shape});
  for (Index row = 0; row < tensor.size() / columns; ++row)
    std::memcpy(&part.bytes()[row * count * item], &tensor.bytes()[(row * columns + first) * item], count * item);
  return part;
}

Tensor join_columns(const std::vector<const Tensor*>& parts) {
  TensorSpec spec = parts.front()->spec();
  spec.shape.back() = 0;
  for (const Tensor* part : parts) spec.shape.back() += part->shape().back();
  Tensor whole(spec);
  auto to = whole.bytes().begin();
  for (Index row = 0; to != whole.bytes().end(); ++row) {
    for (const Tensor* part : parts) {
      const Index width = part->shape().back() * dtype_size(spec.dtype);
      to = std::copy_n(&part->bytes()[row * width], width, to);
    }
  }
  return whole;
}

// Zero times anything else is NaN.
bool is_all_finite(const Tensor& tensor) {
  float sum = 0;
  for_each_widened(tensor, [&](Index, const auto& values) { sum += (values * 0).sum(); });
  return sum == 0;
}

double sum_of_squares(const Tensor& tensor) {
  double sum = 0;
  for_each_widened(tensor, [&](Index, const auto& values) { sum += values.template cast<double>().square().sum(); });
  return sum;
}

double squared_distance(const Tensor& a, const Tensor& b) {
  double sum = 0;
  Eigen::ArrayXf others;
  for_each_widened(a, [&](Index first, const auto& values) {
    others.resize(values.size());
    widen_values(b, first, {others.data(), static_cast<std::size_t>(others.size())});
    sum += (values - others).square().sum();
  });
  return std::isnan(sum) ? HUGE_VAL : sum;
}

}  // namespace quantcheck
