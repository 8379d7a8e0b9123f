// A warp's registers. From its first read of uninitialised memory it also keeps a twin set, computed from another
// guess at that memory: a bit that is equal in both does not depend on it.
#pragma once

#include <vector>

#include "simulator/program/program.hpp"

namespace quantcheck::sim {

class WarpRegisters {
 public:
  [[nodiscard]] RegisterFile registers() { return {reinterpret_cast<std::byte*>(values_.data())}; }
  [[nodiscard]] RegisterFile twin() { return {reinterpret_cast<std::byte*>(twin_.data())}; }
  [[nodiscard]] bool has_twin() const { return has_twin_; }
  [[nodiscard]] bool is_strict() const { return is_strict_; }
  void start_twin();
  [[nodiscard]] LaneMask live_lanes() const { return live_; }

  // The lanes in which a register depends on uninitialised memory.
  LaneMask undefined_lanes(std::uint32_t offset, bool wide, std::uint32_t bits = ~std::uint32_t{0});
  LaneMask true_lanes(std::uint32_t predicate);

  // write(registers, is_twin) may write all lanes of the instruction's results; only `lanes` keep what it wrote.
  template <class Write>
  void write_results(const Instruction& instruction, LaneMask lanes, Write write) {
    const auto write_to = [&](RegisterFile file, bool is_twin) {
      if (lanes == live_) return write(file, is_twin);
      SavedResults saved;
      save(instruction, file, saved);
      write(file, is_twin);
      restore(instruction, file, saved, ~lanes);
    };
    const LaneMask mixed = has_twin_ && is_strict_ ? mixed_lanes(instruction, lanes) : 0;
    write_to(registers(), false);
    if (has_twin_ && mixed != lanes) write_to(twin(), true);
    if (mixed != 0) flip_results(instruction, mixed);
  }

  void compute(const Instruction& instruction, LaneMask lanes);

 protected:
  // If `is_strict`, arithmetic on an undefined value is undefined, whatever the two guesses give.
  void reset_registers(const Program& program, LaneMask live, bool is_strict);
  // The variables of a block in a cluster lie so much higher.
  void move_shared_addresses(const Program& program, std::uint32_t distance);
  void retire(LaneMask lanes) { live_ &= ~lanes; }
  void make_undefined(const Instruction& instruction, LaneMask lanes, std::uint32_t bits);
  [[nodiscard]] const std::vector<Lanes<std::uint32_t>>& values() const { return values_; }

 private:
  using SavedResults = std::array<Lanes<std::uint64_t>, Instruction::kMaxOperands>;

  static void save(const Instruction& instruction, RegisterFile file, SavedResults& saved);
  static void restore(const Instruction& instruction, RegisterFile file, const SavedResults& saved, LaneMask lanes);
  // Those whose results come from arithmetic on an undefined value.
  LaneMask mixed_lanes(const Instruction& instruction, LaneMask lanes);
  void flip_results(const Instruction& instruction, LaneMask lanes);
  LaneMask undefined_sources(const Instruction& instruction, std::uint32_t bits);

  std::vector<Lanes<std::uint32_t>> values_;
  std::vector<Lanes<std::uint32_t>> twin_;
  bool has_twin_ = false;
  bool is_strict_ = false;
  LaneMask live_ = 0;
};

}  // namespace quantcheck::sim
