#include "simulator/instructions/float_modifiers.hpp"

#include <cfenv>

#include "simulator/instructions/float_math.hpp"

namespace quantcheck::sim {
namespace {

void change_host_rounding(const Instruction& instruction, RegisterFile /*registers*/, LaneMask /*lanes*/) {
  constexpr std::array kHostModes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  std::fesetround(kHostModes[instruction.immediate]);
}

// Takes the nearest value, and steps to its neighbour if that lies on the wrong side.
template <class Format>
uint32_t round_directed(float x, Rounding rounding) {
  const uint32_t nearest = Format::bits(x);
  const bool outward = rounding == (x < 0 ? Rounding::kDown : Rounding::kUp);
  const float excess = std::abs(Format::value(nearest)) - std::abs(x);
  if (outward) return excess < 0 ? nearest + 1 : nearest;
  return excess > 0 ? nearest - 1 : nearest;
}

template <class Format>
Register narrow_float(Decoder& d, Register value, Rounding rounding) {
  if (rounding == Rounding::kNearest) return d.apply([](float x) { return Format::bits(x); }, value);
  return d.apply([](float x, uint32_t mode) { return round_directed<Format>(x, static_cast<Rounding>(mode)); }, value,
                 d.constant(static_cast<uint32_t>(rounding)));
}

}  // namespace

std::optional<Rounding> take_rounding(Decoder& d) {
  const std::optional<int> choice = d.take_one_of({"rn", "rz", "rm", "rp"});
  return choice ? std::optional(static_cast<Rounding>(*choice)) : std::nullopt;
}

void set_rounding(Decoder& d, Rounding rounding) {
  d.emit_compute(change_host_rounding, {}, {}).immediate = static_cast<uint64_t>(rounding);
}

Register flush_if(Decoder& d, bool flush, Type type, Register value) {
  if (!flush) return value;
  if (type == kF32) return d.apply([](float x) { return flush_subnormal(x); }, value);
  if (type.kind != Type::kFloat || type.is_wide()) d.refuse();
  return d.apply(
      [](uint32_t pair) {
        constexpr uint32_t kMagnitude = kHalfSign - 1;
        const uint32_t low = (pair & Half::kInfinity) == 0 ? kMagnitude : 0;
        const uint32_t high = ((pair >> 16) & Half::kInfinity) == 0 ? kMagnitude << 16 : 0;
        return pair & ~(low | high);
      },
      value);
}

Register saturate_if(Decoder& d, bool saturates, Type type, Register value) {
  if (!saturates) return value;
  if (type.kind != Type::kFloat) d.refuse();
  if (!type.is_half())
    return for_float(type, [&]<class T>() { return d.apply([](T x) { return saturate(x); }, value); });
  return d.apply(
      [](uint32_t pair) {
        return Half::bits(saturate(Half::value(pair))) | (Half::bits(saturate(Half::value(pair >> 16))) << 16);
      },
      value);
}

Register half_to_float(Decoder& d, Type type, Register value, bool high) {
  if (high) value = d.apply([](uint32_t pair) { return pair >> 16; }, value);
  if (type.kind == Type::kBFloat) return d.apply([](uint32_t bits) { return bits << 16; }, value);
  return d.apply([](uint32_t bits) { return Half::value(bits); }, value);
}

Register float_to_half(Decoder& d, Type type, Register value, Rounding rounding) {
  return type.kind == Type::kBFloat ? narrow_float<BFloat>(d, value, rounding) : narrow_float<Half>(d, value, rounding);
}

Register join_halves(Decoder& d, Register low, Register high) {
  return d.apply([](uint16_t a, uint32_t b) { return a | (b << 16); }, low, high);
}

}  // namespace quantcheck::sim
