#include "reference/element.hpp"

#include <bit>
#include <limits>
#include <utility>

namespace quantcheck {
namespace {

constexpr double kNoValue = std::numeric_limits<double>::quiet_NaN();

}  // namespace

const NarrowFloat* Element::narrow_float() const {
  if (kind_ == Kind::kE4M3) return &kE4M3Float;
  if (kind_ == Kind::kE5M2) return &kE5M2Float;
  return kind_ == Kind::kE2M1 ? &kE2M1Float : nullptr;
}

double Element::value(int code) const {
  switch (kind_) {
    case Kind::kInteger:
      return code;
    case Kind::kE4M3:
      return kE4M3Float.value(code);
    case Kind::kE5M2:
      return kE5M2Float.value(code);
    case Kind::kE2M1:
      return kE2M1Float.value(code);
    case Kind::kTable:
      return code >= 0 && std::cmp_less(code, table_.size()) ? table_[code] : kNoValue;
    case Kind::kFloat32:
      return std::bit_cast<float>(code);
  }
  return kNoValue;
}

}  // namespace quantcheck
