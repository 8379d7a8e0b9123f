// Rounding modes, .ftz and .sat, and the step between 16-bit floats and fp32.
#pragma once

#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {

// In the order of the modifiers rn, rz, rm and rp.
enum class Rounding : uint8_t { kNearest, kZero, kDown, kUp };

std::optional<Rounding> take_rounding(Decoder& d);

// Brackets one operation with a change of the host's rounding mode.
void set_rounding(Decoder& d, Rounding rounding);

template <class Operation>
Register with_rounding(Decoder& d, Rounding rounding, Operation operation) {
  if (rounding == Rounding::kNearest) return operation();
  set_rounding(d, rounding);
  const Register result = operation();
  set_rounding(d, Rounding::kNearest);
  return result;
}

// Subnormals of the type become zeros of the same sign. PTX never does that to fp64, but for two approximations.
Register flush_if(Decoder& d, bool flush, Type type, Register value);
Register saturate_if(Decoder& d, bool saturates, Type type, Register value);

// One 16-bit float, from the low or the high half of a register.
Register half_to_float(Decoder& d, Type type, Register value, bool high = false);
Register float_to_half(Decoder& d, Type type, Register value, Rounding rounding);
Register join_halves(Decoder& d, Register low, Register high);

}  // namespace quantcheck::sim
