#include "simulator/program/basic_blocks.hpp"

namespace quantcheck::sim {

std::vector<BasicBlock> find_basic_blocks(const std::vector<Instruction>& code) {
  std::vector<bool> starts_block(code.size() + 1);
  starts_block[0] = true;
  for (std::size_t i = 0; i < code.size(); ++i) {
    if (code[i].step == Step::kBranch) starts_block[code[i].immediate] = true;
    if (code[i].ends_basic_block()) starts_block[i + 1] = true;
  }
  std::vector<BasicBlock> blocks;
  std::vector<std::uint32_t> block_at(code.size());
  for (std::uint32_t i = 0; i < code.size(); ++i) {
    if (starts_block[i]) blocks.push_back({.first = i});
    blocks.back().last = i;
    block_at[i] = blocks.size() - 1;
  }
  for (std::uint32_t b = 0; b < blocks.size(); ++b) {
    const Instruction& end = code[blocks[b].last];
    if (end.step == Step::kBranch) blocks[block_at[end.immediate]].predecessors.push_back(b);
    if (end.may_fall_through()) blocks[b + 1].predecessors.push_back(b);
  }
  return blocks;
}

void insert_instructions(std::vector<Instruction>& code, const std::multimap<std::uint32_t, Instruction>& added,
                         Side side) {
  std::vector<Instruction> longer;
  std::vector<std::size_t> new_starts;
  auto next = added.begin();
  for (std::uint32_t i = 0; i < code.size(); ++i) {
    new_starts.push_back(longer.size());
    if (side == Side::kAfter) longer.push_back(code[i]);
    for (; next != added.end() && next->first == i; ++next) longer.push_back(next->second);
    if (side == Side::kBefore) longer.push_back(code[i]);
  }
  for (Instruction& instruction : longer) {
    if (instruction.step == Step::kBranch) instruction.immediate = new_starts[instruction.immediate];
  }
  code = std::move(longer);
}

}  // namespace quantcheck::sim
