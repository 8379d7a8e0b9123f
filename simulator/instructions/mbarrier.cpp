// mbarrier, the barriers in shared memory behind cuda::barrier and the pipelines of bulk copies.
#include "simulator/instructions/opcodes.hpp"
#include "simulator/machine/cluster.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

// An instruction's strength is kWeak if it is relaxed.
enum BarrierSource : uint8_t { kBarrierAddress, kBarrierOperand };

// What an arrival returns, and a wait can be given.
struct BarrierState {
  uint32_t phase;
  uint32_t pending;
};

Request barrier_request(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  warp.require_defined(instruction, lanes, kBarrierOperand, "is given to an mbarrier");
  const Request request = warp.request(instruction, lanes, sizeof(uint64_t));
  const LaneMask elsewhere =
      lanes & lanes_where([&](int lane) { return base_of_space(request.addresses[lane]) != kSharedBase; });
  if (elsewhere == 0) return request;
  throw Abort(warp.log().make("bad_address_space", warp.place(instruction, elsewhere),
                              "an mbarrier must lie in shared memory", request.addresses[first_lane(elsewhere)]));
}

// Calls use(barrier, lanes) for each barrier that the lanes name.
template <class Use>
void for_each_barrier(const Instruction& instruction, Warp& warp, LaneMask lanes, Use use) {
  Request request = barrier_request(instruction, warp, lanes);
  for (; lanes != 0; lanes &= ~request.lanes) {
    const uint64_t address = request.addresses[first_lane(lanes)];
    request.lanes = lanes & lanes_where([&](int lane) { return request.addresses[lane] == address; });
    use(warp.cluster().memory_barriers().find(request), request.lanes);
  }
}

const uint32_t* barrier_operands(const Instruction& instruction, Warp& warp) {
  return warp.registers().at<uint32_t>(instruction.source(kBarrierOperand));
}

template <class Lane>
void give_results(const Instruction& instruction, Warp& warp, LaneMask lanes, const Lanes<Lane>& results) {
  warp.write_results(instruction, lanes,
                     [&](RegisterFile file, bool) { std::ranges::copy(results, file.at<Lane>(instruction.result())); });
}

void initialise_barriers(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  warp.cluster().memory_barriers().initialise(barrier_request(instruction, warp, lanes),
                                              barrier_operands(instruction, warp));
}

void invalidate_barriers(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  for_each_barrier(instruction, warp, lanes, [](MemoryBarrier& barrier, LaneMask) { barrier.is_valid = false; });
}

// The operand is the number of arrivals, or with kExpects the bytes that one arrival expects.
template <bool kDrops, bool kExpects>
void arrive_at_barriers(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  MemoryBarriers& barriers = warp.cluster().memory_barriers();
  const uint32_t* operands = barrier_operands(instruction, warp);
  Lanes<uint64_t> states{};
  for_each_barrier(instruction, warp, lanes, [&](MemoryBarrier& barrier, LaneMask arriving) {
    warp.checks().order().arrive(barrier.arriving, warp.index(), instruction.strength == Strength::kWeak);
    for_each_lane(arriving, [&](int lane) {
      const Place place = warp.place(instruction, lane_bit(lane));
      states[lane] = std::bit_cast<uint64_t>(BarrierState{barrier.phase, static_cast<uint32_t>(barrier.pending)});
      if (kExpects) barriers.expect_bytes(barrier, place, operands[lane]);
      barriers.arrive(barrier, place, kExpects ? 1 : operands[lane], kDrops);
    });
  });
  give_results(instruction, warp, lanes, states);
}

// The copies land at once, so the barrier's count need not go up and down for them.
void arrive_after_copies(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const Epoch end = warp.copies().hand_over(warp.memory(), warp.checks().order(), warp.index(), lanes);
  for_each_barrier(instruction, warp, lanes, [&](MemoryBarrier& barrier, LaneMask) {
    barrier.arriving.seen.clock.advance(end.agent, end.time + 1);
  });
  arrive_at_barriers<false, false>(instruction, warp, lanes);
}

template <bool kCompletes>
void count_bytes(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  MemoryBarriers& barriers = warp.cluster().memory_barriers();
  const uint32_t* bytes = barrier_operands(instruction, warp);
  for_each_barrier(instruction, warp, lanes, [&](MemoryBarrier& barrier, LaneMask counting) {
    warp.checks().order().arrive(barrier.arriving, warp.index(), true);
    for_each_lane(counting, [&](int lane) {
      if (kCompletes) return barriers.complete_bytes(barrier, bytes[lane]);
      barriers.expect_bytes(barrier, warp.place(instruction, lane_bit(lane)), bytes[lane]);
    });
  });
}

