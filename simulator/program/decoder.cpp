#include "simulator/program/decoder.hpp"

#include <algorithm>

#include "simulator/program/address_map.hpp"
#include "simulator/ptx/operands.hpp"

namespace quantcheck::sim {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

namespace {

constexpr auto kCopyNarrow = [](uint32_t value) { return value; };
constexpr auto kCopyWide = [](uint64_t value) { return value; };

}  // namespace

Decoder::Decoder(const ptx::Statement& statement, uint32_t index, Symbols& symbols, std::vector<Instruction>& code)
    : statement_(statement),
      index_(index),
      symbols_(symbols),
      code_(code),
      first_instruction_(code.size()),
      modifiers_(statement.modifiers.begin(), statement.modifiers.end()) {
  if (!statement.guard) return;
  const std::optional<Register> guard = symbols.find_register(statement, statement.guard->name);
  if (!guard || guard->wide) malformed(fmt::format("'{}' is not a predicate", statement.guard->name));
  // A copy, because one of several instructions might overwrite the predicate before the last has run.
  guard_ = opcode() == "bra" ? *guard : apply(kCopyNarrow, *guard);
}

void Decoder::refuse() const { unsupported("the instruction '{}'", statement_.spelling()); }

void Decoder::malformed(std::string_view cause) const {
  malformed_ptx(statement_.ptx_line, "in '{}', {}", statement_.spelling(), cause);
}

void Decoder::finish() const {
  if (!modifiers_.empty()) refuse();
}

bool Decoder::take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

std::optional<int> Decoder::take_one_of(std::initializer_list<std::string_view> choices) {
  for (const std::string_view& choice : choices) {
    if (take(choice)) return static_cast<int>(&choice - choices.begin());
  }
  return std::nullopt;
}

int Decoder::require_one_of(std::initializer_list<std::string_view> choices) {
  const std::optional<int> choice = take_one_of(choices);
  if (!choice) refuse();
  return *choice;
}

int Decoder::require_next_of(std::initializer_list<std::string_view> choices) {
  const auto next = std::ranges::find_first_of(modifiers_, choices);
  if (next == modifiers_.end()) refuse();
  const auto choice = static_cast<int>(std::ranges::find(choices, *next) - choices.begin());
  modifiers_.erase(next);
  return choice;
}

void Decoder::drop_with_prefix(std::string_view prefix) {
  std::erase_if(modifiers_, [&](std::string_view modifier) { return modifier.starts_with(prefix); });
}

Type Decoder::peek_type() const {
  for (const std::string_view modifier : modifiers_) {
    if (const auto type = parse_type(modifier)) return *type;
  }
  refuse();
}

Type Decoder::take_type() {
  const Type type = peek_type();
  modifiers_.erase(std::ranges::find(modifiers_, type, parse_type));
  return type;
}

Space Decoder::take_space() {
  for (const std::string_view modifier : modifiers_) {
    if (const auto space = modifier == "shared::cluster" ? Space::kClusterShared : parse_space(modifier)) {
      take(modifier);
      return *space;
    }
  }
  return Space::kGeneric;
}

void Decoder::expect_operands(int count) const {
  if (operand_count() == count) return;
  finish();  // An unknown modifier may be what changes the number.
  malformed(fmt::format("there are {} operands instead of {}", operand_count(), count));
}

const ptx::Operand& Decoder::operand(int index) const {
  if (index >= operand_count()) malformed("an operand is missing");
  return statement_.operands[index];
}

std::span<const ptx::Operand> Decoder::elements(int index) const {
  const ptx::Operand& whole = operand(index);
  if (whole.kind != ptx::Operand::kVector && whole.kind != ptx::Operand::kPair) return {&whole, 1};
  if (whole.items.empty()) malformed("a vector is empty");
  return whole.items;
}

void Decoder::expect_elements(int index, std::size_t count) const {
  if (elements(index).size() != count) malformed("a vector has the wrong length");
}

uint64_t Decoder::literal(int index) const {
  if (operand(index).kind != ptx::Operand::kInteger) malformed("an operand must be an integer constant");
  return operand(index).value;
}

// There is no time here. A clock only moves on with each reading, so that a loop that waits for it ends.
Register Decoder::read_clock(Type type) {
  constexpr uint64_t kTicksPerReading = 1024;
  const Register ticks = hidden("clock", true);
  copy_to(ticks, apply([](uint64_t before) { return before + kTicksPerReading; }, ticks));
  return type.is_wide() ? ticks : narrow(ticks);
}

Register Decoder::named_source(const ptx::Operand& operand, Type type) {
  if (is_clock(operand.name)) return read_clock(type);
  if (const auto found = symbols_.find_register(statement_, operand.name)) {
    if (operand.value != 0) refuse();
    if (type.is_wide() && !found->wide) malformed(fmt::format("'{}' is too narrow", operand.name));
    if (operand.negated) return apply([](bool value) { return !value; }, *found);
    return found->wide && !type.is_wide() ? narrow(*found) : *found;
  }
  const auto variable = symbols_.find_variable(statement_, operand.name);
  if (!variable) malformed(fmt::format("'{}' is not declared", operand.name));
  if (!type.is_wide() && generic_base(variable->space) == 0)
    unsupported("32-bit addresses of global or constant memory");
  return symbols_.constant(variable->address + operand.value, type.is_wide(), variable->slot);
}

Register Decoder::source(const ptx::Operand& operand, Type type) {
  if (operand.kind == ptx::Operand::kName) return named_source(operand, type);
  if (operand.kind == ptx::Operand::kVector && operand.items.size() == 1) return source(operand.items[0], type);
  const std::optional<uint64_t> bits = ptx::literal_bits(operand, type);
  if (!bits) refuse();
  return constant(*bits, type.is_wide());
}

Register Decoder::declared_register(const ptx::Operand& operand) {
  const std::optional<Register> found = symbols_.find_register(statement_, operand.name);
  if (!found || found->wide || symbols_.registers()[found->id].role != VirtualRegister::kNamed)
    malformed(fmt::format("'{}' is not a declared register of 32 bits", operand.name));
  return *found;
}

Address Decoder::address(const ptx::Operand& brackets, Space space) {
  if (brackets.kind != ptx::Operand::kAddress) malformed("an address must be in brackets");
  if (brackets.items.size() != 1) refuse();
  const ptx::Operand& base = brackets.items[0];
  if (base.kind != ptx::Operand::kName) return {source(base, kB64), brackets.value};
  if (const auto found = symbols_.find_register(statement_, base.name)) return {*found, brackets.value};
  const auto variable = symbols_.find_variable(statement_, base.name);
  if (!variable) malformed(fmt::format("'{}' is not declared", base.name));
  // The address goes into the offset, so that a variable's elements share one constant register.
  return {symbols_.constant(0, true, variable->slot),
          (space == Space::kGeneric ? generic_base(variable->space) : 0) + variable->address + brackets.value};
}

Instruction& Decoder::emit(Step step, const Registers& results, const Registers& sources) {
  if (results.size() + sources.size() > Instruction::kMaxOperands) malformed("there are too many operands");
  Instruction instruction{.step = step, .result_count = static_cast<uint8_t>(results.size()), .statement = index_};
  if (guard_ && statement_.guard) {
    instruction.guard = guard_->id;
    instruction.guard_negated = statement_.guard->negated;
  }
  for (const Registers* registers : {&results, &sources}) {
    for (const Register& operand : *registers) {
      instruction.wide_operands |= static_cast<int>(operand.wide) << instruction.operand_count;
      instruction.operands[instruction.operand_count++] = operand.id;
    }
  }
  return code_.emplace_back(instruction);
}

Instruction& Decoder::emit_compute(Compute compute, const Registers& results, const Registers& sources) {
  emit(Step::kCompute, results, sources).compute = compute;
  return last();
}

Instruction& Decoder::emit_effect(Effect effect, const Registers& results, const Registers& sources) {
  emit(Step::kEffect, results, sources).effect = effect;
  return last();
}

Register Decoder::extend(Register value, Type type) {
  if (type.bits == 8) {
    return type.is_signed() ? apply([](int8_t x) { return int32_t{x}; }, value)
                            : apply([](uint8_t x) { return uint32_t{x}; }, value);
  }
  if (type.bits != 16) return value;
  return type.is_signed() ? apply([](int16_t x) { return int32_t{x}; }, value)
                          : apply([](uint16_t x) { return uint32_t{x}; }, value);
}

Register Decoder::widen(Register value, bool is_signed) {
  return is_signed ? apply([](int32_t x) { return int64_t{x}; }, value)
                   : apply([](uint32_t x) { return uint64_t{x}; }, value);
}

Register Decoder::narrow(Register value) {
  return apply([](uint64_t x) { return static_cast<uint32_t>(x); }, value);
}

void Decoder::assign(const ptx::Operand& destination, Type type, Register value) {
  if (destination.kind == ptx::Operand::kVector && destination.items.size() == 1)
    return assign(destination.items[0], type, value);
  if (destination.kind != ptx::Operand::kName) refuse();
  if (destination.name == "_") return;
  const std::optional<Register> target = symbols_.find_register(statement_, destination.name);
  if (!target || symbols_.registers()[target->id].role != VirtualRegister::kNamed) {
    malformed(fmt::format("'{}' is not a declared register", destination.name));
  }
  if (value.wide && !target->wide) malformed(fmt::format("'{}' is too narrow", destination.name));
  if (target->wide && !value.wide) value = widen(value, type.is_signed());

  if (code_.size() > first_instruction_ && symbols_.registers()[value.id].role == VirtualRegister::kTemporary) {
    const std::span results(last().operands.data(), last().result_count);
    if (const auto made = std::ranges::find(results, value.id); made != results.end()) {
      *made = target->id;
      return;
    }
  }
  copy_to(*target, value);
}

void Decoder::copy_to(Register target, Register value) {
  if (value.wide) {
    apply(kCopyWide, value);
  } else {
    apply(kCopyNarrow, value);
  }
  last().operands[0] = target.id;
}

void Decoder::emit_branch_if(Register condition, std::size_t statement) {
  if (statement_.guard) refuse();
  Instruction& branch = emit(Step::kBranch, {}, {});
  branch.guard = condition.id;
  branch.immediate = statement;
}

}  // namespace quantcheck::sim
