// A weight format as a kernel declares it, such as "table=-1,0,1 block=64x1 scale=f16" (docs/own-formats.md).
#pragma once

#include "reference/scaled_matrix.hpp"

namespace quantcheck::scaled {

// The side of a block that spans a whole axis.
constexpr Index kWholeAxis = kNoGroups;

enum class Zeros : std::uint8_t {
  kNone,
  kInteger,  // weight = scale * (code - zero point)
  kOffset,   // weight = scale * level + offset
};

struct Format {
  Element::Kind kind = Element::Kind::kInteger;
  int bits = 0;
  bool is_signed = false;
  std::vector<float> table;
  std::vector<int> codes;  // All that have a finite level, in the rising order of their levels.

  Index block_rows = 0;
  Index block_columns = 0;
  DType scale_type = DType::kF16;
  Zeros zeros = Zeros::kNone;

  // It refers to the table.
  [[nodiscard]] Element element() const { return table.empty() ? Element(kind) : Element(table); }
  // What a code stands for, before any zero point or scale.
  [[nodiscard]] double level(int code) const { return element().value(code); }
  // Of the codes, and of integer zero points.
  [[nodiscard]] DType code_type() const { return is_signed ? DType::kI8 : DType::kU8; }
  // The scales of one byte have no sign, which an offset needs.
  [[nodiscard]] DType offset_type() const { return dtype_size(scale_type) == 1 ? DType::kF32 : scale_type; }
};

// Throws an InputError that names the cause.
Format parse_format(const std::string& declaration);

}  // namespace quantcheck::scaled