// Lanes that find the phase unfinished get their answer, and then sleep rather than spin.
template <bool kByParity>
void test_barriers(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const uint32_t* phases = barrier_operands(instruction, warp);
  Lanes<uint32_t> have_ended{};
  for_each_barrier(instruction, warp, lanes, [&](MemoryBarrier& barrier, LaneMask testing) {
    const LaneMask passing = testing & lanes_where([&](int lane) {
                               return kByParity ? ((barrier.phase - barrier.first_phase) ^ phases[lane]) % 2 != 0
                                                : barrier.phase != phases[lane];
                             });
    for_each_lane(passing, [&](int lane) { have_ended[lane] = 1; });
    if (passing != 0) warp.cluster().memory_barriers().pass(barrier, warp.index());
    if (passing == testing) return;
    barrier.pollers[warp.index()] = warp.place(instruction, testing & ~passing);
    warp.sleep(Warp::Wait::kPhase);
  });
  give_results(instruction, warp, lanes, have_ended);
}

// Scopes are not told apart: CUTLASS arrives at other blocks' barriers with the default one, which is its own block.
Instruction& emit_barrier_effect(Decoder& d, Effect effect, int address_operand, const Decoder::Registers& results,
                                 Register operand) {
  const Space space = d.take_space();
  d.require_one_of({"b64"});
  d.take_one_of({"cta", "cluster"});
  d.take_one_of({"relaxed", "release", "acquire"});
  d.finish();
  const Address address = d.address(address_operand, space);
  Instruction& instruction = d.emit_effect(effect, results, {address.base, operand});
  instruction.space = space;
  instruction.immediate = address.offset;
  return instruction;
}

void decode_barrier_arrival(Decoder& d, bool drops) {
  constexpr std::array<Effect, 4> kEffects{arrive_at_barriers<false, false>, arrive_at_barriers<false, true>,
                                           arrive_at_barriers<true, false>, arrive_at_barriers<true, true>};
  const Effect effect = kEffects[(drops ? 2 : 0) + (d.take("expect_tx") ? 1 : 0)];
  const Strength strength = d.has("relaxed") ? Strength::kWeak : Strength::kCluster;
  d.take("noComplete");
  const Register count = d.operand_count() > 2 ? d.source(2, kB32) : d.constant(1);
  const Register state = d.temporary(true);
  emit_barrier_effect(d, effect, 1, {state}, count).strength = strength;
  d.assign(kB64, state);
}

// A try_wait may have a last operand, which says how long it may block.
void decode_barrier_test(Decoder& d) {
  const bool by_parity = d.take("parity");
  const Register has_ended = d.temporary();
  const Register phase = by_parity ? d.source(2, kB32) : d.narrow(d.source(2, kB64));
  emit_barrier_effect(d, by_parity ? test_barriers<true> : test_barriers<false>, 1, {has_ended}, phase).step =
      Step::kWaiting;
  d.assign(kPred, has_ended);
}

void decode_mbarrier(Decoder& d) {
  if (const std::optional<int> arrival = d.take_one_of({"arrive", "arrive_drop"}))
    return decode_barrier_arrival(d, arrival == 1);
  if (d.take_one_of({"test_wait", "try_wait"})) return decode_barrier_test(d);
  if (d.take("pending_count")) {
    d.require_one_of({"b64"});
    return d.assign(
        kB32, d.apply([](uint64_t state) { return std::bit_cast<BarrierState>(state).pending; }, d.source(1, kB64)));
  }
  constexpr std::array<Effect, 4> kEffects{invalidate_barriers, initialise_barriers, count_bytes<false>,
                                           count_bytes<true>};
  const int action = d.require_one_of({"inval", "init", "expect_tx", "complete_tx"});
  emit_barrier_effect(d, kEffects[action], 0, {}, action == 0 ? d.constant(0) : d.source(1, kB32));
}

}  // namespace

void decode_copies_arrive(Decoder& d) {
  d.require_one_of({"arrive"});
  const Register count = d.constant(d.take("noinc") ? 1 : 0);
  emit_barrier_effect(d, arrive_after_copies, 0, {d.temporary(true)}, count).strength = Strength::kBlock;
}

void decode_barrier_fence(Decoder& d) {
  for (const char* required : {"release", "cluster"}) d.require_one_of({required});
  d.expect_operands(0);
  const Effect fence = [](const Instruction&, Warp& warp, LaneMask) {
    warp.cluster().memory_barriers().release_setups(warp.index());
  };
  d.emit_effect(fence, {}, {});
}

void add_mbarrier_opcodes(OpcodeTable& table) { table.insert({"mbarrier", decode_mbarrier}); }

}  // namespace quantcheck::sim
