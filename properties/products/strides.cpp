#include "properties/products/strides.hpp"

#include <algorithm>
#include <array>

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

constexpr Index kHugeStride = Index{1} << 30;

constexpr std::array kStrideKinds{StrideKind{"dense"}, StrideKind{"padded", true}, StrideKind{"odd", true, true},
                                  StrideKind{"huge", true, false, true}, StrideKind{"huge_odd", true, true, true}};

}  // namespace

const StrideKind& StrideKind::named(std::string_view name) {
  const auto* found = std::ranges::find(kStrideKinds, name, &StrideKind::name);
  require(found != kStrideKinds.end(), "'{}' is no known kind of strides", name);
  return *found;
}

Index StrideKind::gap(Index alignment) const {
  if (!is_padded) return 0;
  return is_odd ? alignment + 1 : alignment;
}

Index StrideKind::row_stride(Index channels, Index alignment) const {
  if (!is_padded) return channels;
  return round_up(channels, alignment) + gap(alignment) + (is_huge ? kHugeStride : 0);
}

Index StrideKind::strided() const {
  if (!is_padded) return 0;
  return is_odd ? 2 : 1;
}

}  // namespace quantcheck
