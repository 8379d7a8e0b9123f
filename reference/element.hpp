// What one code of a matrix stands for, before any zero point or scale.
#pragma once

#include <cstdint>
#include <span>

#include "reference/narrow_floats.hpp"

namespace quantcheck {

class Element {
 public:
  enum class Kind : std::uint8_t {
    kInteger,  // The code itself.
    kE4M3,     // The OCP's FP8 without infinities: its largest value is 448.
    kE5M2,
    kE2M1,     // FP4.
    kTable,    // The code is an index, as in NF4 and EXL3.
    kFloat32,  // The code holds the bits of a value that is not quantized. Every fp16 and bf16 value is one.
  };

  Element() = default;
  explicit Element(Kind kind) : kind_(kind) {}
  // The values must outlive it.
  explicit Element(std::span<const float> table) : kind_(Kind::kTable), table_(table) {}

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is_integer() const { return kind_ == Kind::kInteger; }
  // Null unless it is e4m3, e5m2 or e2m1.
  [[nodiscard]] const NarrowFloat* narrow_float() const;
  // NaN for a code that the type does not have.
  [[nodiscard]] double value(int code) const;

 private:
  Kind kind_ = Kind::kInteger;
  std::span<const float> table_;
};

}  // namespace quantcheck
