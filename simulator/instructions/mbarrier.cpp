// The barriers in shared memory behind cuda::barrier and cuda::pipeline. Their layout is opaque, so this one is ours.
#include <cstring>

#include "simulator/instructions/memory_order.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

struct MemoryBarrier {
  uint64_t pending : 24;
  uint64_t expected : 24;
  uint64_t phase : 16;
};

enum BarrierSource : uint8_t { kBarrierAddress, kBarrierOperand };

// change(barrier, operand) returns the lane's result.
template <class Change>
void change_barriers(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const Request request = warp.request(instruction, lanes, sizeof(MemoryBarrier));
  Lanes<uint64_t> results{};
  warp.memory().update(request, [&](int lane, Space, Guesses old) {
    if (old.value != old.twin)
      throw Abort(warp.log().make("bad_barrier", warp.place(instruction, lane_bit(lane)),
                                  "the mbarrier was never initialised"));
    auto barrier = std::bit_cast<MemoryBarrier>(old.value);
    results[lane] = Change()(barrier, warp.registers().at<uint64_t>(instruction.source(kBarrierOperand))[lane]);
    return Guesses{std::bit_cast<uint64_t>(barrier), std::bit_cast<uint64_t>(barrier)};
  });
  warp.write_results(instruction, lanes, [&](RegisterFile file, bool) {
    std::ranges::copy(results, file.at<uint64_t>(instruction.result()));
  });
}

template <bool kDrops>
struct Arrive {
  uint64_t operator()(MemoryBarrier& barrier, uint64_t count) const {
    const auto before = std::bit_cast<uint64_t>(barrier);
    barrier.expected -= kDrops ? count : 0;
    barrier.pending -= count;
    if (barrier.pending == 0) barrier = {barrier.expected, barrier.expected, static_cast<uint16_t>(barrier.phase + 1)};
    return before;
  }
};

template <bool kByParity>
struct HasEnded {
  uint64_t operator()(MemoryBarrier& barrier, uint64_t state) const {
    return (kByParity ? (barrier.phase ^ state) & 1 : barrier.phase ^ std::bit_cast<MemoryBarrier>(state).phase) != 0
               ? 1
               : 0;
  }
};

void initialise_barriers(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  Payload payload;
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t count = warp.registers().at<uint32_t>(instruction.source(kBarrierOperand))[lane];
    const MemoryBarrier barrier{count, count, 0};
    std::memcpy(&payload.data[lane * sizeof(barrier)], &barrier, sizeof(barrier));
  }
  warp.memory().store(warp.request(instruction, lanes, sizeof(MemoryBarrier)), payload);
}

AccessModifiers take_barrier_modifiers(Decoder& d, bool releases) {
  AccessModifiers modifiers = take_access_modifiers(d);
  d.require_one_of({"b64"});
  modifiers.strength = modifiers.scope = Strength::kBlock;
  modifiers.releases = releases;
  return modifiers;
}

Register emit_barrier_change(Decoder& d, const AccessModifiers& modifiers, Effect effect, int address,
                             Register operand) {
  const Register result = d.temporary(true);
  emit_access(d, modifiers, effect, d.address(address, modifiers.space), {result},
              {operand.wide ? operand : d.widen(operand, false)});
  return result;
}

void decode_mbarrier(Decoder& d) {
  enum Action : uint8_t { kInit, kInvalidate, kArrive, kDrop, kTest, kTry };
  const auto action =
      static_cast<Action>(d.require_one_of({"init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait"}));
  const AccessModifiers modifiers = take_barrier_modifiers(d, action == kArrive || action == kDrop);
  if (action == kInvalidate) return;
  if (action == kInit)
    return emit_access(d, modifiers, initialise_barriers, d.address(0, modifiers.space), {}, {d.source(1, kB32)});
  if (modifiers.releases) {
    d.take("noComplete");
    d.finish();
    const Register count = d.operand_count() > 2 ? d.source(2, kB32) : d.constant(1);
    return d.assign(
        kB64,
        emit_barrier_change(
            d, modifiers, action == kDrop ? change_barriers<Arrive<true>> : change_barriers<Arrive<false>>, 1, count));
  }
  const bool by_parity = d.take("parity");
  const Effect test = by_parity ? change_barriers<HasEnded<true>> : change_barriers<HasEnded<false>>;
  d.assign(kPred, d.narrow(emit_barrier_change(d, modifiers, test, 1, d.source(2, by_parity ? kB32 : kB64))));
}

}  // namespace

// The copies arrive at once, so the barrier's count need not go up and down for them.
void decode_copies_arrive(Decoder& d) {
  d.require_one_of({"arrive"});
  const bool counts = d.take("noinc");
  const AccessModifiers modifiers = take_barrier_modifiers(d, true);
  d.emit_effect([](const Instruction&, Warp& warp, LaneMask lanes) { warp.copies().deliver_all(warp.memory(), lanes); },
                {}, {});
  emit_barrier_change(d, modifiers, change_barriers<Arrive<false>>, 0, d.constant(counts ? 1 : 0));
}

void add_mbarrier_opcodes(OpcodeTable& table) { table.insert({"mbarrier", decode_mbarrier}); }

}  // namespace quantcheck::sim
