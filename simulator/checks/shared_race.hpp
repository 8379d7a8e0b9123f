// Two accesses to the same shared bytes race if one writes, nothing orders them, and they are not both atomic or
// volatile. Writes of equal values do not race. An access that is ordered after the issue of a cp.async to those bytes,
// but not after its arrival, lacks a wait.
#pragma once

#include <vector>

#include "simulator/checks/finding_log.hpp"
#include "simulator/checks/happens_before.hpp"
#include "simulator/checks/race_replay.hpp"

namespace quantcheck::sim {

class SharedRaceCheck {
 public:
  SharedRaceCheck(const Launch& launch, const HappensBefore& order, FindingLog& log)
      : replay_(launch.replay), order_(&order), log_(&log) {}
  void start(std::uint64_t block);
  // In a replay, both return the lanes whose values depend on the order of a tested race.
  LaneMask on_read(const Access& access);
  // `unchanged` are the lanes that stored what was already there.
  LaneMask on_write(const Access& access, LaneMask unchanged, CopyStage stage);

  std::vector<OvertakingWrite> take_overtaking_writes() { return std::exchange(overtaking_, {}); }

 private:
  struct Visit {
    Time time = 0;
    LaneMask lanes = 0;
    std::uint32_t statement : 24 = 0;
    std::uint32_t warp : 5 = 0;
    std::uint32_t strong : 1 = 0;
    std::uint32_t in_flight : 1 = 0;  // A cp.async that has been issued,
    std::uint32_t copied : 1 = 0;     // and one that has arrived.
  };
  // Readers from two warps suffice under whole-block barriers: a writer belongs to at most one of them.
  struct Cell {
    Visit write;
    std::array<Visit, 2> reads;
  };
  // A cell covers as many bytes as the smallest access to its variable so far.
  struct History {
    int shift = kMaxAccessShift;
    std::vector<Cell> cells;
  };

  class Horizon;

  History& history_of(const Access& access);
  [[nodiscard]] Visit visit_of(const Access& access) const;  // Without its lanes.
  void compare_read(const Access& access, LaneMask lanes, const Visit& write);
  void compare_write(const Access& access, int lane, const Cell& cell, bool is_unchanged, CopyStage stage);
  void compare(const Access& access, int lane, const Visit& earlier, AccessKind earlier_kind) {
    const LaneMask rivals = order_->view(access.warp).unordered(earlier.warp, earlier.lanes, earlier.time, lane);
    if (earlier.in_flight != 0 || (rivals != 0 && (earlier.strong == 0 || !access.is_strong())))
      report(access, lane, earlier, rivals, earlier_kind);
  }
  void report(const Access& access, int lane, const Visit& earlier, LaneMask rivals, AccessKind earlier_kind);
  void note_overtaking_write(const Access& access);
  [[nodiscard]] LaneMask find_overtaken_lanes(const Access& access) const;

  const RaceReplay* replay_;
  const HappensBefore* order_;
  FindingLog* log_;
  std::vector<History> histories_;
  std::uint64_t sequence_ = 0;
  std::vector<OvertakingWrite> overtaking_;

  // For a replay.
  struct ComingWrite {
    const OvertakingWrite* write;
    int lane;
  };
  std::vector<std::vector<ComingWrite>> coming_;  // For every 16 bytes of shared memory.
  LaneMask doubtful_ = 0;                         // Of the present access.
};

}  // namespace quantcheck::sim
