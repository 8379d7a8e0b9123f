#include "simulator/program/shared_layout.hpp"

#include <algorithm>

#include "simulator/program/program.hpp"

namespace quantcheck::sim {
namespace {

constexpr std::uint64_t kGapUnit = kKiB;  // No access or swizzle needs more alignment.
constexpr std::uint64_t kShortAddresses = 64 * kKiB;
constexpr std::uint64_t kLeastDynamicAlignment = 16;

std::uint64_t aligned_up(std::uint64_t offset, std::uint64_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

void collect_names(const ptx::Operand& operand, std::set<std::string_view>& names) {
  if (operand.kind == ptx::Operand::kName) names.insert(operand.name);
  for (const ptx::Operand& item : operand.items) collect_names(item, names);
}

// The function's own come before the module's.
std::vector<const ptx::Variable*> used_shared_variables(const ptx::Module& module, const ptx::Function& function) {
  std::set<std::string_view> names;
  for (const ptx::Statement& statement : function.statements) {
    for (const ptx::Operand& operand : statement.operands) collect_names(operand, names);
  }
  std::vector<const ptx::Variable*> used;
  const auto add = [&](const std::vector<ptx::Variable>& variables) {
    for (const ptx::Variable& variable : variables) {
      if (variable.space == Space::kShared && names.contains(variable.name)) used.push_back(&variable);
    }
  };
  for (const ptx::Scope& scope : function.scopes) add(scope.variables);
  add(module.variables);
  return used;
}

}  // namespace

std::vector<SharedSlot> lay_out_shared_memory(const ptx::Module& module, const ptx::Function& function) {
  std::vector<SharedSlot> slots;
  std::uint64_t end = 0;
  std::uint64_t dynamic_alignment = 0;
  for (const ptx::Variable* variable : used_shared_variables(module, function)) {
    if (variable->external) {
      dynamic_alignment = std::max({dynamic_alignment, variable->alignment, kLeastDynamicAlignment});
      continue;
    }
    const std::uint64_t start = aligned_up(end, variable->alignment);
    slots.push_back({fmt::format("shared '{}'", readable_name(variable->name)), variable, start});
    end = start + variable->size;
    if (end > kMiB)
      malformed_ptx(0, "no GPU has room for the variable '{}' of {} bytes", variable->name, variable->size);
  }

  // Dynamic shared memory may need all the short addresses that are left. Without it the gaps get them.
  std::uint64_t gap = kGapUnit;
  if (dynamic_alignment != 0) {
    slots.push_back({"dynamic shared memory", nullptr, aligned_up(end, dynamic_alignment)});
  } else if (end < kShortAddresses && !slots.empty()) {
    gap = std::max(kGapUnit, (kShortAddresses - end) / slots.size() / kGapUnit * kGapUnit);
  }
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i].address += kGapUnit + i * gap;
  return slots;
}

}  // namespace quantcheck::sim
