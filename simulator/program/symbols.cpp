#include "simulator/program/symbols.hpp"

#include <algorithm>
#include <charconv>

#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

// "%r12" is declared by itself, or by "%r<13>".
const ptx::RegisterDeclaration* find_declaration(const ptx::Scope& scope, std::string_view name) {
  if (const auto single = scope.registers.find(name); single != scope.registers.end()) return &single->second;
  for (std::size_t split = name.find_last_not_of("0123456789") + 1; split < name.size(); ++split) {
    const auto family = scope.registers.find(std::string(name.substr(0, split)) + "<>");
    std::uint64_t number = 0;
    const bool parsed = std::from_chars(name.begin() + split, name.end(), number).ec == std::errc();
    if (family != scope.registers.end() && parsed && number < family->second.count) return &family->second;
  }
  return nullptr;
}

const ptx::Variable* find_named(const std::vector<ptx::Variable>& variables, const std::string& name) {
  const auto found = std::ranges::find(variables, name, &ptx::Variable::name);
  return found == variables.end() ? nullptr : &*found;
}

std::uint64_t add_slot(std::vector<VariableSlot>& slots, VariableSlot slot) {
  constexpr std::size_t kMaxSlots = (std::uint64_t{1} << (32 - kVariableShift)) - 2;
  if (slot.size > window_capacity(kVariableShift) || slots.size() == kMaxSlots) {
    abort_with(QC_SIM_BAD_INPUT, "malformed_ptx", "no GPU has room for the variable '{}' of {} bytes", slot.name,
               slot.size);
  }
  slots.push_back(std::move(slot));
  return window_address(slots.size() - 1, kVariableShift);
}

}  // namespace

Symbols::Symbols(Program& program, const VariableAddress& address_of)
    : program_(program), address_of_(address_of), peeks_(*program.function) {
  program.shared = lay_out_shared_memory(*program.module, *program.function);
  for (const ptx::Variable& parameter : program.function->parameters) {
    addresses_[&parameter] =
        add_slot(program.parameters, {fmt::format("parameter {}", program.parameters.size()), parameter.size});
  }
}

Register Symbols::add(const VirtualRegister& description) {
  registers_.push_back(description);
  return {static_cast<std::uint32_t>(registers_.size() - 1), description.wide};
}

Register Symbols::named(int scope, const std::string& name, const VirtualRegister& description) {
  const auto [entry, is_new] = named_.try_emplace({scope, name});
  if (is_new) entry->second = add(description);
  return entry->second;
}

Register Symbols::constant(std::uint64_t bits, bool wide, SharedSet points_to) {
  if (!wide) bits = static_cast<std::uint32_t>(bits);
  const auto [entry, is_new] = constants_.try_emplace({bits, wide, points_to});
  if (is_new)
    entry->second = add({.role = VirtualRegister::kConstant, .wide = wide, .constant = bits, .points_to = points_to});
  return entry->second;
}

std::optional<Register> Symbols::find_register(const ptx::Statement& statement, const std::string& name) {
  const std::vector<ptx::Scope>& scopes = program_.function->scopes;
  const std::string_view base = std::string_view(name).substr(0, name.find('.'));
  for (int scope = statement.scope; scope >= 0; scope = scopes[scope].parent) {
    const ptx::RegisterDeclaration* declaration = find_declaration(scopes[scope], base);
    if (declaration == nullptr) continue;
    if (!declaration->type || base != name)
      unsupported("the kind of register '{}' in '{}'", name, statement.spelling());
    const bool predicate = declaration->type == kPred;
    Register found = named(scope, name, {.wide = declaration->type->is_wide(), .predicate = predicate});
    found.predicate = predicate;
    return found;
  }
  if (const SpecialRegister special = find_special_register(name)) {
    return named(-1, name, {.role = VirtualRegister::kSpecial, .special = special});
  }
  if (is_unsupported_special_register(name)) unsupported("the special register {}", name);
  return std::nullopt;
}

std::optional<VariableLocation> Symbols::find_variable(const ptx::Statement& statement, const std::string& name) {
  const std::vector<ptx::Scope>& scopes = program_.function->scopes;
  for (int scope = statement.scope; scope >= 0; scope = scopes[scope].parent) {
    if (const ptx::Variable* variable = find_named(scopes[scope].variables, name)) return locate(*variable);
  }
  if (const ptx::Variable* variable = find_named(program_.function->parameters, name)) return locate(*variable);
  if (const ptx::Variable* variable = find_named(program_.module->variables, name)) return locate(*variable);
  if (const auto address = program_.module->function_address(name)) return VariableLocation{Space::kGlobal, *address};
  return std::nullopt;
}

VariableLocation Symbols::locate(const ptx::Variable& variable) {
  if (variable.space == Space::kShared) {
    const ptx::Variable* wanted = variable.external ? nullptr : &variable;
    const auto slot = std::ranges::find(program_.shared, wanted, &SharedSlot::variable);
    return {Space::kShared, slot->address, set_of_slot(slot - program_.shared.begin())};
  }
  if (const auto known = addresses_.find(&variable); known != addresses_.end()) return {variable.space, known->second};
  std::uint64_t address = 0;
  if (variable.space == Space::kLocal) {
    address = add_slot(program_.local, {"the thread's local memory", variable.size});
  } else if (variable.space == Space::kParameter) {
    unsupported("the parameter '{}', which no call takes", variable.name);
  } else {
    address = address_of_(variable);
  }
  addresses_[&variable] = address;
  return {variable.space, address};
}

std::size_t Symbols::label(const ptx::Statement& statement, const std::string& name) const {
  const std::vector<ptx::Scope>& scopes = program_.function->scopes;
  for (int scope = statement.scope; scope >= 0; scope = scopes[scope].parent) {
    if (const auto found = scopes[scope].labels.find(name); found != scopes[scope].labels.end()) return found->second;
  }
  malformed_ptx(statement.ptx_line, "the label '{}' is not defined", name);
}

std::vector<std::size_t> Symbols::labels(const ptx::Statement& statement, const std::string& table) const {
  const std::vector<ptx::Scope>& scopes = program_.function->scopes;
  for (int scope = statement.scope; scope >= 0; scope = scopes[scope].parent) {
    const auto found = scopes[scope].jump_tables.find(table);
    if (found == scopes[scope].jump_tables.end()) continue;
    std::vector<std::size_t> targets;
    for (const std::string& name : found->second) targets.push_back(label(statement, name));
    return targets;
  }
  malformed_ptx(statement.ptx_line, "the jump table '{}' is not defined", table);
}

}  // namespace quantcheck::sim
