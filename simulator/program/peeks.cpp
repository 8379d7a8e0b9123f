#include "simulator/program/peeks.hpp"

#include <algorithm>
#include <array>

namespace quantcheck::sim {

Peeks::Peeks(const ptx::Function& function) {
  constexpr std::array<std::string_view, 3> kRetrying{"cas", "min", "max"};
  std::vector<const ptx::Operand*> addresses;
  for (const ptx::Statement& statement : function.statements) {
    if (statement.opcode != "atom" || statement.operands.size() < 2 || statement.operands[1].items.empty()) continue;
    if (std::ranges::find_first_of(statement.modifiers, kRetrying) != statement.modifiers.end())
      addresses.push_back(&statement.operands[1]);
  }
  if (addresses.empty()) return;
  for (const ptx::Statement& statement : function.statements) {
    const std::vector<ptx::Operand>& operands = statement.operands;
    const bool copies = (statement.opcode == "mov" || statement.opcode == "cvta") && operands.size() == 2;
    const bool shifts = statement.opcode == "add" && operands.size() == 3 && operands[2].kind == ptx::Operand::kInteger;
    if ((copies || shifts) && operands[1].kind == ptx::Operand::kName)
      derived_.try_emplace(operands[0].name, operands[1].name, operands[1].value + (shifts ? operands[2].value : 0));
  }
  for (const ptx::Operand* address : addresses) retried_.insert(root_of(*address));
}

Peeks::Sum Peeks::root_of(const ptx::Operand& address) const {
  constexpr int kMostSteps = 8;  // A loop's pointer is derived from itself.
  Sum sum{address.items[0].name, address.value};
  for (int step = 0; step < kMostSteps && derived_.contains(sum.first); ++step) {
    const Sum& from = derived_.at(sum.first);
    sum = {from.first, from.second + sum.second};
  }
  return sum;
}

}  // namespace quantcheck::sim
