// The control flow of a decoded kernel.
#pragma once

#include <vector>

#include "simulator/program/instruction.hpp"

namespace quantcheck::sim {

struct BasicBlock {
  std::uint32_t first = 0;
  std::uint32_t last = 0;
  std::vector<std::uint32_t> predecessors;
};

std::vector<BasicBlock> find_basic_blocks(const std::vector<Instruction>& code);

}  // namespace quantcheck::sim
