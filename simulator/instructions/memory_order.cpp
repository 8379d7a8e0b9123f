#include "simulator/instructions/memory_order.hpp"

#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {

AccessModifiers take_access_modifiers(Decoder& d) {
  AccessModifiers modifiers{.space = d.take_space()};
  modifiers.releases = d.take_one_of({"release", "acq_rel"}).has_value();
  modifiers.strong = d.take_one_of({"volatile", "relaxed", "acquire"}).has_value() || modifiers.releases;
  modifiers.hint_operands = d.take("L2::cache_hint") ? 1 : 0;
  d.take_one_of({"cta", "gpu", "sys"});
  d.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  d.take_one_of({"nc", "weak"});
  d.drop_with_prefix("L1::");
  d.drop_with_prefix("L2::");
  return modifiers;
}

void emit_fence(Decoder& d) {
  // Values need nothing: a block's writes are committed before any of its ordered accesses.
  d.emit_effect([](const Instruction&, Warp& warp, LaneMask) { warp.checks().on_fence(warp.index()); }, {}, {});
}

void emit_access(Decoder& d, const AccessModifiers& modifiers, Effect effect, const Address& address,
                 const Decoder::Registers& results, Decoder::Registers sources) {
  if (modifiers.releases) emit_fence(d);
  sources.insert(sources.begin(), address.base);
  Instruction& instruction = d.emit_effect(effect, results, sources);
  instruction.space = modifiers.space;
  instruction.strong = modifiers.strong;
  instruction.immediate = address.offset;
  if (modifiers.strong && (modifiers.space == Space::kGlobal || modifiers.space == Space::kGeneric))
    instruction.step = Step::kOrdered;
}

}  // namespace quantcheck::sim
