// cvt to and from the types that only tensor cores compute with: TF32, the two 8-bit floats, and packed integers.
#include "simulator/instructions/byte_floats.hpp"
#include "simulator/instructions/float_math.hpp"
#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {
namespace {

// .relu. It keeps a NaN.
float rectified(float x, bool rectifies) { return rectifies && x <= 0 ? 0 : x; }

template <class Format>
void convert_byte_floats(Decoder& d) {
  d.require_one_of({"rn"});
  const bool narrows = d.take("satfinite");
  const bool from_singles = d.require_one_of({"f16x2", "f32"}) == 1;
  const Register rectifies = d.constant(d.take("relu") ? 1 : 0);
  d.expect_operands(from_singles ? 3 : 2);
  static constexpr auto kJoin = [](float high, float low, bool relu) {
    return (Format::bits(rectified(high, relu)) << 8) | Format::bits(rectified(low, relu));
  };
  if (from_singles) return d.assign(kB16, d.apply(kJoin, d.source(1, kF32), d.source(2, kF32), rectifies));

  const auto narrow = [](uint32_t pair, bool relu) { return kJoin(Half::value(pair >> 16), Half::value(pair), relu); };
  const auto widen = [](uint32_t pair, bool relu) {
    const float high = rectified(Format::value(pair >> 8), relu);
    const float low = rectified(Format::value(pair), relu);
    return (Half::bits(high) << 16) | Half::bits(low);
  };
  const Register pair = d.source(1, kB32);
  d.assign(kB32, narrows ? d.apply(narrow, pair, rectifies) : d.apply(widen, pair, rectifies));
}

constexpr uint32_t kTf32LastPlace = 1U << 13;

// To nearest, with ties away from zero. No card has this instruction, and these are the steps that ptxas takes for it.
// So a NaN is not made canonical, and .satfinite moves it down by one place, as it does an infinity.
Register round_to_tf32_away(Decoder& d, Register value) {
  const auto round = [](uint32_t bits, bool stays_finite) {
    const auto is_finite = [](uint32_t word) { return (word & ~kFloatSign) < kFloatInfinity; };
    const uint32_t rounded = (is_finite(bits) ? bits + kTf32LastPlace / 2 : bits) & -kTf32LastPlace;
    return stays_finite && !is_finite(rounded) ? rounded - kTf32LastPlace : rounded;
  };
  return d.apply(round, value, d.constant(d.take("satfinite") ? 1 : 0));
}

// To nearest even, or toward zero.
Register round_to_tf32(Decoder& d, Register value) {
  const auto round = [](float x, bool to_nearest, bool relu) {
    const auto bits = std::bit_cast<uint32_t>(rectified(x, relu));
    const uint32_t increment = to_nearest ? kTf32LastPlace / 2 - 1 + bits / kTf32LastPlace % 2 : 0;
    return (x != x ? kCanonicalNan : bits + increment) & -kTf32LastPlace;
  };
  const Register to_nearest = d.constant(d.require_one_of({"rz", "rn"}));
  return d.apply(round, value, to_nearest, d.constant(d.take("relu") ? 1 : 0));
}

void convert_to_tf32(Decoder& d) {
  d.require_one_of({"f32"});
  const Register value = d.source(1, kF32);
  const Register rounded = d.take("rna") ? round_to_tf32_away(d, value) : round_to_tf32(d, value);
  d.expect_operands(2);
  d.assign(kB32, rounded);
}

// Clamps two integers, and shifts them into the low end of a third.
void convert_and_pack(Decoder& d) {
  const int choice = d.require_one_of({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
  const int bits = 2 << (choice / 2);
  for (const char* required : {"sat", "s32"}) d.require_one_of({required});
  const bool has_rest = d.take("b32");
  d.expect_operands(has_rest ? 4 : 3);
  Register packed = has_rest ? d.source(3, kB32) : d.constant(0);
  const auto append = [](uint32_t rest, int32_t value, int32_t lowest, uint32_t width) {
    const int32_t mask = (1 << width) - 1;
    return (rest << width) | (std::clamp(value, lowest, lowest + mask) & mask);
  };
  for (const int operand : {1, 2})
    packed = d.apply(append, packed, d.source(operand, kB32), d.constant(choice % 2 == 0 ? 0 : -(1 << (bits - 1))),
                     d.constant(bits));
  d.assign(kB32, packed);
}

}  // namespace

bool decode_narrow_cvt(Decoder& d) {
  constexpr std::array<DecodeFunction, 4> kForms{convert_byte_floats<E4M3>, convert_byte_floats<E5M2>, convert_to_tf32,
                                                 convert_and_pack};
  const std::optional<int> form = d.take_one_of({"e4m3x2", "e5m2x2", "tf32", "pack"});
  if (form) kForms.at (*form)(d);
  return form.has_value();
}

}  // namespace quantcheck::sim
