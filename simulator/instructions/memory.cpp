// Loads, stores and fences.
#include <cstring>

#include "simulator/instructions/memory_order.hpp"
#include "simulator/machine/cluster_memory.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

template <class T, int kCount>
struct SpreadToRegisters {
  static void run(const Instruction& instruction, RegisterFile registers, const std::byte* payload) {
    using Item [[gnu::may_alias]] = T;
    const auto* items = reinterpret_cast<const Item*>(payload);
    std::array<LaneOf<T>*, kCount> results;
    for (int i = 0; i < kCount; ++i) results[i] = registers.at<LaneOf<T>>(instruction.result(i));
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < kCount; ++i) results[i][lane] = to_lane<T>(items[lane * kCount + i]);
    }
  }
};

template <class T, int kCount>
struct BroadcastToRegisters {
  static void run(const Instruction& instruction, RegisterFile registers, const std::byte* payload) {
    std::array<T, kCount> items;
    std::memcpy(items.data(), payload, sizeof(items));
    for (int i = 0; i < kCount; ++i)
      std::fill_n(registers.at<LaneOf<T>>(instruction.result(i)), kLanes, to_lane<T>(items[i]));
  }
};

template <class T, int kCount>
struct CollectFromRegisters {
  static void run(const Instruction& instruction, RegisterFile registers, std::byte* payload) {
    using Item [[gnu::may_alias]] = T;
    auto* items = reinterpret_cast<Item*>(payload);
    std::array<const LaneOf<T>*, kCount> sources;
    for (int i = 0; i < kCount; ++i) sources[i] = registers.at<LaneOf<T>>(instruction.source(1 + i));
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < kCount; ++i) items[lane * kCount + i] = from_lane<T>(sources[i][lane]);
    }
  }
};

template <class T, int kCount>
void load_lanes(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  static const auto spread = compiled<SpreadToRegisters<T, kCount>>();
  static const auto broadcast = compiled<BroadcastToRegisters<T, kCount>>();
  Payload payload;
  warp.memory().load(warp.request(instruction, lanes, sizeof(T) * kCount), payload);
  if (payload.has_twin) warp.start_twin();
  warp.write_results(instruction, lanes, [&](RegisterFile registers, bool is_twin) {
    const auto to_registers = payload.uniform ? broadcast : spread;
    to_registers(instruction, registers, payload.guess(is_twin).data());
  });
}

template <class T, int kCount>
void store_lanes(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  static const auto collect = compiled<CollectFromRegisters<T, kCount>>();
  Payload payload;
  collect(instruction, warp.registers(), payload.data.data());
  payload.has_twin = warp.has_twin();
  if (payload.has_twin) collect(instruction, warp.twin(), payload.twin.data());
  warp.memory().store(warp.request(instruction, lanes, sizeof(T) * kCount), payload);
}

// Calls choose<T, kCount>() with the unsigned type of the right size.
template <class Choose>
Effect for_access(Decoder& d, Type type, int count, Choose choose) {
  if (type == kPred || type.bytes() * count > kMaxAccessBytes) d.refuse();
  const auto with_count = [&]<class T>() -> Effect {
    if (count == 1) return choose.template operator()<T, 1>();
    if constexpr (4 * sizeof(T) <= kMaxAccessBytes) {
      if (count == 4) return choose.template operator()<T, 4>();
    }
    return choose.template operator()<T, 2>();
  };
  if (type.bits == 8) return with_count.template operator()<uint8_t>();
  if (type.bits == 16) return with_count.template operator()<uint16_t>();
  return type.is_wide() ? with_count.template operator()<uint64_t>() : with_count.template operator()<uint32_t>();
}

int take_vector_length(Decoder& d, int operand) {
  const std::optional<int> choice = d.take_one_of({"v2", "v4"});
  const int length = choice ? 2 << *choice : 1;
  d.finish();
  d.expect_elements(operand, length);
  return length;
}

void decode_ld(Decoder& d) {
  AccessModifiers modifiers = take_access_modifiers(d);
  if (modifiers.strength == Strength::kWeak && d.is_peek(1)) modifiers.strength = Strength::kPeek;
  const Type type = d.take_type();
  const int count = take_vector_length(d, 0);
  d.expect_operands(2 + modifiers.hint_operands);
  Decoder::Registers values;
  for (int i = 0; i < count; ++i) values.push_back(d.temporary(type.is_wide()));
  const Effect effect =
      for_access(d, type, count, []<class T, int kCount>() -> Effect { return load_lanes<T, kCount>; });
  emit_access(d, modifiers, effect, d.address(1, modifiers.space), values, {});
  for (int i = 0; i < count; ++i)
    d.assign(d.elements(0)[i], type, type.is_signed() ? d.extend(values[i], type) : values[i]);
}

void decode_st(Decoder& d) {
  if (d.take("async")) return decode_async_store(d);
  const AccessModifiers modifiers = take_access_modifiers(d);
  const Type type = d.take_type();
  const int count = take_vector_length(d, 1);
  d.expect_operands(2 + modifiers.hint_operands);
  const Address address = d.address(0, modifiers.space);
  Decoder::Registers values;
  for (const ptx::Operand& element : d.elements(1)) values.push_back(d.source(element, type));
  const Effect effect =
      for_access(d, type, count, []<class T, int kCount>() -> Effect { return store_lanes<T, kCount>; });
  emit_access(d, modifiers, effect, address, {}, values);
}

// membar and fence.
void decode_fence(Decoder& d) {
  if (d.take("proxy")) return decode_proxy_fence(d);
  if (d.take("mbarrier_init")) return decode_barrier_fence(d);
  const bool only_acquires = d.take("acquire");
  const bool only_releases = d.take("release");
  d.take_one_of({"sc", "acq_rel"});
  const Strength scope = take_scope(d);
  d.expect_operands(0);
  if (!only_releases) emit_acquire(d, scope);
  if (!only_acquires) emit_release(d, scope);
}

}  // namespace

void add_memory_opcodes(OpcodeTable& table) {
  table.insert(
      {{"ld", decode_ld}, {"ldu", decode_ld}, {"st", decode_st}, {"membar", decode_fence}, {"fence", decode_fence}});
}

}  // namespace quantcheck::sim
