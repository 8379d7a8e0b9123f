// The modifiers that loads, stores and atomics share.
#pragma once

#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {

struct AccessModifiers {
  Space space = Space::kGeneric;
  Strength strength = Strength::kWeak;
  Strength scope = Strength::kDevice;
  bool releases = false;
  bool acquires = false;
  Caching caching = Caching::kInL1;
  int hint_operands = 0;  // A cache policy follows the others. Like every cache hint, it changes no value.
};

Strength take_scope(Decoder& d);  // The device, if it names none.
AccessModifiers take_access_modifiers(Decoder& d);

// The address becomes the first source.
void emit_access(Decoder& d, const AccessModifiers& modifiers, Effect effect, const Address& address,
                 const Decoder::Registers& results, Decoder::Registers sources);

void emit_release(Decoder& d, Strength scope);
void emit_acquire(Decoder& d, Strength scope);

}  // namespace quantcheck::sim
