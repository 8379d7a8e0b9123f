// cvt, between any two integer and floating types.
#include <limits>

#include "simulator/instructions/float_math.hpp"
#include "simulator/instructions/float_modifiers.hpp"

namespace quantcheck::sim {
namespace {

// `value` is already extended to 32 or 64 bits as `from` says.
Register convert_integer(Decoder& d, Type to, Type from, Register value, bool saturates) {
  if (!value.wide && (to.is_wide() || saturates)) value = d.widen(value, from.is_signed());
  if (saturates) {
    const uint64_t highest = ~uint64_t{0} >> (64 - to.bits + (to.is_signed() ? 1 : 0));
    const Register top = d.constant(highest, true);
    const Register bottom = d.constant(to.is_signed() ? ~highest : 0, true);
    value = from.is_signed()
                ? d.apply(
                      [](int64_t x, int64_t low, uint64_t high) -> uint64_t {
                        return x < 0 ? static_cast<uint64_t>(std::max(x, low)) : std::min<uint64_t>(x, high);
                      },
                      value, bottom, top)
                : d.apply([](uint64_t x, uint64_t high) { return std::min(x, high); }, value, top);
  }
  return to.is_wide() ? value : d.extend(value.wide ? d.narrow(value) : value, to);
}

Register round_to_integral(Decoder& d, Type type, Register value, Rounding rounding) {
  return for_float(type, [&]<class T>() {
    switch (rounding) {
      case Rounding::kZero:
        return d.apply([](T x) { return std::trunc(x); }, value);
      case Rounding::kDown:
        return d.apply([](T x) { return std::floor(x); }, value);
      case Rounding::kUp:
        return d.apply([](T x) { return std::ceil(x); }, value);
      default:
        return d.apply([](T x) { return std::nearbyint(x); }, value);
    }
  });
}

// NaN gives 0, but from fp64 or to 64 bits it gives the top bit alone.
template <class Integer, class Float>
Integer saturating_cast(Float x) {
  using Limits = std::numeric_limits<Integer>;
  constexpr auto kLowest = static_cast<Float>(Limits::min());
  constexpr Float kBeyond = static_cast<Float>((Limits::max() >> 1) + 1) * 2;
  constexpr bool kMarksNan = sizeof(Float) == 8 || sizeof(Integer) == 8;
  constexpr auto kForNan = static_cast<Integer>(kMarksNan ? uint64_t{1} << (8 * sizeof(Integer) - 1) : 0);
  const auto inside = static_cast<Integer>(x >= kLowest && x < kBeyond ? x : kLowest);
  const Integer clamped = x >= kBeyond ? Limits::max() : inside;
  return x != x ? kForNan : clamped;
}

Register float_to_integer(Decoder& d, Type to, Type from, Register integral) {
  if (to.bits < 32 && from.is_wide()) d.refuse();
  const Register value = for_float(from, [&]<class Float>() {
    return for_integer(
        to, [&]<class Integer>() { return d.apply([](Float x) { return saturating_cast<Integer>(x); }, integral); });
  });
  d.last().hides = Hides::kInValue;
  return to.bits >= 32 ? value : convert_integer(d, to, {to.kind, 32}, value, true);
}

Register convert_float(Decoder& d, Type to, Register value, Rounding rounding) {
  if (to.is_half())
    return float_to_half(d, to, value.wide ? d.apply([](double x) { return narrow_to_odd(x); }, value) : value,
                         rounding);
  if (to.is_wide() == value.wide) return value;
  if (to.is_wide()) return d.apply([](float x) { return double{x}; }, value);
  return with_rounding(d, rounding, [&] { return d.apply([](double x) { return static_cast<float>(x); }, value); });
}

Register integer_to_float(Decoder& d, Type to, Type from, Register value, Rounding rounding) {
  // Whatever fp32 would round is beyond fp16 anyway. bf16 needs an exact first step, which 64 bits do not have.
  if (to.kind == Type::kBFloat && from.is_wide()) d.refuse();
  const Type first_step = to.is_wide() || to.kind == Type::kBFloat ? kF64 : kF32;
  value = with_rounding(d, rounding, [&] {
    return for_float(first_step, [&]<class Float>() {
      return for_integer(from, [&]<class Integer>() {
        // Some hosts convert unsigned values by a subtraction, which gives -0 when rounding down.
        return d.apply([](Integer x) { return x == 0 ? Float{0} : static_cast<Float>(x); }, value);
      });
    });
  });
  return convert_float(d, to, value, rounding);
}

// .relu and .satfinite, on an fp32 value that is about to become a 16-bit float. Both keep a NaN.
Register limit_for_half(Decoder& d, Type to, Register value, bool rectifies, bool stays_finite) {
  constexpr auto kLargestHalf = std::bit_cast<uint32_t>(65504.0F);
  constexpr uint32_t kLargestBFloat = 0x7f7f0000;
  if (!to.is_half() || value.wide) d.refuse();
  if (rectifies) {
    value = d.apply([](float x) { return x <= 0 ? 0 : x; }, value);
    d.last().hides = Hides::kInValue;
  }
  if (!stays_finite) return value;
  value = d.apply([](float x, float largest) { return std::abs(x) > largest ? std::copysign(largest, x) : x; }, value,
                  d.constant(to.kind == Type::kBFloat ? kLargestBFloat : kLargestHalf));
  d.last().hides = Hides::kInValue;
  return value;
}

void decode_cvt(Decoder& d) {
  if (decode_narrow_cvt(d)) return;
  const Type to = d.take_type();
  const Type from = d.take_type();
  const bool flush = d.take("ftz");
  const bool saturates = d.take("sat");
  const bool rectifies = from == kF32 && d.take("relu");
  const bool stays_finite = from == kF32 && d.take("satfinite");
  const Rounding rounding = take_rounding(d).value_or(Rounding::kNearest);
  const std::optional<int> integral = d.take_one_of({"rni", "rzi", "rmi", "rpi"});
  d.expect_operands(to.paired ? 3 : 2);
  if (from.paired || to == kPred || from == kPred || (to.paired && from != kF32)) d.refuse();

  if (from.is_integer()) {
    const Register value = d.integer(1, from);
    return d.assign(to, to.is_integer()
                            ? convert_integer(d, to, from, value, saturates)
                            : saturate_if(d, saturates, to, integer_to_float(d, to, from, value, rounding)));
  }

  const Type working = from.is_wide() ? kF64 : kF32;
  const auto convert = [&](int operand) {
    Register value = flush_if(d, flush && from == kF32, from, d.source(operand, from));
    if (from.is_half()) value = half_to_float(d, from, value);
    if (rectifies || stays_finite) value = limit_for_half(d, to, value, rectifies, stays_finite);
    if (integral) value = round_to_integral(d, working, value, static_cast<Rounding>(*integral));
    if (to.is_float())
      return saturate_if(d, saturates, to, flush_if(d, flush && to == kF32, to, convert_float(d, to, value, rounding)));
    if (!integral) d.refuse();
    return float_to_integer(d, to, working, value);
  };
  const Register first = convert(1);
  d.assign(to, to.paired ? join_halves(d, convert(2), first) : first);
}

}  // namespace

void add_convert_opcodes(OpcodeTable& table) { table.insert({"cvt", decode_cvt}); }

}  // namespace quantcheck::sim
