// cvt to and from the types that only tensor cores compute with: TF32, the two 8-bit floats, and packed integers.
#include "simulator/instructions/float_math.hpp"
#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {
namespace {

// E4M3 has no infinity, and only one NaN of each sign.
template <int kFractionBits>
struct ByteFloat {
  static constexpr int kLeastExponent = 2 - (1 << (6 - kFractionBits));
  static constexpr uint32_t kLargest = kFractionBits == 3 ? 0x7e : 0x7b;
  static constexpr uint32_t kSign = 0x80;
  static constexpr uint32_t kNan = 0x7f;

  static float value(uint32_t byte) {
    const uint32_t magnitude = byte & kNan;
    const int field = static_cast<int>(magnitude >> kFractionBits);
    const uint32_t digits = magnitude - (std::max(field - 1, 0) << kFractionBits);
    float result = std::ldexp(static_cast<float>(digits), kLeastExponent + std::max(field - 1, 0) - kFractionBits);
    if (magnitude > kLargest) result = magnitude == kLargest + 1 && magnitude != kNan ? INFINITY : NAN;
    return (byte & kSign) != 0 ? -result : result;
  }

  // To nearest, and no further than the largest finite value.
  static uint32_t bits(float x) {
    if (x != x) return kNan;
    const float magnitude = std::min(std::abs(x), value(kLargest));
    const int exponent = std::max(std::ilogb(magnitude), kLeastExponent);
    const auto digits = static_cast<uint32_t>(std::nearbyint(std::ldexp(magnitude, kFractionBits - exponent)));
    return (((exponent - kLeastExponent) << kFractionBits) + digits) | (std::signbit(x) ? kSign : 0);
  }
};

template <class Format>
void convert_byte_floats(Decoder& d) {
  d.require_one_of({"rn"});
  const bool narrows = d.take("satfinite");
  const bool from_singles = d.require_one_of({"f16x2", "f32"}) == 1;
  d.expect_operands(from_singles ? 3 : 2);
  if (from_singles) {
    return d.assign(kB16, d.apply([](float a, float b) { return (Format::bits(a) << 8) | Format::bits(b); },
                                  d.source(1, kF32), d.source(2, kF32)));
  }
  const auto narrow = [](uint32_t pair) {
    return (Format::bits(Half::value(pair >> 16)) << 8) | Format::bits(Half::value(pair));
  };
  const auto widen = [](uint32_t pair) {
    return (Half::bits(Format::value(pair >> 8)) << 16) | Half::bits(Format::value(pair));
  };
  d.assign(kB32, narrows ? d.apply(narrow, d.source(1, kB32)) : d.apply(widen, d.source(1, kB32)));
}

// To nearest, with ties away from zero.
void convert_to_tf32(Decoder& d) {
  for (const char* required : {"rna", "f32"}) d.require_one_of({required});
  d.expect_operands(2);
  const auto round = [](float x) {
    constexpr uint32_t kLastPlace = 1U << 13;
    return (x != x ? kCanonicalNan : std::bit_cast<uint32_t>(x) + kLastPlace / 2) & -kLastPlace;
  };
  d.assign(kB32, d.apply(round, d.source(1, kF32)));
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
  constexpr std::array<DecodeFunction, 4> kForms{convert_byte_floats<ByteFloat<3>>, convert_byte_floats<ByteFloat<2>>,
                                                 convert_to_tf32, convert_and_pack};
  const std::optional<int> form = d.take_one_of({"e4m3x2", "e5m2x2", "tf32", "pack"});
  if (form) kForms.at (*form)(d);
  return form.has_value();
}

}  // namespace quantcheck::sim
