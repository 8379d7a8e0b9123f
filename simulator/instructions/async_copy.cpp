// cp.async with its groups and waits, and the cache hints that go with it.
#include "simulator/instructions/memory_order.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

enum CopySource : uint8_t { kSharedAddress, kGlobalAddress, kGlobalOffset, kBytesToRead };

// Adds the first bytes of some lanes' sources to a payload whose other bytes stay zero.
void read_partially(Warp& warp, Request from, const uint32_t* counts, Payload& payload) {
  const int size = std::exchange(from.size, 1);
  const LaneMask misaligned =
      lanes_where([&](int lane) { return counts[lane] != 0 && from.addresses[lane] % size != 0; });
  if (const LaneMask culprits = from.lanes & misaligned) {
    const int lane = first_lane(culprits);
    throw Abort(warp.log().make("misaligned", {from.warp * kLanes + lane, from.statement},
                                fmt::format("the source of a cp.async of {} bytes is misaligned", size),
                                from.addresses[lane]));
  }
  for (uint32_t i = 0; (from.lanes &= lanes_where([&](int lane) { return counts[lane] > i; })) != 0; ++i) {
    Payload bytes;
    warp.memory().load(from, bytes);
    if (bytes.has_twin && !std::exchange(payload.has_twin, true)) payload.twin = payload.data;
    for_each_lane(from.lanes, [&](int lane) {
      payload.data[lane * size + i] = bytes.data[lane];
      payload.twin[lane * size + i] = bytes.guess(true)[lane];
      ++from.addresses[lane];
    });
  }
}

template <int kSize>
void issue_copy(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const uint32_t* counts = warp.registers().at<uint32_t>(instruction.source(kBytesToRead));
  if (const LaneMask excessive = lanes & lanes_where([&](int lane) { return counts[lane] > kSize; })) {
    throw Abort(warp.log().make(
        "out_of_bounds", warp.place(instruction, excessive),
        fmt::format("a cp.async of {} bytes is told to read {}", kSize, counts[first_lane(excessive)])));
  }
  const LaneMask whole = lanes & lanes_where([&](int lane) { return counts[lane] == kSize; });
  const uint64_t offset = *warp.registers().at<uint64_t>(instruction.source(kGlobalOffset));
  Request from = warp.request(instruction, whole, kSize, kGlobalAddress, Space::kGlobal, offset);
  Payload payload;
  warp.memory().load(from, payload);
  from.lanes = lanes & ~whole;
  if (from.lanes != 0) read_partially(warp, from, counts, payload);
  warp.copies().issue(warp.memory(), warp.request(instruction, lanes, kSize), payload);
}

void commit_copies(const Instruction& /*instruction*/, Warp& warp, LaneMask lanes) { warp.copies().commit(lanes); }
void wait_for_copies(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  warp.copies().wait(warp.memory(), warp.checks().order(), warp.index(), lanes, instruction.immediate);
}

void decode_copy_issue(Decoder& d) {
  if (d.take_space() != Space::kShared || d.take_space() != Space::kGlobal) d.refuse();
  const AccessModifiers modifiers = take_access_modifiers(d);
  const int own_operands = d.operand_count() - modifiers.hint_operands;
  d.finish();
  const uint64_t size = d.literal(2);
  if ((size != 4 && size != 8 && size != kMaxAccessBytes) || own_operands > 4)
    d.malformed("it must copy 4, 8 or 16 bytes");
  Register count = own_operands == 4 ? d.source(3, kB32) : d.constant(size);
  // A predicate there means "read nothing".
  if (count.predicate)
    count = d.apply([](uint32_t skips, uint32_t bytes) { return skips != 0 ? 0 : bytes; }, count, d.constant(size));
  const Address to = d.address(0, Space::kShared);
  const Address from = d.address(1, Space::kGlobal);
  const std::array<Effect, 3> effects{issue_copy<4>, issue_copy<8>, issue_copy<kMaxAccessBytes>};
  emit_access(d, {.space = Space::kShared, .caching = modifiers.caching}, effects.at(size / 8), to, {},
              {from.base, d.constant(from.offset, true), count});
}

void decode_cp(Decoder& d) {
  d.require_one_of({"async"});
  if (d.take("bulk")) return decode_bulk_copy(d);
  if (d.take("mbarrier")) return decode_copies_arrive(d);
  const std::optional<int> control = d.take_one_of({"commit_group", "wait_group", "wait_all"});
  if (!control) return decode_copy_issue(d);
  const bool counted = control == 1;
  d.expect_operands(counted ? 1 : 0);
  if (!counted) d.emit_effect(commit_copies, {}, {});
  if (control == 0) return;
  d.emit(Step::kYield, {}, {});  // A copy takes long, and the other warps run meanwhile.
  d.emit_effect(wait_for_copies, {}, {}).immediate = counted ? d.literal(0) : 0;
}

// A policy is opaque, and changes no value.
void decode_createpolicy(Decoder& d) {
  d.drop_with_prefix("");
  d.assign(kB64, d.constant(0, true));
}

void decode_prefetch(Decoder& d) {
  d.take_space();
  d.take("tensormap");
  d.drop_with_prefix("L1");
  d.drop_with_prefix("L2");
}

}  // namespace

void add_async_copy_opcodes(OpcodeTable& table) {
  table.insert({{"cp", decode_cp}, {"createpolicy", decode_createpolicy}, {"prefetch", decode_prefetch}});
}

}  // namespace quantcheck::sim
