#include "simulator/program/register_allocation.hpp"

#include <algorithm>
#include <limits>
#include <queue>

#include "simulator/program/basic_blocks.hpp"

namespace quantcheck::sim {
namespace {

constexpr std::uint32_t kNever = std::numeric_limits<std::uint32_t>::max();

// The instructions from the first to the last at which a register may hold something.
struct Interval {
  std::uint32_t first = kNever;
  std::uint32_t last = 0;

  void include(std::uint32_t position) {
    first = std::min(first, position);
    last = std::max(last, position);
  }
};

struct Usage {
  Interval interval;
  std::vector<std::uint32_t> read_on_entry;  // Blocks that read it before they overwrite it.
  std::vector<std::uint32_t> overwritten;    // Blocks, in rising order.
};

std::vector<Usage> find_usage(const std::vector<Instruction>& code, const std::vector<BasicBlock>& blocks,
                              const std::vector<VirtualRegister>& registers) {
  std::vector<Usage> usage(registers.size());
  for (std::uint32_t b = 0; b < blocks.size(); ++b) {
    for (std::uint32_t i = blocks[b].first; i <= blocks[b].last; ++i) {
      const Instruction& instruction = code[i];
      const bool guarded = instruction.guard != Instruction::kUnguarded;
      const auto read = [&](std::uint32_t id) {
        usage[id].interval.include(i);
        if (usage[id].overwritten.empty() || usage[id].overwritten.back() != b) usage[id].read_on_entry.push_back(b);
      };
      if (guarded) read(instruction.guard);
      for (int o = instruction.result_count; o < instruction.operand_count; ++o) read(instruction.operands[o]);
      for (int o = 0; o < instruction.result_count; ++o) {
        const std::uint32_t id = instruction.operands[o];
        usage[id].interval.include(i);
        // A guarded write may leave the old value, which only a temporary is sure not to need.
        if (!guarded || registers[id].role == VirtualRegister::kTemporary) usage[id].overwritten.push_back(b);
      }
    }
  }
  return usage;
}

// Walks back from each read to the writes that may reach it.
void extend_over_control_flow(Usage& usage, std::uint32_t id, const std::vector<BasicBlock>& blocks,
                              std::vector<std::uint32_t>& visited_for) {
  std::vector<std::uint32_t> pending = std::move(usage.read_on_entry);
  while (!pending.empty()) {
    const std::uint32_t b = pending.back();
    pending.pop_back();
    if (std::exchange(visited_for[b], id) == id) continue;
    usage.interval.include(blocks[b].first);
    for (const std::uint32_t predecessor : blocks[b].predecessors) {
      usage.interval.include(blocks[predecessor].last);
      if (!std::ranges::binary_search(usage.overwritten, predecessor)) pending.push_back(predecessor);
    }
  }
}

std::uint32_t append_slot(Program& program, const VirtualRegister& description) {
  const auto offset = static_cast<std::uint32_t>(program.initial_registers.size() * sizeof(Lanes<std::uint32_t>));
  Lanes<std::uint32_t> lanes{};
  for (int i = 0; i < kLanes; ++i)
    lanes[i] = description.wide && i % 2 == 1 ? description.constant >> 32 : description.constant;
  program.initial_registers.insert(program.initial_registers.end(), description.wide ? 2 : 1, lanes);
  if (description.special != nullptr) program.specials.push_back({description.special, offset});
  if (description.points_to != 0) program.shared_addresses.push_back({offset, description.wide});
  return offset;
}

}  // namespace

void allocate_registers(Program& program, const std::vector<VirtualRegister>& registers) {
  const std::vector<BasicBlock> blocks = find_basic_blocks(program.code);
  std::vector<Usage> usage = find_usage(program.code, blocks, registers);
  std::vector<std::uint32_t> offsets(registers.size());
  std::vector<std::uint32_t> shareable;
  std::vector<std::uint32_t> visited_for(blocks.size(), kNever);
  for (std::uint32_t id = 0; id < registers.size(); ++id) {
    if (usage[id].interval.first == kNever) continue;
    if (registers[id].role == VirtualRegister::kConstant || registers[id].role == VirtualRegister::kSpecial) {
      offsets[id] = append_slot(program, registers[id]);
    } else {
      extend_over_control_flow(usage[id], id, blocks, visited_for);
      shareable.push_back(id);
    }
  }

  // Linear scan, with one pool for each width.
  using Lease = std::pair<std::uint32_t, std::uint32_t>;  // Last position, offset.
  std::array<std::priority_queue<Lease, std::vector<Lease>, std::greater<>>, 2> pools;
  std::ranges::stable_sort(shareable, {}, [&](std::uint32_t id) { return usage[id].interval.first; });
  for (const std::uint32_t id : shareable) {
    auto& pool = pools[registers[id].wide ? 1 : 0];
    if (!pool.empty() && pool.top().first < usage[id].interval.first) {
      offsets[id] = pool.top().second;
      pool.pop();
    } else {
      offsets[id] = append_slot(program, registers[id]);
    }
    pool.emplace(usage[id].interval.last, offsets[id]);
  }

  for (Instruction& instruction : program.code) {
    if (instruction.guard != Instruction::kUnguarded) instruction.guard = offsets[instruction.guard];
    for (int o = 0; o < instruction.operand_count; ++o) instruction.operands[o] = offsets[instruction.operands[o]];
  }
}

}  // namespace quantcheck::sim
