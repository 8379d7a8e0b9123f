// What the simulator needs of a module's machine code, which is an ELF file.
#pragma once

#include <map>
#include <string>

#include "simulator/machine/card.hpp"

namespace quantcheck::sim {

struct Cubin {
  std::map<std::string, Resources, std::less<>> entries;
  // Of each __device__ and __constant__ variable, in its section.
  std::map<std::string, std::uint64_t, std::less<>> variable_offsets;
};

// Throws an Abort if it is damaged.
Cubin read_cubin(std::string_view file);

}  // namespace quantcheck::sim
