// Branches, exits and barriers.
#include "simulator/instructions/opcodes.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

void decode_bra(Decoder& d) {
  d.take("uni");
  d.expect_operands(1);
  d.emit(Step::kBranch, {}, {}).immediate = d.label(0);
}

// As one guarded branch for each target.
void decode_brx(Decoder& d) {
  d.require_one_of({"idx"});
  d.take("uni");
  d.expect_operands(2);
  const Register index = d.source(0, kB32);
  const std::vector<std::size_t> targets = d.labels(1);
  for (std::size_t i = 0; i < targets.size(); ++i)
    d.emit_branch_if(d.apply([](uint32_t a, uint32_t b) { return a == b; }, index, d.constant(i)), targets[i]);
  d.emit_effect(
      [](const Instruction& instruction, Warp& warp, LaneMask lanes) {
        throw Abort(warp.log().make("out_of_bounds", warp.place(instruction, lanes), "a jump table has no such entry"));
      },
      {}, {});
}

void decode_griddepcontrol(Decoder& d) {
  if (d.take("wait")) {
    const Effect end_wait = [](const Instruction&, Warp& warp, LaneMask) {
      warp.checks().order().on_dependency_met(warp.index());
    };
    d.emit_effect(end_wait, {}, {}).step = Step::kDependency;
    return;
  }
  d.require_one_of({"launch_dependents"});
  d.emit_effect(
      [](const Instruction&, Warp& warp, LaneMask) { warp.checks().order().on_dependents_released(warp.index()); }, {},
      {});
  // The warp pauses, so that the next launch really can start before this one goes on.
  d.emit_effect([](const Instruction&, Warp&, LaneMask) {}, {}, {}).step = Step::kOrdered;
}

// ret and exit.
void decode_exit(Decoder& d) {
  d.take("uni");
  d.expect_operands(0);
  d.emit(Step::kExit, {}, {});
}

void raise_trap(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  throw Abort(warp.log().make("trap", warp.place(instruction, lanes), "the kernel stopped itself with 'trap'"));
}

void decode_trap(Decoder& d) { d.emit_effect(raise_trap, {}, {}); }

// The simulator has no time, and a sleep of zero is within the documented range.
void decode_nanosleep(Decoder& d) {
  d.take_type();
  d.expect_operands(1);
}

void synchronise_lanes(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const uint32_t* members = warp.registers().at<uint32_t>(instruction.last_source());
  while (lanes != 0) {
    const int lane = first_lane(lanes);
    // Lanes that have exited count as having arrived.
    warp.checks().order().on_warp_sync(warp.index(), members[lane] | ~warp.live_lanes());
    lanes &= ~(members[lane] | lane_bit(lane));
  }
}

BarrierMode take_barrier_mode(Decoder& d) {
  if (d.take("sync")) return BarrierMode::kSync;
  if (d.take("arrive")) return BarrierMode::kArrive;
  d.require_one_of({"red"});
  constexpr std::array kReductions{BarrierMode::kCount, BarrierMode::kAll, BarrierMode::kAny};
  return kReductions[d.require_one_of({"popc", "and", "or"})];
}

// bar and barrier. The sources are the barrier's number, its thread count (0 for the whole block) and a vote.
void decode_barrier(Decoder& d) {
  if (d.take("warp")) {
    d.require_one_of({"sync"});
    d.expect_operands(1);
    d.emit_effect(synchronise_lanes, {}, {d.source(0, kB32)}).step = Step::kWarpSync;
    return;
  }
  if (d.take("cluster")) return decode_cluster_barrier(d);
  d.take("cta");
  const bool aligned = d.take("aligned") || d.opcode() == "bar";
  const BarrierMode mode = take_barrier_mode(d);
  const bool reduces = mode != BarrierMode::kSync && mode != BarrierMode::kArrive;
  const Type type = reduces ? d.take_type() : kB32;
  d.finish();
  const int number = reduces ? 1 : 0;
  const bool counted = d.operand_count() > (reduces ? 3 : 1);
  const Register result = d.temporary();
  d.emit(Step::kBarrier, {result},
         {d.source(number, kB32), counted ? d.source(number + 1, kB32) : d.constant(0),
          reduces ? d.source(d.operand_count() - 1, kPred) : d.constant(0)})
      .immediate = static_cast<uint64_t>(mode);
  d.last().aligned = aligned;
  if (reduces) d.assign(type, result);
}

}  // namespace

void add_control_opcodes(OpcodeTable& table) {
  table.insert({{"bra", decode_bra},
                {"brx", decode_brx},
                {"griddepcontrol", decode_griddepcontrol},
                {"ret", decode_exit},
                {"exit", decode_exit},
                {"trap", decode_trap},
                {"nanosleep", decode_nanosleep},
                {"bar", decode_barrier},
                {"barrier", decode_barrier}});
}

}  // namespace quantcheck::sim
