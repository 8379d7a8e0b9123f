// A kernel, ready to run.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "simulator/finding.hpp"
#include "simulator/program/coverage.hpp"
#include "simulator/program/instruction.hpp"
#include "simulator/program/shared_layout.hpp"
#include "simulator/program/special_registers.hpp"
#include "simulator/ptx/syntax.hpp"

namespace quantcheck::sim {

struct VariableSlot {
  std::string name;
  std::uint64_t size = 0;
};

struct SpecialSlot {
  SpecialRegister value;
  std::uint32_t offset;
};

// A constant register that holds the address of a shared variable.
struct SharedAddressSlot {
  std::uint32_t offset;
  bool wide;
};

// What an instruction does with registers that a wgmma may have claimed (wgmma_watch.hpp). Each has a number.
struct RegisterWatch {
  enum Kind : std::uint8_t { kComputation, kMove, kProduct, kPromotion };

  Kind kind = kComputation;
  std::vector<std::uint32_t> read;  // By a wgmma: its operand A.
  std::vector<std::uint32_t> written;
};

struct Program {
  std::string name;  // Demangled, without its parameters.
  const ptx::Module* module = nullptr;
  const ptx::Function* function = nullptr;
  std::shared_ptr<const ptx::Function> linked;  // Owns `function`, if the entry makes calls.

  std::vector<Instruction> code;
  std::vector<Lanes<std::uint32_t>> initial_registers;  // Constants, and zeros.
  std::vector<SpecialSlot> specials;
  std::vector<SharedAddressSlot> shared_addresses;
  std::vector<RegisterWatch> watches;
  std::size_t watched_registers = 0;
  // Variable i of a space is in window i of that space.
  std::vector<VariableSlot> parameters;
  std::vector<VariableSlot> local;
  std::vector<SharedSlot> shared;       // By rising address.
  std::vector<SharedSet> meant_shared;  // By statement: the slots that its address may point to, or 0 for any.
  Resources resources;
  std::vector<Caching> caching;                  // By statement.
  bool releases_dependents = false;              // It has a griddepcontrol.launch_dependents.
  std::map<std::uint32_t, Finding> unsupported;  // By statement; raised only if a thread gets there.

  mutable Coverage coverage;
  mutable std::set<std::string> harmful_writes;  // The source lines of writes whose races were seen to matter.

  [[nodiscard]] std::string source_of(std::uint32_t statement) const;
};

// Gives the device address of one of the module's global or constant variables.
using VariableAddress = std::function<std::uint64_t(const ptx::Variable&)>;

// The module must outlive the result.
Program compile(const ptx::Module& module, const ptx::Function& entry, const VariableAddress& address_of);

std::string readable_name(const std::string& symbol);
std::string demangled(const std::string& symbol);

}  // namespace quantcheck::sim
