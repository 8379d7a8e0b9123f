// Makes one function of an entry and all that it calls, so that warps need no call stack.
//
// An ordinary call gets a copy of its function. A recursive or indirect one jumps to the copy that all such calls at
// that depth share, which jumps back through a table. Arguments and results live in local memory, one set for each
// depth.
#pragma once

#include "simulator/ptx/syntax.hpp"

namespace quantcheck::sim {

constexpr int kMostCallDepth = 64;

// The calls that remain are `call.external NAME, {RESULTS}, {ARGUMENTS}`, `call.too_deep` and `call.stray`.
ptx::Function expand_calls(const ptx::Module& module, const ptx::Function& entry);

}  // namespace quantcheck::sim
