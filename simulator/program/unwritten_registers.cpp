#include "simulator/program/unwritten_registers.hpp"

#include "simulator/machine/warp.hpp"
#include "simulator/program/basic_blocks.hpp"

namespace quantcheck::sim {
namespace {

// A set of virtual registers.
class RegisterSet {
 public:
  RegisterSet(std::size_t registers, bool full) : words_(registers / kWordBits + 1, full ? ~std::uint64_t{0} : 0) {}

  [[nodiscard]] bool contains(std::uint32_t id) const { return (words_[id / kWordBits] & bit(id)) != 0; }
  void erase(std::uint32_t id) { words_[id / kWordBits] &= ~bit(id); }

  // Returns whether it grew.
  bool insert_all(const RegisterSet& other) {
    std::uint64_t added = 0;
    for (std::size_t i = 0; i < words_.size(); ++i) {
      added |= other.words_[i] & ~words_[i];
      words_[i] |= other.words_[i];
    }
    return added != 0;
  }

 private:
  static constexpr std::uint32_t kWordBits = 64;
  static std::uint64_t bit(std::uint32_t id) { return std::uint64_t{1} << (id % kWordBits); }

  std::vector<std::uint64_t> words_;
};

struct RegisterUse {
  std::uint32_t instruction;
  std::uint32_t id;
};

// Those of registers that may not have been written before.
struct EarlyUses {
  std::vector<RegisterUse> reads;
  std::vector<RegisterUse> writes;
};

// Takes from `unwritten` what the block is sure to write.
void walk_block(const std::vector<Instruction>& code, const BasicBlock& block, RegisterSet& unwritten,
                EarlyUses* uses) {
  for (std::uint32_t i = block.first; i <= block.last; ++i) {
    const Instruction& instruction = code[i];
    const bool guarded = instruction.guard != Instruction::kUnguarded;
    if (uses != nullptr && guarded && unwritten.contains(instruction.guard))
      uses->reads.push_back({i, instruction.guard});
    for (int o = instruction.operand_count - 1; o >= 0; --o) {
      const std::uint32_t id = instruction.operands[o];
      if (!unwritten.contains(id)) continue;
      const bool writes = o < instruction.result_count;
      if (uses != nullptr) (writes ? uses->writes : uses->reads).push_back({i, id});
      if (writes && !guarded) unwritten.erase(id);
    }
  }
}

EarlyUses find_early_uses(const std::vector<Instruction>& code, const std::vector<VirtualRegister>& registers) {
  const std::vector<BasicBlock> blocks = find_basic_blocks(code);
  RegisterSet named(registers.size(), true);
  for (std::uint32_t id = 0; id < registers.size(); ++id) {
    if (registers[id].role != VirtualRegister::kNamed) named.erase(id);
  }

  std::vector<RegisterSet> at_end(blocks.size(), RegisterSet(registers.size(), false));
  const auto walk = [&](std::size_t b, EarlyUses* uses) {
    RegisterSet unwritten = b == 0 ? named : RegisterSet(registers.size(), false);
    for (const std::uint32_t predecessor : blocks[b].predecessors) unwritten.insert_all(at_end[predecessor]);
    walk_block(code, blocks[b], unwritten, uses);
    return at_end[b].insert_all(unwritten);
  };
  for (bool changed = true; changed;) {
    changed = false;
    for (std::size_t b = 0; b < blocks.size(); ++b) changed |= walk(b, nullptr);
  }
  EarlyUses uses;
  for (std::size_t b = 0; b < blocks.size(); ++b) walk(b, &uses);
  return uses;
}

// Each watched register has a flag, which starts at 0.
void set_written_flag(const Instruction& instruction, RegisterFile registers, LaneMask /*lanes*/) {
  std::fill_n(registers.at<std::uint32_t>(instruction.result()), kLanes, 1);
}

// The sources are the register and its flag. The immediate has the bits that the register holds.
void spoil_if_unwritten(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const LaneMask unwritten = lanes & ~warp.true_lanes(instruction.source(1));
  if (unwritten == 0 || warp.launch().is_replay()) return;
  warp.start_twin();
  const std::uint32_t offset = instruction.source(0);
  for_each_lane(unwritten, [&](int lane) {
    if (instruction.is_wide(0)) {
      warp.twin().at<std::uint64_t>(offset)[lane] = ~warp.registers().at<std::uint64_t>(offset)[lane];
    } else {
      warp.twin().at<std::uint32_t>(offset)[lane] =
          warp.registers().at<std::uint32_t>(offset)[lane] ^ instruction.immediate;
    }
  });
  warp.checks().on_unwritten_register(warp.place(instruction, unwritten));
}

}  // namespace

void watch_unwritten_registers(std::vector<Instruction>& code, Symbols& symbols) {
  const EarlyUses uses = find_early_uses(code, symbols.registers());
  if (uses.reads.empty()) return;

  // Both kinds of instruction go before the one that uses the register, under its guard.
  std::multimap<std::uint32_t, Instruction> added;
  const auto add = [&](const RegisterUse& use, Instruction instruction) {
    const Instruction& user = code[use.instruction];
    instruction.statement = user.statement;
    if (user.guard != use.id) {
      instruction.guard = user.guard;
      instruction.guard_negated = user.guard_negated;
    }
    added.emplace(use.instruction, instruction);
  };
  std::map<std::uint32_t, std::uint32_t> flags;
  for (const RegisterUse& read : uses.reads) {
    const VirtualRegister watched = symbols.registers()[read.id];
    flags[read.id] = symbols.hidden(fmt::format("{} is written", read.id), false).id;
    add(read, {.effect = spoil_if_unwritten,
               .step = Step::kEffect,
               .operand_count = 2,
               .wide_operands = static_cast<std::uint16_t>(watched.wide),
               .operands = {read.id, flags[read.id]},
               .immediate = watched.predicate ? 1 : ~std::uint32_t{0}});
  }
  for (const RegisterUse& write : uses.writes) {
    if (flags.contains(write.id))
      add(write, {.compute = set_written_flag, .result_count = 1, .operand_count = 1, .operands = {flags[write.id]}});
  }

  insert_instructions(code, added, Side::kBefore);
}

}  // namespace quantcheck::sim
