// Which shared variables an access can mean.
//
// Shared addresses are small, so a stray index can carry a pointer from one variable into another. The address alone
// would then pass. But it can only mean a variable whose address went into its computation.
#pragma once

#include "simulator/program/symbols.hpp"

namespace quantcheck::sim {

// By statement. The program's registers must not be allocated yet.
std::vector<SharedSet> trace_shared_pointers(const Program& program, const std::vector<VirtualRegister>& registers);

}  // namespace quantcheck::sim
