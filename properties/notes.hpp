// What the judge is told about a case, and the kernel is not.
#pragma once

#include <optional>

#include "reference/scalars.hpp"

namespace quantcheck {

// Which activations a case has (docs/products.md).
enum class ProbeKind : std::uint8_t { kCover, kOneHot, kWidth, kPair, kDense, kFractions, kCancel, kOutlier, kTwoHot };

ProbeKind parse_probe(std::string_view name);

// How a layer is divided among the ranks of tensor parallelism.
struct Split {
  bool by_rows = false;
  Index ranks = 1;

  [[nodiscard]] std::string name() const;  // "none", or such as "rows/4".
};

// The undivided one comes first.
const std::vector<Split>& all_splits();
Split parse_split(std::string_view name);

struct Notes {
  std::string arithmetic;  // As the kernel declares it.
  std::optional<ProbeKind> probe;
  std::optional<Split> split;

  // As a case file holds them.
  [[nodiscard]] Scalars written() const;
  static Notes read(const Scalars& written);
};

}  // namespace quantcheck
