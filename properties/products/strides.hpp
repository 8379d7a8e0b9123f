// How the rows of x lie in memory.
#pragma once

#include "reference/scalars.hpp"

namespace quantcheck {

struct StrideKind {
  // From "dense", "padded", "odd", "huge" or "huge_odd".
  static const StrideKind& named(std::string_view name);

  // Unless they are odd, padded rows are aligned to 16 bytes. That is so many elements of 16 bits.
  static constexpr Index kAlignedHalves = 8;

  [[nodiscard]] Index row_stride(Index channels, Index alignment = kAlignedHalves) const;
  [[nodiscard]] Index gap(Index alignment = kAlignedHalves) const;  // The least that lies between two rows.
  [[nodiscard]] Index strided() const;                              // The scalar of that name.

  std::string_view name;
  bool is_padded = false;
  bool is_odd = false;
  bool is_huge = false;  // The third row starts past 2^31.
};

constexpr const char* kStridedMeaning = "0: x is dense; 1: its strides are multiples of 8; 2: they are anything";

}  // namespace quantcheck
