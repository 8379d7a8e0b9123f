// Row-major matrices in device memory, and wide accesses to them.
#pragma once

#include <quantcheck/kernel.hpp>

#include <cstdint>
#include <type_traits>

namespace kernels {

// Aligned to its size, so that copying it is a single load or store of up to 16 bytes.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Vector {
  T items[kCount];

  __device__ T& operator[](int i) { return items[i]; }
  __device__ const T& operator[](int i) const { return items[i]; }
};

constexpr int kQuad = 4;
template <class T>
using Quad = Vector<T, kQuad>;

// To global memory, in one access. nvcc splits a plain assignment of a vector into single stores where it computed the
// address from smaller elements.
template <class Whole>
__device__ void store_whole(void* to, const Whole& value) {
  static_assert(sizeof(Whole) == 4 || sizeof(Whole) == 8 || sizeof(Whole) == 16);
  using Bits = std::conditional_t<sizeof(Whole) == 16, uint4, std::conditional_t<sizeof(Whole) == 8, uint2, unsigned>>;
  Bits bits;
  memcpy(&bits, static_cast<const void*>(&value), sizeof(bits));
  __stwb(static_cast<Bits*>(to), bits);
}

template <class T>
struct View {
  using Item = std::remove_const_t<T>;

  T* data;
  int64_t rows;
  int64_t columns;

  __host__ __device__ T& operator()(int64_t row, int64_t column) const { return data[row * columns + column]; }
  [[nodiscard]] View<const T> read_only() const { return {data, rows, columns}; }

  // `column` and the row length must be multiples of kCount.
  template <int kCount>
  [[nodiscard]] __device__ Vector<Item, kCount> load(int64_t row, int64_t column) const {
    return *reinterpret_cast<const Vector<Item, kCount>*>(&(*this)(row, column));
  }
  template <int kCount>
  __device__ void store(int64_t row, int64_t column, const Vector<Item, kCount>& items) const {
    store_whole(&(*this)(row, column), items);
  }

  // For any row length: one access where rows are aligned, single ones otherwise. Columns past the end read as `fill`.
  [[nodiscard]] __device__ Quad<Item> load_quad(int64_t row, int64_t column, Item fill = {}) const {
    if (columns % kQuad == 0 && column < columns) return load<kQuad>(row, column);
    Quad<Item> items;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const Item nearest = (*this)(row, min(column + i, columns - 1));
      items[i] = column + i < columns ? nearest : fill;
    }
    return items;
  }
  __device__ void store_quad(int64_t row, int64_t column, const Quad<Item>& items) const {
    if (columns % kQuad == 0 && column < columns) return store(row, column, items);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (column + i < columns) (*this)(row, column + i) = items[i];
    }
  }
};

// A tensor of one axis is a single row.
template <class T>
View<T> view(const qc::Call& call, std::string_view name) {
  const qc_tensor& tensor = call.tensor(name);
  return {static_cast<T*>(tensor.data), tensor.rank == 1 ? 1 : tensor.shape[0], tensor.shape[tensor.rank - 1]};
}

}  // namespace kernels
