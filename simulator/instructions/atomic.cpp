// atom and red. The lanes of one instruction take their turns in lane order.
#include <algorithm>

#include "simulator/instructions/float_math.hpp"
#include "simulator/instructions/memory_order.hpp"
#include "simulator/machine/cluster_memory.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

struct AtomicOperands {
  uint64_t old;
  uint64_t value;
  uint64_t replacement;  // Only for cas.
  Space space;
};

template <class T, class Combine>
void update_lanes(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  using Lane = LaneOf<T>;
  const LaneMask undefined_operands = warp.undefined_lanes(instruction.source(1), sizeof(T) == sizeof(uint64_t));
  warp.memory().update(warp.request(instruction, lanes, sizeof(T)), [&](int lane, Space space, Guesses old) {
    if (space == Space::kLocal) {
      throw Abort(warp.log().make("bad_address_space", warp.place(instruction, lane_bit(lane)),
                                  "atomics reach only global and shared memory, and this address is in local memory"));
    }
    if (old.value != old.twin) warp.start_twin();
    const auto step = [&](RegisterFile registers, uint64_t before) -> uint64_t {
      const AtomicOperands operands{before, static_cast<T>(registers.at<Lane>(instruction.source(1))[lane]),
                                    static_cast<T>(registers.at<Lane>(instruction.last_source())[lane]), space};
      registers.at<Lane>(instruction.result())[lane] = before;
      return static_cast<T>(Combine()(operands));
    };
    const uint64_t value = step(warp.registers(), old.value);
    if (warp.is_strict() && (old.value != old.twin || has_lane(undefined_operands, lane))) {
      step(warp.twin(), old.twin);
      return Guesses{value, static_cast<T>(~value)};
    }
    return Guesses{value, warp.has_twin() ? step(warp.twin(), old.twin) : value};
  });
}

template <class Combine>
Effect atomic_effect(Type type, Combine /*combine*/) {
  if (type.bits == 16) return update_lanes<uint16_t, Combine>;
  return type.is_wide() ? update_lanes<uint64_t, Combine> : update_lanes<uint32_t, Combine>;
}

using Operands = const AtomicOperands&;

// In global memory, unlike shared, fp32 atomics flush subnormals.
uint64_t add_floats(Operands x) {
  const auto flush = [&](float value) { return x.space == Space::kShared ? value : flush_subnormal(value); };
  return to_lane(flush(flush(from_lane<float>(x.old)) + flush(from_lane<float>(x.value))));
}

template <class Format>
uint64_t add_half_pairs(Operands x) {
  const auto half = [&](int shift) {
    return Format::bits(Format::value(x.old >> shift) + Format::value(x.value >> shift)) << shift;
  };
  return half(0) | half(16);
}

Effect floating_sum(Decoder& d, Type type) {
  d.require_one_of({"add"});
  if (type.is_half()) d.require_one_of({"noftz"});
  if (type.kind == Type::kBFloat) return atomic_effect(type, [](Operands x) { return add_half_pairs<BFloat>(x); });
  if (type.is_half()) return atomic_effect(type, [](Operands x) { return add_half_pairs<Half>(x); });
  if (type == kF32) return atomic_effect(type, [](Operands x) { return add_floats(x); });
  return atomic_effect(type, [](Operands x) { return to_lane(from_lane<double>(x.old) + from_lane<double>(x.value)); });
}

template <class T>
Effect extreme(Type type, bool smallest) {
  if (smallest)
    return atomic_effect(type, [](Operands x) { return std::min(static_cast<T>(x.old), static_cast<T>(x.value)); });
  return atomic_effect(type, [](Operands x) { return std::max(static_cast<T>(x.old), static_cast<T>(x.value)); });
}

