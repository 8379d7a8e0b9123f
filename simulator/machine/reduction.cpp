#include "simulator/machine/reduction.hpp"

#include "simulator/instructions/float_math.hpp"
#include "simulator/instructions/lanewise.hpp"

namespace quantcheck::sim {
namespace {

template <class Format>
std::uint64_t reduce_halves(Reduction::Operation operation, std::uint64_t old, std::uint64_t value) {
  const float a = Format::value(old);
  const float b = Format::value(value);
  if (operation == Reduction::kAdd) return Format::bits(sum_to_odd(a, b));
  return Format::bits(operation == Reduction::kMin ? minimum(a, b) : maximum(a, b));
}

}  // namespace

bool Reduction::is_defined() const {
  if (type.is_half()) return operation <= kMax;
  if (type.is_float()) return operation == kAdd;
  if (operation == kInc || operation == kDec) return type == Type{Type::kUnsigned, 32};
  return type.bits >= 32;
}

std::uint64_t Reduction::apply(std::uint64_t old, std::uint64_t value) const {
  if (type.kind == Type::kBFloat) return reduce_halves<BFloat>(operation, old, value);
  if (type.is_half()) return reduce_halves<Half>(operation, old, value);
  if (type == kF64) return to_lane(from_lane<double>(old) + from_lane<double>(value));
  if (type == kF32) {
    const auto flush = [&](float x) { return flushes_subnormals ? flush_subnormal(x) : x; };
    return to_lane(flush(flush(from_lane<float>(old)) + flush(from_lane<float>(value))));
  }
  // With their sign bits flipped, signed numbers compare as unsigned ones do.
  const std::uint64_t sign = type.is_signed() ? std::uint64_t{1} << (type.bits - 1) : 0;
  const bool is_old_less = (old ^ sign) < (value ^ sign);
  switch (operation) {
    case kAdd:
      return old + value;
    case kMin:
      return is_old_less ? old : value;
    case kMax:
      return is_old_less ? value : old;
    case kInc:
      return old >= value ? 0 : old + 1;
    case kDec:
      return old == 0 || old > value ? value : old - 1;
    case kAnd:
      return old & value;
    case kOr:
      return old | value;
    default:
      return old ^ value;
  }
}

}  // namespace quantcheck::sim
