// Barriers and warp collectives that not all of their threads execute alike.
//
// A thread that has exited holds up neither, so an early return is no fault. One that goes round them, and on to code
// that lies after them, is.
#pragma once

#include <map>

#include "simulator/checks/finding_log.hpp"

namespace quantcheck::sim {

class ConvergenceCheck {
 public:
  ConvergenceCheck(const Launch& launch, FindingLog& log)
      : program_(launch.program),
        log_(&log),
        warps_per_block_(launch.warps_per_block()),
        latest_stores_(launch.warps_per_cluster()),
        waits_(static_cast<std::size_t>(kBarriers) * launch.blocks_per_cluster()) {}
  void start();

  void on_store(const Access& access) {
    Lanes<std::uint32_t>& latest = latest_stores_[access.warp];
    for (int lane = 0; lane < kLanes; ++lane)
      latest[lane] = has_lane(access.lanes, lane) ? access.statement : latest[lane];
  }
  void on_lanes_exit(int warp, LaneMask lanes);
  // `masks` holds the members that each lane names.
  void on_collective(int warp, std::uint32_t statement, LaneMask lanes, const std::uint32_t* masks);
  // Once for each statement at which lanes of a warp wait.
  void on_barrier_wait(int barrier, const Place& place, bool aligned, bool whole_block);
  void on_barrier_release(int block, int barrier);

 private:
  static constexpr std::uint32_t kNoStore = ~std::uint32_t{0};

  struct Departure {
    int warp;
    LaneMask lanes;
    std::uint32_t latest_store;
  };
  struct Wait {
    Place place;
    bool aligned;
    bool whole_block;
  };

  bool leads_to(std::uint32_t from, std::uint32_t to);
  bool lies_after(std::uint32_t later, std::uint32_t earlier) {
    return leads_to(earlier, later) && !leads_to(later, earlier);
  }
  void report_barrier(const Place& place, const Place& other, const char* what_it_does);

  const Program* program_;
  FindingLog* log_;
  int warps_per_block_;
  std::vector<Lanes<std::uint32_t>> latest_stores_;
  std::vector<Departure> departures_;
  std::vector<std::vector<Wait>> waits_;                  // By block, then by barrier.
  std::map<std::uint32_t, std::vector<bool>> reachable_;  // The statements that can follow one.
};

}  // namespace quantcheck::sim
