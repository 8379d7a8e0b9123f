// A parsed PTX module. Nothing here knows what an instruction means.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "simulator/ptx/types.hpp"

namespace quantcheck::sim::ptx {

struct Operand {
  enum Kind : std::uint8_t {
    kName,     // A register, variable or label, plus `value`.
    kInteger,  // `value`
    kFloat32,  // The bits are in `value`.
    kFloat64,
    kAddress,  // [items[0] + value]
    kVector,   // {items}
    kPair,     // items[0] | items[1]
    kList,     // (items), in calls.
  };

  Kind kind = kInteger;
  bool negated = false;
  std::string name;
  std::uint64_t value = 0;
  std::vector<Operand> items;
};

struct Location {
  int file = 0;
  int line = 0;
  int inlined_at = -1;  // In Module::locations.
};

struct Statement {
  std::string opcode;
  std::vector<std::string> modifiers;
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  int scope = 0;
  int ptx_line = 0;
  int location = -1;  // In Module::locations.

  [[nodiscard]] std::string spelling() const;
};

// A word of a variable that starts out as the address of another, or of a function.
struct Relocation {
  std::uint64_t offset;
  std::string symbol;
  std::uint64_t addend;
};

struct Variable {
  std::string name;
  Space space = Space::kGlobal;
  std::uint64_t size = 0;
  std::uint64_t alignment = 1;
  bool external = false;
  std::vector<std::byte> initial;  // Shorter than `size` where the rest is zero.
  std::vector<Relocation> relocations;
  bool has_odd_initialiser = false;  // Such as single bytes of an address.
};

struct RegisterDeclaration {
  std::optional<Type> type;  // Empty for a type that the simulator lacks.
  std::uint64_t count = 0;   // Non-zero for a numbered family such as %r<12>.
};

struct Scope {
  int parent = -1;
  std::map<std::string, RegisterDeclaration, std::less<>> registers;
  std::map<std::string, std::size_t, std::less<>> labels;  // To the statement that follows.
  std::map<std::string, std::vector<std::string>, std::less<>> jump_tables;
  std::vector<Variable> variables;
};

struct Function {
  std::string name;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::vector<Scope> scopes;
  std::vector<Statement> statements;
  // Such as "maxntid", with their numbers.
  std::map<std::string, std::vector<std::uint64_t>, std::less<>> directives;
};

struct Module {
  std::string target;  // Such as "sm_90a".
  std::vector<Variable> variables;
  std::map<std::string, Function, std::less<>> entries;
  std::map<std::string, Function, std::less<>> functions;  // The device functions that it defines.
  std::set<std::string> function_names;                    // Of entries and device functions.
  std::map<int, std::string> files;
  std::set<int> toolkit_files;  // CUDA's own headers among them.
  std::vector<Location> locations;

  [[nodiscard]] int architecture() const;  // 90 for that target.
  // "file:line", followed by the kernel's own line if that one was inlined into it. Empty without line information.
  [[nodiscard]] std::string describe_location(int location) const;
  // Made up, and outside all memory. Empty if no function has that name.
  [[nodiscard]] std::optional<std::uint64_t> function_address(const std::string& name) const;
};

// Throws an Abort that gives the line, if the text is truncated or malformed.
Module parse_module(std::string_view text);

}  // namespace quantcheck::sim::ptx
