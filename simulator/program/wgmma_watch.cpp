#include "simulator/program/wgmma_watch.hpp"

#include <map>
#include <span>

#include "simulator/instructions/wgmma.hpp"
#include "simulator/instructions/wgmma_product.hpp"
#include "simulator/machine/cluster.hpp"
#include "simulator/program/basic_blocks.hpp"

namespace quantcheck::sim {
namespace {

std::span<const std::uint32_t> results_of(const Instruction& instruction) {
  return {instruction.operands.data(), instruction.result_count};
}

std::span<const std::uint32_t> sources_of(const Instruction& instruction) {
  return {instruction.operands.data() + instruction.result_count,
          instruction.operands.data() + instruction.operand_count};
}

// Judges one instruction that has just run. The sources of its watch are the operands that it has written, or for a
// wgmma those that it has read.
class ClaimCheck {
 public:
  ClaimCheck(const Instruction& instruction, Warp& warp, LaneMask lanes)
      : instruction_(&instruction),
        warp_(&warp),
        place_(warp.place(instruction, lanes)),
        group_(&warp.cluster().warpgroup_of(warp)),
        member_(&group_->member(warp.index())) {
    member_->claims.resize(warp.program().watched_registers);
  }

  void run(const RegisterWatch& watch) {
    RegisterClaim carried;
    for (const std::uint32_t number : watch.read) {
      RegisterClaim& claim = member_->claims[number];
      if (!holds(claim) || !claim.is_accumulator) continue;
      if (watch.kind == RegisterWatch::kPromotion) {
        tolerate(claim);
        continue;
      }
      if (watch.kind != RegisterWatch::kMove) end_launch(claim, "reads");
      if (claim.until > carried.until) carried = {claim.until, true, false, claim.statement};
      claim.was_copied = true;
    }
    if (watch.kind == RegisterWatch::kProduct) return claim_registers(watch);
    for (int i = 0; i < std::ssize(watch.written); ++i) overwrite(member_->claims[watch.written[i]], i, carried);
  }

 private:
  [[nodiscard]] bool holds(const RegisterClaim& claim) const { return claim.until > member_->completed; }

  [[nodiscard]] std::uint64_t fingerprint_of(int source) const {
    Fingerprint values;
    values.add(warp_->registers().at<std::byte>(instruction_->source(source)), sizeof(Lanes<std::uint32_t>));
    return values.value();
  }

  [[nodiscard]] std::string describe(const RegisterClaim& claim, const char* verb) const {
    return fmt::format("it {} {} of the wgmma at {}, and no wgmma.wait_group has covered that", verb,
                       claim.is_accumulator ? "an accumulator" : "a register operand",
                       warp_->program().source_of(claim.statement));
  }

  // The result has not arrived, so the launch cannot go on with it.
  [[noreturn]] void end_launch(const RegisterClaim& claim, const char* verb) const {
    throw Abort(warp_->log().make("wgmma_in_flight", place_, describe(claim, verb)));
  }

  void tolerate(RegisterClaim& claim) const {
    const auto detail = [&] {
      return describe(claim, "reads") + ". PTX forbids it, but Triton's own code has ptxas wait here";
    };
    if (Finding* finding = warp_->log().add("wgmma_in_flight", place_, 0, detail, claim.statement))
      finding->severity = QC_SIM_WARNING;
    claim = {};
  }

  void claim_registers(const RegisterWatch& watch) {
    for (int i = 0; i < std::ssize(watch.read); ++i)
      member_->claims[watch.read[i]] = {group_->issued(), false, false, place_.statement, fingerprint_of(i)};
    for (const std::uint32_t number : watch.written)
      member_->claims[number] = {group_->issued(), true, false, place_.statement};
  }

  void overwrite(RegisterClaim& claim, int source, const RegisterClaim& carried) {
    if (holds(claim) && claim.is_accumulator && !claim.was_copied && !holds(carried)) end_launch(claim, "overwrites");
    if (holds(claim) && !claim.is_accumulator) {
      if (claim.fingerprint == fingerprint_of(source)) return;
      warp_->log().add("wgmma_in_flight", place_, 0, [&] { return describe(claim, "overwrites"); }, claim.statement);
    }
    claim = carried;
  }

  const Instruction* instruction_;
  Warp* warp_;
  Place place_;
  Warpgroup* group_;
  Warpgroup::Member* member_;
};

void check_claims(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  ClaimCheck(instruction, warp, lanes).run(warp.program().watches[instruction.immediate]);
}

class WatchPlanner {
 public:
  explicit WatchPlanner(Program& program) : program_(&program) {}

  void run() {
    find_claimed_registers();
    if (numbers_.empty()) return;
    const std::vector<bool> may_be_in_flight = find_flights();
    std::vector<std::uint32_t> accumulators;
    for (std::uint32_t i = 0; i < program_->code.size(); ++i) {
      const Instruction& instruction = program_->code[i];
      if (opcode_of(instruction) != "wgmma") {
        if (may_be_in_flight[i]) add(i, kind_at(i), sources_of(instruction), results_of(instruction));
      } else if (instruction.effect == issue_wgmma) {
        add(i, RegisterWatch::kProduct, operand_a_of(instruction), std::exchange(accumulators, {}));
      } else if (instruction.effect == bind_accumulators) {
        std::ranges::copy(results_of(instruction), std::back_inserter(accumulators));
      }
    }
    program_->watched_registers = numbers_.size();
    insert_instructions(program_->code, added_, Side::kAfter);
  }

