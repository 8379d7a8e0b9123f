// What the names in one function stand for: virtual registers, variables and labels.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "simulator/program/peeks.hpp"
#include "simulator/program/program.hpp"

namespace quantcheck::sim {

struct Register {
  std::uint32_t id = 0;
  bool wide = false;
  bool predicate = false;  // Declared as one.
};

struct VirtualRegister {
  enum Role : std::uint8_t { kNamed, kHidden, kTemporary, kConstant, kSpecial };

  Role role = kNamed;
  bool wide = false;
  std::uint64_t constant = 0;
  SpecialRegister special = nullptr;
  bool predicate = false;
  SharedSet points_to = 0;  // Of a constant that is a shared variable's address.
};

struct VariableLocation {
  Space space;
  std::uint64_t address;  // Within that space.
  SharedSet slot = 0;
};

class Symbols {
 public:
  // Variables get their slots in `program` as they are first used.
  Symbols(Program& program, const VariableAddress& address_of);

  Register temporary(bool wide) { return add({VirtualRegister::kTemporary, wide}); }
  Register constant(std::uint64_t bits, bool wide, SharedSet points_to = 0);

  // Each looks from the statement's scope outwards.
  std::optional<Register> find_register(const ptx::Statement& statement, const std::string& name);
  std::optional<VariableLocation> find_variable(const ptx::Statement& statement, const std::string& name);
  [[nodiscard]] std::size_t label(const ptx::Statement& statement, const std::string& name) const;
  [[nodiscard]] std::vector<std::size_t> labels(const ptx::Statement& statement, const std::string& table) const;

  Register hidden(const std::string& name, bool wide) { return named(-1, name, {VirtualRegister::kHidden, wide}); }
  [[nodiscard]] const Peeks& peeks() const { return peeks_; }

  [[nodiscard]] const std::vector<VirtualRegister>& registers() const { return registers_; }

 private:
  Register add(const VirtualRegister& description);
  Register named(int scope, const std::string& name, const VirtualRegister& description);
  VariableLocation locate(const ptx::Variable& variable);

  Program& program_;
  const VariableAddress& address_of_;
  std::vector<VirtualRegister> registers_;
  std::map<std::pair<int, std::string>, Register> named_;
  std::map<std::tuple<std::uint64_t, bool, SharedSet>, Register> constants_;
  std::map<const ptx::Variable*, std::uint64_t> addresses_;
  Peeks peeks_;
};

}  // namespace quantcheck::sim
