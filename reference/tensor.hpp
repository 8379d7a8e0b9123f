// Dense, row-major, little-endian tensors: what files hold and kernels exchange.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reference/numbers.hpp"

namespace quantcheck {

enum class DType : std::uint8_t {
  kU8,
  kI8,
  kI16,
  kI32,
  kI64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kBool,
  kU16,
  kU32,
  kU64,
  kF8E4M3,
  kF8E5M2,
  kF8E4M3Fnuz,
  kF8E5M2Fnuz,
  kF8E8M0,
  kF6E2M3,
  kF6E3M2,
  kF4,
  kC64
};

std::string_view dtype_name(DType dtype);  // As safetensors spells it.
DType parse_dtype(std::string_view name);
Index dtype_bits(DType dtype);
Index dtype_size(DType dtype);  // In bytes, rounded up.
bool is_floating(DType dtype);

using Shape = std::vector<Index>;

struct TensorSpec {
  DType dtype = DType::kU8;
  Shape shape;

  // Both throw for a negative extent or an absurd size.
  [[nodiscard]] Index elements() const;
  [[nodiscard]] Index bytes() const { return ceil_div(elements() * dtype_bits(dtype), kByteBits); }
  [[nodiscard]] std::string describe() const;               // "F16 [64, 32]"
  [[nodiscard]] std::string position(Index element) const;  // "[3, 17]"
  bool operator==(const TensorSpec&) const = default;
};

using TensorSpecs = std::map<std::string, TensorSpec>;

class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(TensorSpec spec);  // Filled with zeros.

  [[nodiscard]] const TensorSpec& spec() const { return spec_; }
  [[nodiscard]] DType dtype() const { return spec_.dtype; }
  [[nodiscard]] const Shape& shape() const { return spec_.shape; }
  [[nodiscard]] Index size() const { return std::ssize(bytes_) >> element_shift_; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  std::span<std::byte> bytes() { return bytes_; }

  // Throws Unsupported for floats of fewer than 8 bits, AMD's FP8 and complex numbers. Those are only carried along.
  [[nodiscard]] double at(Index element) const;
  [[nodiscard]] std::uint64_t bits_at(Index element) const;
  // Floats are rounded to the tensor's type, and FP8 saturates. Integers keep their low bits.
  void set(Index element, double value);

  [[nodiscard]] Tensor reshaped(Shape shape) const;
  bool operator==(const Tensor&) const = default;

 private:
  TensorSpec spec_{DType::kU8, {0}};
  int element_shift_ = 0;  // An element has 2 to this power bytes. Loops ask for size() at every step.
  std::vector<std::byte> bytes_;
};

using TensorMap = std::map<std::string, Tensor, std::less<>>;

// Throws an error that names the tensor if it is missing.
const Tensor& tensor_named(const TensorMap& tensors, std::string_view name);
// And also unless it has two axes, of which neither is empty.
const Tensor& matrix_named(const TensorMap& tensors, std::string_view name);

}  // namespace quantcheck
