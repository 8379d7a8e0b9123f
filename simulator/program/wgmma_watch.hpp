// From its issue until a wait covers it, a wgmma claims its registers: nothing may write its operand A, or use its
// accumulators, but another wgmma that goes on adding to them.
//
// Compilers put moves between those registers, which ptxas then removes. So a move passes the claim on to its target.
//
// Triton promotes FP8's sums with additions between a wgmma and its commit, where no wait could cover it, and leaves it
// to ptxas to put one in. That is a warning.
#pragma once

#include "simulator/program/program.hpp"

namespace quantcheck::sim {

// Adds an instruction after each one that may meet such a claim. The program's registers must not be allocated yet.
void watch_wgmma_registers(Program& program);

}  // namespace quantcheck::sim
