#include "simulator/instructions/memory_order.hpp"

#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {

Strength take_scope(Decoder& d) {
  if (d.take("cta")) return Strength::kBlock;
  if (d.take("cluster")) return Strength::kCluster;
  d.take_one_of({"gl", "gpu", "sys"});
  return Strength::kDevice;
}

AccessModifiers take_access_modifiers(Decoder& d) {
  AccessModifiers modifiers{.space = d.take_space()};
  const bool does_both = d.take("acq_rel");
  modifiers.releases = does_both || d.take("release");
  modifiers.acquires = does_both || d.take("acquire");
  modifiers.scope = take_scope(d);
  if (d.take_one_of({"volatile", "relaxed"}) || modifiers.releases || modifiers.acquires)
    modifiers.strength = modifiers.scope;
  modifiers.hint_operands = d.take("L2::cache_hint") ? 1 : 0;
  if (d.take_one_of({"cg", "cv"})) modifiers.caching = Caching::kBeyondL1;
  if (d.take("nc") || d.opcode() == "ldu") modifiers.caching = Caching::kReadOnly;
  d.take_one_of({"ca", "cs", "lu", "wb", "wt"});
  d.take("weak");
  d.drop_with_prefix("L1::");
  d.drop_with_prefix("L2::");
  return modifiers;
}

void emit_release(Decoder& d, Strength scope) {
  // Values need nothing: a block's writes are committed before any of its ordered accesses.
  const Effect fence = [](const Instruction& instruction, Warp& warp, LaneMask) {
    warp.checks().order().on_release(warp.index(), instruction.strength);
  };
  d.emit_effect(fence, {}, {}).strength = scope;
}

// Within a block nothing is stale, as its threads share their L1 cache.
void emit_acquire(Decoder& d, Strength scope) {
  const Effect fence = [](const Instruction&, Warp& warp, LaneMask) { warp.checks().order().on_acquire(warp.index()); };
  if (scope == Strength::kDevice) d.emit_effect(fence, {}, {});
}

void emit_access(Decoder& d, const AccessModifiers& modifiers, Effect effect, const Address& address,
                 const Decoder::Registers& results, Decoder::Registers sources) {
  if (modifiers.releases) emit_release(d, modifiers.scope);
  sources.insert(sources.begin(), address.base);
  Instruction& instruction = d.emit_effect(effect, results, sources);
  instruction.space = modifiers.space;
  instruction.strength = modifiers.strength;
  instruction.caching = modifiers.caching;
  instruction.immediate = address.offset;
  if (modifiers.strength >= Strength::kBlock &&
      (modifiers.space == Space::kGlobal || modifiers.space == Space::kGeneric))
    instruction.step = Step::kOrdered;
  if (modifiers.acquires) emit_acquire(d, modifiers.scope);
}

}  // namespace quantcheck::sim
