#pragma once

#include "simulator/program/symbols.hpp"

namespace quantcheck::sim {

// Replaces virtual register numbers by offsets, and fills in the program's initial and special registers.
// nvcc gives almost every value a register of its own; sharing them by liveness keeps a warp in the L1 cache.
void allocate_registers(Program& program, const std::vector<VirtualRegister>& registers);

}  // namespace quantcheck::sim
