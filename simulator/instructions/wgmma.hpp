// The effects that a wgmma statement becomes, by which program/wgmma_watch.cpp knows them.
//
// It has more accumulators than an instruction has operands. So several instructions name them, as their results, and
// then one makes the product in place. No thread can see that result before the wait that covers it.
#pragma once

#include <span>

#include "simulator/program/instruction.hpp"

namespace quantcheck::sim {

void bind_accumulators(const Instruction& instruction, Warp& warp, LaneMask lanes);
void issue_wgmma(const Instruction& instruction, Warp& warp, LaneMask lanes);
void commit_wgmma(const Instruction& instruction, Warp& warp, LaneMask lanes);
void wait_for_wgmma(const Instruction& instruction, Warp& warp, LaneMask lanes);

// Of an instruction that issues one. Empty if A is in shared memory.
std::span<const std::uint32_t> operand_a_of(const Instruction& instruction);

}  // namespace quantcheck::sim
