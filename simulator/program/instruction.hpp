// The pre-decoded form that warps execute. One PTX statement becomes one or a few of these.
#pragma once

#include <array>
#include <cstddef>

#include "simulator/lanes.hpp"
#include "simulator/ptx/types.hpp"

namespace quantcheck::sim {

struct Instruction;
class Warp;

// A warp's registers. Each is an array of 32 lanes, of 64 bits or else of 32; predicates hold 0 or 1.
// The bits of a lane above its value's type mean nothing.
struct RegisterFile {
  std::byte* base;

  template <class Lane>
  [[nodiscard]] Lane* at(std::uint32_t offset) const {
    return static_cast<Lane*>(__builtin_assume_aligned(base + offset, kVectorAlignment));
  }
};

// Depends on registers alone, and may write every lane of its results: the warp restores the inactive ones.
using Compute = void (*)(const Instruction&, RegisterFile, LaneMask);
// Reaches beyond the registers, and must touch only the given lanes.
using Effect = void (*)(const Instruction&, Warp&, LaneMask);

enum class Step : std::uint8_t {
  kCompute,
  kEffect,
  kOrdered,     // An effect that other blocks may be waiting for; it runs between rounds, in seeded order.
  kDependency,  // Likewise, but only once the launch before this one has ended.
  kCollective,  // Waits for the lanes named by its last source, then computes or has its effect.
  kWarpSync,    // Waits likewise, but they may be at any other kWarpSync; then has an effect.
  kBarrier,
  kWaiting,  // An effect that may put its lanes to sleep. They wake at the next instruction.
  kYield,    // Ends the warp's turn.
  kBranch,
  kExit,
};

// For operations that can give equal results for both guesses at an uninitialised value, though others would differ.
enum class Hides : std::uint8_t { kNothing, kInPredicate, kInValue, kInHalves };

// Whose results depend on a lane's operands. Two guesses follow bits that are only moved exactly, but in arithmetic
// their terms may cancel by chance. Where that would raise a false alarm or excuse a race, this is gone by instead.
enum class Mixes : std::uint8_t { kNothing, kWithinLane, kAcrossLanes };

// A shuffle's results: the value, whether its source was in range, and that source.
constexpr int kShuffleSourceResult = 2;

// Among which threads an access is atomic, or a fence orders accesses.
enum class Strength : std::uint8_t {
  kWeak,
  kPeek,  // A plain load of what the kernel then updates atomically, as a compare-and-swap loop begins with.
  kBlock,
  kCluster,
  kDevice,  // Volatile accesses too.
};

// Where a load of global memory looks. A multiprocessor's L1 cache does not see what other multiprocessors write.
enum class Caching : std::uint8_t {
  kInL1,      // It may find an old value, unless a fence or an acquire has come first.
  kBeyondL1,  // .cg, .cv, volatile and atomic loads.
  kReadOnly,  // .nc, which no fence brings up to date.
};

enum class BarrierMode : std::uint8_t { kSync, kArrive, kCount, kAll, kAny };

struct Instruction {
  static constexpr int kMaxOperands = 16;
  static constexpr std::uint32_t kUnguarded = ~std::uint32_t{0};

  Compute compute = nullptr;
  Effect effect = nullptr;
  Step step = Step::kCompute;
  Hides hides = Hides::kNothing;
  Mixes mixes = Mixes::kNothing;
  bool gives_predicate = false;  // Where it mixes.
  std::uint8_t weight = 0;       // 1 on the last instruction of a statement, so that counts are of PTX statements.
  bool guard_negated = false;
  std::uint32_t guard = kUnguarded;

  // Results first, then sources. Virtual register numbers while decoding, and byte offsets afterwards.
  std::uint8_t result_count = 0;
  std::uint8_t operand_count = 0;
  std::uint16_t wide_operands = 0;
  std::array<std::uint32_t, kMaxOperands> operands{};

  Space space = Space::kGeneric;
  Strength strength = Strength::kWeak;
  Caching caching = Caching::kInL1;
  bool aligned = false;         // A barrier that all of a warp must reach at one statement.
  std::uint32_t statement = 0;  // An index into the PTX function's statements.
  std::uint64_t immediate = 0;  // An address offset, a branch target, a mode or a table.

  [[nodiscard]] bool ends_basic_block() const { return step == Step::kBranch || step == Step::kExit; }
  [[nodiscard]] bool may_fall_through() const { return !ends_basic_block() || guard != kUnguarded; }
  [[nodiscard]] bool meets_lanes() const { return step == Step::kCollective || step == Step::kWarpSync; }
  [[nodiscard]] bool is_wide(int operand) const { return ((wide_operands >> operand) & 1) != 0; }
  [[nodiscard]] std::uint32_t result(int i = 0) const { return operands[i]; }
  [[nodiscard]] std::uint32_t source(int i) const { return operands[result_count + i]; }
  [[nodiscard]] std::uint32_t last_source() const { return operands[operand_count - 1]; }
};

}  // namespace quantcheck::sim
