// The control flow of a decoded kernel.
#pragma once

#include <map>
#include <vector>

#include "simulator/program/instruction.hpp"

namespace quantcheck::sim {

struct BasicBlock {
  std::uint32_t first = 0;
  std::uint32_t last = 0;
  std::vector<std::uint32_t> predecessors;
};

std::vector<BasicBlock> find_basic_blocks(const std::vector<Instruction>& code);

enum class Side : std::uint8_t { kBefore, kAfter };

// Puts each of `added` beside the instruction at its key, within that one's basic block.
void insert_instructions(std::vector<Instruction>& code, const std::multimap<std::uint32_t, Instruction>& added,
                         Side side);

}  // namespace quantcheck::sim
