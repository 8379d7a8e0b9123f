// What the machine tells the checks.
#pragma once

#include "simulator/checks/knowledge.hpp"
#include "simulator/machine/region.hpp"
#include "simulator/program/instruction.hpp"

namespace quantcheck::sim {

constexpr int kMaxAccessShift = 4;
constexpr int kMaxAccessBytes = 1 << kMaxAccessShift;  // The most that one lane accesses at once.

// Makes each cell of a shadow into 2^halvings equal ones.
template <class Cell>
void split_cells(std::vector<Cell>& cells, int halvings) {
  cells.resize(cells.size() << halvings);
  for (std::size_t i = cells.size(); i-- > 1;) cells[i] = cells[i >> halvings];
}

// Within a cluster, whose warps are numbered block after block. A launch without clusters has one block in each.
struct Place {
  int thread = 0;
  std::uint32_t statement = 0;
};

enum class AccessKind : std::uint8_t { kRead, kWrite, kUpdate };

// A cp.async counts as a write both when it is issued and when it arrives.
enum class CopyStage : std::uint8_t { kNone, kIssued, kArrived };

// The lanes of one instruction that reach for one region.
struct Access {
  Lanes<std::int64_t> offsets;  // From the region's start. Inactive lanes repeat the first active one.
  Region* region;               // Null if the addresses belong to nothing; the offsets are then from 0.
  AccessKind kind;
  Strength strength;
  int size;
  int warp;
  LaneMask lanes;
  std::uint32_t statement;
  const WarpView* issued;  // If asynchronous work makes it: the view of that. Its lanes are then only pieces of it.
  Epoch phase;             // If an mbarrier takes part: the phase that cannot end without it.
  Epoch fenced_setup;      // The write that initialised that mbarrier, if a fence for such writes alone orders it.
  std::int64_t lowest;
  std::int64_t highest;
  std::uint64_t offset_bits;  // Of all, at least those that decide alignment.
  bool contiguous;            // All 32 lanes, each right after the one before.

  [[nodiscard]] bool is_strong() const { return strength != Strength::kWeak; }
  [[nodiscard]] bool is_uniform() const { return lowest == highest; }
  [[nodiscard]] bool is_in_bounds() const {
    return region != nullptr && lowest >= region->open_begin && highest <= region->open_end - size;
  }
  [[nodiscard]] Place place(int lane) const {
    return {warp * kLanes + (issued != nullptr && issued->work ? issued->work->issuer() : lane), statement};
  }
  [[nodiscard]] std::uint64_t address(int lane) const { return (region == nullptr ? 0 : region->base) + offsets[lane]; }
  // Such as "a 4-byte read of byte 64 of 'weight' (64 bytes)".
  [[nodiscard]] std::string describe(int lane) const {
    constexpr std::array kVerbs{"read of", "write to", "atomic update of"};
    const std::string target =
        region == nullptr ? fmt::format("address {:#x}", address(lane)) : region->describe(offsets[lane]);
    return fmt::format("{} {}-byte {} {}", size == 8 ? "an" : "a", size, kVerbs[static_cast<int>(kind)], target);
  }
};

}  // namespace quantcheck::sim
