#include "simulator/program/shared_pointers.hpp"

#include <algorithm>

namespace quantcheck::sim {
namespace {

// Follows values through registers and memory, whatever the order of the instructions. All memory counts as one place.
class PointerTrace {
 public:
  explicit PointerTrace(const std::vector<VirtualRegister>& registers) {
    for (const VirtualRegister& description : registers) in_register_.push_back(description.points_to);
  }

  // Returns whether it learnt anything.
  bool follow(const Instruction& instruction, std::string_view opcode) {
    // A loop that ends at a variable's end does not make its counter a pointer to that variable.
    if (opcode == "setp") return false;
    const bool is_access = instruction.effect != nullptr && std::ranges::count(kAccesses, opcode) != 0;
    const int first_value = is_access ? 1 : 0;  // An access begins with its address.
    SharedSet values = 0;
    for (int i = first_value; i < instruction.operand_count - instruction.result_count; ++i)
      values |= in_register_[instruction.source(i)];

    bool has_grown = is_access && add(in_memory_, values);
    for (int i = 0; i < instruction.result_count; ++i)
      has_grown |= add(in_register_[instruction.result(i)], is_access ? in_memory_ : values);
    return has_grown;
  }

  [[nodiscard]] SharedSet of(std::uint32_t id) const { return in_register_[id]; }

 private:
  static constexpr auto kAccesses =
      std::to_array<std::string_view>({"ld", "ldu", "st", "atom", "red", "ldmatrix", "stmatrix"});

  static bool add(SharedSet& set, SharedSet more) {
    const SharedSet before = std::exchange(set, set | more);
    return set != before;
  }

  std::vector<SharedSet> in_register_;
  SharedSet in_memory_ = 0;
};

// Such as a copy's target and its mbarrier, or the descriptors of a wgmma.
bool has_several_addresses(const ptx::Statement& statement) {
  if (statement.opcode == "cp") return std::ranges::count(statement.modifiers, "bulk") != 0;
  return statement.opcode == "wgmma" || statement.opcode == "tensormap" ||
         std::ranges::count(statement.modifiers, "async") != 0;
}

}  // namespace

std::vector<SharedSet> trace_shared_pointers(const Program& program, const std::vector<VirtualRegister>& registers) {
  const std::vector<ptx::Statement>& statements = program.function->statements;
  std::vector<SharedSet> meant(statements.size() + 1);
  if (program.shared.size() < 2) return meant;

  PointerTrace trace(registers);
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    for (const Instruction& instruction : program.code) {
      if (instruction.statement < statements.size())
        has_grown |= trace.follow(instruction, statements[instruction.statement].opcode);
    }
  }
  for (const Instruction& instruction : program.code) {
    if (instruction.effect == nullptr) continue;
    const int sources = instruction.operand_count - instruction.result_count;
    const int addresses = has_several_addresses(statements[instruction.statement]) ? sources : std::min(sources, 1);
    for (int i = 0; i < addresses; ++i) meant[instruction.statement] |= trace.of(instruction.source(i));
  }
  return meant;
}

}  // namespace quantcheck::sim
