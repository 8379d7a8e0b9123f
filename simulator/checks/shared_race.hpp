// Two accesses to the same shared bytes race if one writes, nothing orders them, and they are not both atomic or
// volatile. Writes of equal values do not race. An access that is ordered after the issue of a cp.async to those bytes,
// but not after its arrival, lacks a wait.
#pragma once

#include <vector>

#include "simulator/checks/finding_log.hpp"
#include "simulator/checks/happens_before.hpp"

namespace quantcheck::sim {

class SharedRaceCheck {
 public:
  SharedRaceCheck(const HappensBefore& order, FindingLog& log) : order_(&order), log_(&log) {}
  void start();

  void on_read(const Access& access);
  // `unchanged` are the lanes that stored what was already there.
  void on_write(const Access& access, LaneMask unchanged, CopyStage stage);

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

  History& history_of(const Access& access);
  [[nodiscard]] Visit visit_of(const Access& access, LaneMask lanes) const;
  void read_cell(const Access& access, const Visit& visit, Cell& cell);
  void compare(const Access& access, int lane, const Visit& earlier, const char* verb) {
    const LaneMask rivals = order_->view(access.warp).unordered(earlier.warp, earlier.lanes, earlier.time, lane);
    if (earlier.in_flight != 0 || (rivals != 0 && (earlier.strong == 0 || !access.is_strong())))
      report(access, lane, earlier, rivals, verb);
  }
  void report(const Access& access, int lane, const Visit& earlier, LaneMask rivals, const char* verb);

  const HappensBefore* order_;
  FindingLog* log_;
  std::vector<History> histories_;
};

}  // namespace quantcheck::sim