Effect integer_update(Decoder& d, Type type) {
  if (d.take("add")) return atomic_effect(type, [](Operands x) { return x.old + x.value; });
  if (d.take("and")) return atomic_effect(type, [](Operands x) { return x.old & x.value; });
  if (d.take("or")) return atomic_effect(type, [](Operands x) { return x.old | x.value; });
  if (d.take("xor")) return atomic_effect(type, [](Operands x) { return x.old ^ x.value; });
  if (d.take("exch")) return atomic_effect(type, [](Operands x) { return x.value; });
  if (d.take("inc")) return atomic_effect(type, [](Operands x) { return x.old >= x.value ? 0 : x.old + 1; });
  if (d.take("dec"))
    return atomic_effect(type, [](Operands x) { return x.old == 0 || x.old > x.value ? x.value : x.old - 1; });
  const bool smallest = d.require_one_of({"max", "min"}) == 1;
  if (!type.is_signed()) return extreme<uint64_t>(type, smallest);
  return type.is_wide() ? extreme<int64_t>(type, smallest) : extreme<int32_t>(type, smallest);
}

// Each element is an atomic of its own, but the whole must be aligned.
void emit_vector_atomic(Decoder& d, const AccessModifiers& modifiers, Effect effect, Type type, std::size_t count) {
  const int at = d.opcode() == "atom" ? 1 : 0;
  d.expect_elements(at + 1, count);
  const Address address = d.address(at, modifiers.space);
  const Effect require_alignment = [](const Instruction& instruction, Warp& warp, LaneMask lanes) {
    const uint32_t bytes = *warp.registers().at<uint32_t>(instruction.source(1));
    const Request request = warp.request(instruction, lanes, 1);
    if (const LaneMask culprits = lanes & lanes_where([&](int lane) { return request.addresses[lane] % bytes != 0; }))
      throw Abort(warp.log().make("misaligned", warp.place(instruction, culprits),
                                  fmt::format("an atomic of {} bytes is misaligned", bytes)));
  };
  emit_access(d, {.space = modifiers.space}, require_alignment, address, {}, {d.constant(count * type.bytes())});
  Decoder::Registers old;
  for (std::size_t i = 0; i < count; ++i) {
    old.push_back(d.temporary());
    emit_access(d, modifiers, effect, {address.base, address.offset + i * type.bytes()}, {old.back()},
                {d.source(d.elements(at + 1)[i], type)});
  }
  if (at == 0) return;
  d.expect_elements(0, count);
  for (std::size_t i = 0; i < count; ++i) d.assign(d.elements(0)[i], type, old[i]);
}

void decode_atomic(Decoder& d) {
  if (d.take("async")) return decode_async_store(d);
  AccessModifiers modifiers = take_access_modifiers(d);
  modifiers.strength = modifiers.scope;
  const Type type = d.take_type();
  const bool compares = d.take("cas");
  if (type.bits < 16) d.refuse();
  Effect effect = atomic_effect(type, [](Operands x) { return x.old == x.value ? x.replacement : x.old; });
  if (!compares) effect = type.is_float() ? floating_sum(d, type) : integer_update(d, type);

  const bool returns = d.opcode() == "atom";
  const int address = returns ? 1 : 0;
  d.expect_operands(address + (compares ? 3 : 2) + modifiers.hint_operands);
  if (const std::optional<int> vector = d.take_one_of({"v2", "v4", "v8"})) {
    if (!type.is_float() || type.is_wide()) d.refuse();
    return emit_vector_atomic(d, modifiers, effect, type, 2 << *vector);
  }
  Decoder::Registers sources{d.source(address + 1, type)};
  if (compares) sources.push_back(d.source(address + 2, type));
  const Register old = d.temporary(type.is_wide());
  emit_access(d, modifiers, effect, d.address(address, modifiers.space), {old}, sources);
  if (returns) d.assign(type, old);
}

}  // namespace

void add_atomic_opcodes(OpcodeTable& table) { table.insert({{"atom", decode_atomic}, {"red", decode_atomic}}); }

}  // namespace quantcheck::sim
