// On a GPU, a register that a thread has not written holds garbage. Here it is followed as uninitialised memory is.
#pragma once

#include "simulator/program/symbols.hpp"

namespace quantcheck::sim {

// Finds the reads that some path reaches before any write, and adds instructions that look whether a lane took such a
// path. All other reads cost nothing.
void watch_unwritten_registers(std::vector<Instruction>& code, Symbols& symbols);

}  // namespace quantcheck::sim