 private:
  [[nodiscard]] std::string_view opcode_of(const Instruction& instruction) const {
    const std::vector<ptx::Statement>& statements = program_->function->statements;
    return instruction.statement < statements.size() ? std::string_view(statements[instruction.statement].opcode) : "";
  }

  // The next wgmma statement of any kind from this position, in the direction of `step` and before any branch; or null.
  [[nodiscard]] const Instruction* nearest_wgmma(std::int64_t position, int step) const {
    for (; position >= 0 && !program_->code[position].ends_basic_block(); position += step) {
      const Instruction& instruction = program_->code[position];
      if (instruction.effect == issue_wgmma || instruction.effect == commit_wgmma ||
          instruction.effect == wait_for_wgmma)
        return &instruction;
    }
    return nullptr;
  }

  [[nodiscard]] RegisterWatch::Kind kind_at(std::uint32_t position) const {
    const Instruction& instruction = program_->code[position];
    if (opcode_of(instruction) == "mov") return RegisterWatch::kMove;
    if (opcode_of(instruction) != "add" ||
        std::ranges::none_of(sources_of(instruction), [&](std::uint32_t id) { return numbers_.contains(id); }))
      return RegisterWatch::kComputation;
    const Instruction* before = nearest_wgmma(position, -1);
    const Instruction* after = nearest_wgmma(position, 1);
    const bool follows_fp8 =
        before != nullptr && before->effect == issue_wgmma && is_fp8(std::bit_cast<WgmmaForm>(before->immediate).a);
    return follows_fp8 && after != nullptr && after->effect != wait_for_wgmma ? RegisterWatch::kPromotion
                                                                              : RegisterWatch::kComputation;
  }

  // Returns whether it is new.
  bool number(std::uint32_t id) { return numbers_.try_emplace(id, numbers_.size()).second; }

  void find_claimed_registers() {
    std::multimap<std::uint32_t, std::uint32_t> moves;  // From sources to targets.
    std::vector<std::uint32_t> pending;
    for (const Instruction& instruction : program_->code) {
      if (instruction.effect == bind_accumulators)
        std::ranges::copy(results_of(instruction), std::back_inserter(pending));
      if (opcode_of(instruction) != "mov" || instruction.result_count == 0) continue;
      for (const std::uint32_t source : sources_of(instruction)) moves.emplace(source, instruction.result());
    }
    while (!pending.empty()) {
      const std::uint32_t id = pending.back();
      pending.pop_back();
      if (!number(id)) continue;
      for (auto move = moves.lower_bound(id); move != moves.end() && move->first == id; ++move)
        pending.push_back(move->second);
    }
    for (const Instruction& instruction : program_->code) {
      if (instruction.effect != issue_wgmma) continue;
      for (const std::uint32_t id : operand_a_of(instruction)) number(id);
    }
  }

  // Most uses of an accumulator lie after a wait for all groups, and so cost nothing.
  [[nodiscard]] std::vector<bool> find_flights() const {
    enum State : std::uint8_t { kIdle, kCommitted, kUncommitted };
    const std::vector<BasicBlock> blocks = find_basic_blocks(program_->code);
    std::vector<State> at_end(blocks.size(), kIdle);
    std::vector<bool> may_be_in_flight(program_->code.size());
    for (bool changed = true; changed;) {
      changed = false;
      for (std::size_t b = 0; b < blocks.size(); ++b) {
        State state = kIdle;
        for (const std::uint32_t predecessor : blocks[b].predecessors) state = std::max(state, at_end[predecessor]);
        for (std::uint32_t i = blocks[b].first; i <= blocks[b].last; ++i) {
          const Instruction& instruction = program_->code[i];
          may_be_in_flight[i] = state != kIdle;
          if (instruction.effect == issue_wgmma) state = kUncommitted;
          if (instruction.guard != Instruction::kUnguarded) continue;
          if (instruction.effect == commit_wgmma) state = std::min(state, kCommitted);
          if (instruction.effect == wait_for_wgmma && instruction.immediate == 0 && state == kCommitted) state = kIdle;
        }
        changed |= std::exchange(at_end[b], state) != state;
      }
    }
    return may_be_in_flight;
  }

  void add(std::uint32_t position, RegisterWatch::Kind kind, std::span<const std::uint32_t> read,
           std::span<const std::uint32_t> written) {
    const Instruction& watched = program_->code[position];
    Instruction check{.effect = check_claims,
                      .step = Step::kEffect,
                      .guard_negated = watched.guard_negated,
                      .guard = watched.guard,
                      .statement = watched.statement,
                      .immediate = program_->watches.size()};
    RegisterWatch watch{.kind = kind};
    const auto note = [&](std::span<const std::uint32_t> ids, std::vector<std::uint32_t>& numbers, bool is_source) {
      for (const std::uint32_t id : ids) {
        if (!numbers_.contains(id)) continue;
        numbers.push_back(numbers_.at(id));
        if (is_source) check.operands[check.operand_count++] = id;
      }
    };
    note(read, watch.read, kind == RegisterWatch::kProduct);
    note(written, watch.written, kind != RegisterWatch::kProduct);
    if (watch.read.empty() && watch.written.empty()) return;
    program_->watches.push_back(std::move(watch));
    added_.emplace(position, check);
  }

  Program* program_;
  std::map<std::uint32_t, std::uint32_t> numbers_;  // By virtual register.
  std::multimap<std::uint32_t, Instruction> added_;
};

}  // namespace

void watch_wgmma_registers(Program& program) { WatchPlanner(program).run(); }

}  // namespace quantcheck::sim
