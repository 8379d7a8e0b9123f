// Hands a cluster's events to the checks. A new check is a class, and a line here for each event that it wants.
#pragma once

#include "simulator/checks/access_checks.hpp"
#include "simulator/checks/access_log.hpp"
#include "simulator/checks/convergence.hpp"
#include "simulator/checks/presence.hpp"
#include "simulator/checks/shared_race.hpp"
#include "simulator/checks/tensor_map_check.hpp"
#include "simulator/checks/uninitialised.hpp"

namespace quantcheck::sim {

class ClusterChecks {
 public:
  ClusterChecks(Launch& launch, FindingLog& log)
      : launch_(&launch),
        log_(&log),
        order_(launch),
        races_(launch, order_, log),
        uninitialised_(launch, log),
        convergence_(launch, log),
        presence_(launch, order_, log),
        tensor_maps_(order_, log) {}
  ClusterChecks(const ClusterChecks&) = delete;
  ClusterChecks& operator=(const ClusterChecks&) = delete;

  void start(AccessLog& accesses) {
    accesses_ = &accesses;
    order_.start(accesses.cluster);
    convergence_.start();
    races_.start(accesses.cluster);
    presence_.start();
    tensor_maps_.start();
    uninitialised_.start();
  }

  // These three have events that no other check wants.
  [[nodiscard]] HappensBefore& order() { return order_; }
  [[nodiscard]] PresenceCheck& presence() { return presence_; }
  [[nodiscard]] TensorMapCheck& tensor_maps() { return tensor_maps_; }

  std::vector<OvertakingWrite> take_overtaking_writes() { return races_.take_overtaking_writes(); }

  // Before memory is touched. In a replay, it returns the lanes that read a value which depends on a tested race.
  LaneMask on_access(const Access& access) {
    LifetimeCheck::on_access(access, *log_);
    BoundsCheck::on_access(access, *log_);
    AlignmentCheck::on_access(access, *log_);
    ReadOnlyCheck::on_access(access, *log_);
    const Space space = access.region->space;
    // An mbarrier carries its own order, and a copy that reduces carries none.
    const bool has_phase = access.phase != Epoch();
    const bool is_by_lanes = access.issued == nullptr;
    if (access.is_strong() && is_by_lanes && !has_phase) order_.on_strong_access(access);
    if (access.kind != AccessKind::kRead && space != Space::kLocal && is_by_lanes) convergence_.on_store(access);
    if (space == Space::kShared) {
      if (has_phase || launch_->shape.cluster) presence_.on_shared_access(access);
      return access.kind == AccessKind::kRead ? races_.on_read(access) : 0;
    }
    if (space != Space::kGlobal) return 0;
    if (access.kind != AccessKind::kRead) tensor_maps_.on_global_write(access);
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
  void on_shared_operand(int reader, int warp) { uninitialised_.on_shared_operand(reader, warp); }
  void on_undefined_use(const Place& place, std::string_view use) { uninitialised_.on_undefined_use(place, use); }
  Origin on_undefined_global_write(const Access& access, int lane) {
    return uninitialised_.on_undefined_global_write(access, lane);
  }

  void on_collective(int warp, std::uint32_t statement, LaneMask lanes, const std::uint32_t* masks) {
    convergence_.on_collective(warp, statement, lanes, masks);
  }
  void on_barrier_wait(int barrier, const Place& place, bool aligned, bool whole_block) {
    convergence_.on_barrier_wait(barrier, place, aligned, whole_block);
  }
  void on_lanes_exit(int warp, LaneMask lanes) { convergence_.on_lanes_exit(warp, lanes); }
  void on_barrier_release(int block, int barrier, WarpMask waiting) {
    order_.on_barrier_release(block, barrier, waiting);
    convergence_.on_barrier_release(block, barrier);
  }
  void on_block_exit(int block) {
    order_.on_block_exit(block);
    presence_.on_block_exit(block);
  }

 private:
  const Launch* launch_;
  FindingLog* log_;
  HappensBefore order_;
  SharedRaceCheck races_;
  UninitialisedCheck uninitialised_;
  ConvergenceCheck convergence_;
  PresenceCheck presence_;
  TensorMapCheck tensor_maps_;
  AccessLog* accesses_ = nullptr;
};

}  // namespace quantcheck::sim
