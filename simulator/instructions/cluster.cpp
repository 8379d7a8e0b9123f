// A cluster's addresses and its barrier, and the registers that the warps of a block hand to each other.
#include "simulator/machine/cluster.hpp"

#include "simulator/instructions/matrix.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

// Either a generic address, or one in shared::cluster of either width.
void decode_mapa(Decoder& d) {
  d.take("shared::cluster");
  const Type type = d.take_type();
  d.expect_operands(3);
  d.assign(type, for_width(type, [&]<class T>() {
             return d.apply([](T address, uint32_t rank) { return static_cast<T>(with_rank(address, rank)); },
                            d.source(1, type), d.source(2, kB32));
           }));
}

void decode_getctarank(Decoder& d) {
  d.take("shared::cluster");
  d.take_type();
  d.expect_operands(2);
  d.assign(kB32, d.apply([](uint32_t address) { return rank_of_shared(address); }, d.source(1, kB32)));
}

template <bool kIsRelaxed>
void arrive_in_cluster(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  warp.cluster().barrier().arrive(warp.place(instruction, lanes), lanes, kIsRelaxed);
}

void wait_for_cluster(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (warp.cluster().barrier().holds(warp.place(instruction, lanes), lanes)) warp.sleep(Warp::Wait::kClusterBarrier);
}

void pass_cluster_barrier(const Instruction& /*instruction*/, Warp& warp, LaneMask lanes) {
  warp.cluster().barrier().pass(warp.index(), lanes);
}

// The immediate is the new count.
template <bool kIncreases>
void set_registers(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  if (!warp.program().resources.moves_registers) return;
  const auto count = static_cast<int>(instruction.immediate);
  if (!warp.cluster().block_of(warp).set_registers(warp.place(instruction, lanes), count, kIncreases))
    warp.sleep(Warp::Wait::kRegisters);
}

void decode_setmaxnreg(Decoder& d) {
  constexpr uint64_t kMostRegisters = 256;
  const bool increases = d.require_one_of({"dec", "inc"}) == 1;
  for (const char* required : {"sync", "aligned", "u32"}) d.require_one_of({required});
  d.expect_operands(1);
  if (d.literal(0) > kMostRegisters) d.malformed("a thread has at most 256 registers");
  emit_warp_wide(d, [](const Instruction&, Warp&, LaneMask) {}, 0, {});
  Instruction& change = d.emit_effect(increases ? set_registers<true> : set_registers<false>, {}, {});
  change.step = Step::kWaiting;
  change.immediate = d.literal(0);
}

}  // namespace

void decode_cluster_barrier(Decoder& d) {
  d.take("aligned");
  d.expect_operands(0);
  if (d.require_one_of({"arrive", "wait"}) == 0) {
    const bool is_relaxed = d.take_one_of({"release", "relaxed"}) == 1;
    d.emit_effect(is_relaxed ? arrive_in_cluster<true> : arrive_in_cluster<false>, {}, {});
    return;
  }
  d.take("acquire");
  d.emit_effect(wait_for_cluster, {}, {}).step = Step::kWaiting;
  d.emit_effect(pass_cluster_barrier, {}, {});
}

void add_cluster_opcodes(OpcodeTable& table) {
  table.insert({{"mapa", decode_mapa}, {"getctarank", decode_getctarank}, {"setmaxnreg", decode_setmaxnreg}});
}

}  // namespace quantcheck::sim
