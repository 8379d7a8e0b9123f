// Hands a block's events to the checks. A new check is a class, and a line here for each event that it wants.
#pragma once

#include "simulator/checks/access_checks.hpp"
#include "simulator/checks/access_log.hpp"
#include "simulator/checks/convergence.hpp"
#include "simulator/checks/shared_race.hpp"
#include "simulator/checks/uninitialised.hpp"

namespace quantcheck::sim {

class BlockChecks {
 public:
  BlockChecks(Launch& launch, FindingLog& log)
      : launch_(&launch),
        log_(&log),
        order_(launch.warps_per_block(), launch.flags),
        races_(launch, order_, log),
        uninitialised_(launch, log),
        convergence_(launch, log) {}
  BlockChecks(const BlockChecks&) = delete;
  BlockChecks& operator=(const BlockChecks&) = delete;

  void start(AccessLog& accesses) {
    accesses_ = &accesses;
    order_.start(accesses.block);
    convergence_.start();
    races_.start(accesses.block);
    uninitialised_.start();
  }

  [[nodiscard]] const HappensBefore& order() const { return order_; }
  std::vector<OvertakingWrite> take_overtaking_writes() { return races_.take_overtaking_writes(); }

  // Before memory is touched. In a replay, it returns the lanes that read a value which depends on a tested race.
  LaneMask on_access(const Access& access) {
    LifetimeCheck::on_access(access, *log_);
    BoundsCheck::on_access(access, *log_);
    AlignmentCheck::on_access(access, *log_);
    ReadOnlyCheck::on_access(access, *log_);
    const Space space = access.region->space;
    if (access.is_strong()) order_.on_strong_access(access);
    if (access.kind != AccessKind::kRead && space != Space::kLocal) convergence_.on_store(access);
    if (space == Space::kShared) return access.kind == AccessKind::kRead ? races_.on_read(access) : 0;
    if (space != Space::kGlobal) return 0;
    if (launch_->is_replay()) return launch_->replay->doubtful_lanes(access);
    accesses_->add(access, order_);
    return 0;
  }
  // Likewise, it returns the lanes after whose write the memory depends on one.
  LaneMask on_shared_write(const Access& access, LaneMask unchanged, CopyStage stage) {
    return races_.on_write(access, unchanged, stage);
  }
  void on_global_store(const Access& access, const std::byte* data) {
    if (!launch_->is_replay()) accesses_->add_stored(data, access.size);
  }

  void on_absent_shuffle_source(const Place& place, int source) {
    uninitialised_.on_absent_shuffle_source(place, source);
  }
  void on_unwritten_register(const Place& place) { uninitialised_.on_unwritten_register(place); }
  void on_undefined_read(const Access& access, int lane) { uninitialised_.on_undefined_read(access, lane); }
  void on_undefined_use(const Place& place, std::string_view use) { uninitialised_.on_undefined_use(place, use); }
  Origin on_undefined_global_write(const Access& access, int lane) {
    return uninitialised_.on_undefined_global_write(access, lane);
  }

  void on_release(int warp, Strength scope) { order_.on_release(warp, scope); }
  void on_acquire(int warp) { order_.on_acquire(warp); }
  void on_dependency_met(int warp) { order_.on_dependency_met(warp); }
  void on_dependents_released(int warp) { order_.on_dependents_released(warp); }
  void on_collective(int warp, std::uint32_t statement, LaneMask lanes, const std::uint32_t* masks) {
    convergence_.on_collective(warp, statement, lanes, masks);
  }
  void on_barrier_wait(int barrier, const Place& place, bool aligned, bool whole_block) {
    convergence_.on_barrier_wait(barrier, place, aligned, whole_block);
  }
  void on_lanes_exit(int warp, LaneMask lanes) { convergence_.on_lanes_exit(warp, lanes); }
  void on_warp_sync(int warp, LaneMask members) { order_.on_warp_sync(warp, members); }
  void on_barrier_arrival(int barrier, int warp) { order_.on_barrier_arrival(barrier, warp); }
  void on_barrier_release(int barrier, WarpMask waiting) {
    order_.on_barrier_release(barrier, waiting);
    convergence_.on_barrier_release(barrier);
  }
  void on_exit(int warp) { order_.on_exit(warp); }

 private:
  const Launch* launch_;
  FindingLog* log_;
  HappensBefore order_;
  SharedRaceCheck races_;
  UninitialisedCheck uninitialised_;
  ConvergenceCheck convergence_;
  AccessLog* accesses_ = nullptr;
};

}  // namespace quantcheck::sim
