#include "simulator/instructions/memory_order.hpp"

#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {

AccessModifiers take_access_modifiers(Decoder& d) {
  AccessModifiers modifiers{.space = d.take_space()};
  modifiers.releases = d.take_one_of({"release", "acq_rel"}).has_value();
  if (d.take_one_of({"cta", "gpu", "sys"}) == 0) modifiers.scope = Strength::kBlock;
  if (d.take_one_of({"volatile", "relaxed", "acquire"}) || modifiers.releases) modifiers.strength = modifiers.scope;
  modifiers.hint_operands = d.take("L2::cache_hint") ? 1 : 0;
  d.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  d.take_one_of({"nc", "weak"});
  d.drop_with_prefix("L1::");
  d.drop_with_prefix("L2::");
  return modifiers;
}

void emit_fence(Decoder& d, Strength scope) {
  // Values need nothing: a block's writes are committed before any of its ordered accesses.
  const Effect fence = [](const Instruction& instruction, Warp& warp, LaneMask) {
    warp.checks().on_fence(warp.index(), instruction.strength);
  };
  d.emit_effect(fence, {}, {}).strength = scope;
}

void emit_access(Decoder& d, const AccessModifiers& modifiers, Effect effect, const Address& address,
                 const Decoder::Registers& results, Decoder::Registers sources) {
  if (modifiers.releases) emit_fence(d, modifiers.scope);
  sources.insert(sources.begin(), address.base);
  Instruction& instruction = d.emit_effect(effect, results, sources);
  instruction.space = modifiers.space;
  instruction.strength = modifiers.strength;
  instruction.immediate = address.offset;
  if (modifiers.strength >= Strength::kBlock &&
      (modifiers.space == Space::kGlobal || modifiers.space == Space::kGeneric))
    instruction.step = Step::kOrdered;
}

}  // namespace quantcheck::sim
