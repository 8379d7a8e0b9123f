// Where a kernel's shared variables lie.
//
// ptxas packs those that the kernel uses in the order of their declarations, each with only the alignment that it
// declares. The simulator does the same, and then moves each by a multiple of 1 KiB. So an address is as well or as
// badly aligned as on a GPU, and still fits 16 bits, but an access that runs off a variable lands in a gap. One that
// jumps the gap is found as shared_pointers.hpp says.
//
//   ptxas:      |left|right|dynamic ...
//   simulator:  |  gap  |left|  gap  |right|  gap  |dynamic ...
#pragma once

#include <string>
#include <vector>

#include "simulator/ptx/syntax.hpp"

namespace quantcheck::sim {

struct SharedSlot {
  std::string name;
  const ptx::Variable* variable;  // Null for dynamic shared memory, which all extern arrays are.
  std::uint64_t address;
};

// Has a bit for each of some slots. Where there are more slots than bits, several share one.
using SharedSet = std::uint64_t;
constexpr SharedSet set_of_slot(std::size_t index) { return SharedSet{1} << (index % 64); }

std::vector<SharedSlot> lay_out_shared_memory(const ptx::Module& module, const ptx::Function& function);

}  // namespace quantcheck::sim
