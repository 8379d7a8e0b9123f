// Hands a block's events to the checks. A new check is a class, and a line here for each event that it wants.
#pragma once

#include "simulator/checks/access_checks.hpp"
#include "simulator/checks/shared_race.hpp"
#include "simulator/checks/uninitialised.hpp"

namespace quantcheck::sim {

class BlockChecks {
 public:
  BlockChecks(int warps, FindingLog& log)
      : log_(&log), order_(warps), races_(order_, log), uninitialised_(warps, log) {}
  BlockChecks(const BlockChecks&) = delete;
  BlockChecks& operator=(const BlockChecks&) = delete;

  void start() {
    order_.start();
    races_.start();
    uninitialised_.start();
  }

  // Before memory is touched.
  void on_access(const Access& access) {
    LifetimeCheck::on_access(access, *log_);
    BoundsCheck::on_access(access, *log_);
    AlignmentCheck::on_access(access, *log_);
    ReadOnlyCheck::on_access(access, *log_);
    if (access.strong)
      order_.on_strong_access(access.warp, access.kind != AccessKind::kWrite, access.kind != AccessKind::kRead);
    if (access.kind == AccessKind::kRead && access.region->space == Space::kShared) races_.on_read(access);
  }
  void on_shared_write(const Access& access, LaneMask unchanged) { races_.on_write(access, unchanged); }

  void on_undefined_read(const Access& access, int lane) { uninitialised_.on_undefined_read(access, lane); }
  void on_undefined_use(const Place& place, std::string_view use) { uninitialised_.on_undefined_use(place, use); }
  Origin on_undefined_global_write(const Access& access, int lane) {
    return uninitialised_.on_undefined_global_write(access, lane);
  }

  void on_fence(int warp) { order_.on_fence(warp); }
  void on_warp_sync(int warp, LaneMask members) { order_.on_warp_sync(warp, members); }
  void on_barrier_arrival(int barrier, int warp) { order_.on_barrier_arrival(barrier, warp); }
  void on_barrier_release(int barrier, WarpMask waiting) { order_.on_barrier_release(barrier, waiting); }
  void on_exit(int warp) { order_.on_exit(warp); }

 private:
  FindingLog* log_;
  HappensBefore order_;
  SharedRaceCheck races_;
  UninitialisedCheck uninitialised_;
};

}  // namespace quantcheck::sim
