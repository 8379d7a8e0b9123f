#include "simulator/program/coverage.hpp"

#include <span>

#include "simulator/program/program.hpp"

namespace quantcheck::sim {

CoverageSummary Coverage::summarise(const Program& program) const {
  // Without the exit that compile() appends.
  const std::span code(program.code.data(), program.code.size() - 1);
  std::vector<bool> is_target(program.code.size());
  for (const Instruction& instruction : code) {
    if (instruction.step == Step::kBranch) is_target[instruction.immediate] = true;
  }
  CoverageSummary summary;
  bool ran = false;
  for (std::size_t i = 0; i < code.size(); ++i) {
    const bool follows_control = i == 0 || code[i - 1].ends_basic_block();
    if (!follows_control && !is_target[i]) continue;
    ran = reached_[i] || (ran && !follows_control);
    ++summary.blocks;
    if (ran) continue;
    summary.missed.push_back(program.source_of(code[i].statement));
    summary.missed_blocks.push_back(summary.blocks);
  }
  return summary;
}

}  // namespace quantcheck::sim
