// What an opcode's decoding function works with: one statement's modifiers and operands in, instructions out.
//
// Modifiers such as .ftz and .sat become instructions of their own around a plain operation, which keeps the number
// of compiled operations small. A modifier that the function does not take makes the statement unsupported.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <span>

#include "simulator/instructions/lanewise.hpp"
#include "simulator/program/symbols.hpp"

namespace quantcheck::sim {

struct Address {
  Register base;
  std::uint64_t offset;
};

class Decoder {
 public:
  using Registers = std::vector<Register>;

  Decoder(const ptx::Statement& statement, std::uint32_t index, Symbols& symbols, std::vector<Instruction>& code);

  [[nodiscard]] const std::string& opcode() const { return statement_.opcode; }
  [[noreturn]] void refuse() const;
  [[noreturn]] void malformed(std::string_view cause) const;
  void finish() const;  // Refuses the statement if a modifier is left.

  // Modifiers.
  [[nodiscard]] bool has(std::string_view modifier) const { return std::ranges::count(modifiers_, modifier) != 0; }
  [[nodiscard]] Type peek_type() const;
  // Each of these removes what it finds.
  bool take(std::string_view modifier);
  std::optional<int> take_one_of(std::initializer_list<std::string_view> choices);
  int require_one_of(std::initializer_list<std::string_view> choices);
  // Where order matters: the earliest modifier that is among the choices.
  int require_next_of(std::initializer_list<std::string_view> choices);
  void drop_with_prefix(std::string_view prefix);
  Type take_type();
  Space take_space();

  // Operands.
  [[nodiscard]] int operand_count() const { return static_cast<int>(statement_.operands.size()); }
  void expect_operands(int count) const;
  [[nodiscard]] const ptx::Operand& operand(int index) const;
  // The items of a vector or a pair, or else the operand alone.
  [[nodiscard]] std::span<const ptx::Operand> elements(int index) const;
  void expect_elements(int index, std::size_t count) const;
  Register source(const ptx::Operand& operand, Type type);
  Register source(int index, Type type) { return source(operand(index), type); }
  // A declared register of 32 bits, for an instruction that works in place.
  Register declared_register(const ptx::Operand& operand);
  // As source(), with 8- and 16-bit integers extended to 32 bits.
  Register integer(int index, Type type) { return extend(source(index, type), type); }
  Address address(const ptx::Operand& brackets, Space space);
  Address address(int index, Space space) { return address(operand(index), space); }
  [[nodiscard]] std::uint64_t literal(int index) const;
  [[nodiscard]] std::size_t label(int index) const { return symbols_.label(statement_, operand(index).name); }
  [[nodiscard]] std::vector<std::size_t> labels(int index) const {
    return symbols_.labels(statement_, operand(index).name);
  }
  [[nodiscard]] bool is_peek(int address) const { return symbols_.peeks().contains(operand(address)); }
  // State that a thread keeps between statements, such as its carry. It starts at 0.
  Register hidden(const std::string& name, bool wide) { return symbols_.hidden(name, wide); }
  Register constant(std::uint64_t bits, bool wide = false) { return symbols_.constant(bits, wide); }
  Register temporary(bool wide = false) { return symbols_.temporary(wide); }

  // Instructions. The reference is valid until the next one is emitted.
  Instruction& emit(Step step, const Registers& results, const Registers& sources);
  Instruction& emit_compute(Compute compute, const Registers& results, const Registers& sources);
  Instruction& emit_effect(Effect effect, const Registers& results, const Registers& sources);
  Instruction& last() { return code_.back(); }
  void emit_branch_if(Register condition, std::size_t statement);

  // Applies a function of single values, without captures, to every lane.
  template <class Function, class... Sources>
  Register apply(Function /*function*/, Sources... sources) {
    using Operation = Lanewise<Function>;
    if (!Operation::accepts({sources.wide...})) malformed("an operand has the wrong size");
    const Register result = temporary(Operation::kWideResult);
    emit_compute(compiled<Operation>(), {result}, {sources...});
    return result;
  }

  Register extend(Register value, Type type);      // From 8 or 16 bits to 32.
  Register widen(Register value, bool is_signed);  // From 32 bits to 64.
  Register narrow(Register value);                 // From 64 bits to 32.

  // Makes `value` the result. It may not be used afterwards: the instruction that made it may be redirected.
  void assign(const ptx::Operand& destination, Type type, Register value);
  void assign(Type type, Register value) { assign(operand(0), type, value); }
  void copy_to(Register target, Register value);

 private:
  Register named_source(const ptx::Operand& operand, Type type);
  Register read_clock(Type type);

  const ptx::Statement& statement_;
  std::uint32_t index_;
  Symbols& symbols_;
  std::vector<Instruction>& code_;
  std::size_t first_instruction_;
  std::vector<std::string_view> modifiers_;
  std::optional<Register> guard_;
};

}  // namespace quantcheck::sim
