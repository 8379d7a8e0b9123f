// Two accesses to the same shared bytes race if one writes, nothing orders them, and they are not both atomic or
// volatile. Writes of equal values do not race. An access that is ordered after the issue of a cp.async to those bytes,
// but not after its arrival, lacks a wait.
//
// A bulk copy or a wgmma is checked once, when it is issued. It must follow what its issuer knew then, and whoever
// comes after it must know that it has ended. So what is found does not depend on when it really ends.
#pragma once

#include <unordered_map>
#include <vector>

#include "simulator/checks/finding_log.hpp"
#include "simulator/checks/happens_before.hpp"
#include "simulator/checks/race_replay.hpp"
#include "simulator/checks/shared_history.hpp"

namespace quantcheck::sim {

class SharedRaceCheck {
 public:
  SharedRaceCheck(const Launch& launch, const HappensBefore& order, FindingLog& log)
      : replay_(launch.replay), order_(&order), log_(&log) {}

  void start(std::uint64_t cluster);

  // In a replay, both return the lanes whose values depend on the order of a tested race.
  LaneMask on_read(const Access& access);
  // `unchanged` are the lanes that stored what was already there.
  LaneMask on_write(const Access& access, LaneMask unchanged, CopyStage stage);

  std::vector<OvertakingWrite> take_overtaking_writes() { return std::exchange(overtaking_, {}); }

 private:
  using Visit = SharedVisit;
  class Horizon;

  SharedPage* pages_of(const Access& access);
  [[nodiscard]] const WarpView& view_of(const Access& access) const {
    return access.issued == nullptr ? order_->view(access.warp) : *access.issued;
  }
  [[nodiscard]] Visit visit_of(const Access& access) const;  // Without its lanes.
  void compare_read(const Access& access, LaneMask lanes, const Visit& write);
  void compare_write(const Access& access, int lane, const Visit& write, bool is_unchanged, CopyStage stage);
  void compare(const Access& access, int lane, const Visit& earlier, AccessKind earlier_kind) {
    const LaneMask rivals = view_of(access).unordered(earlier.epoch(), earlier.lanes, lane);
    if (earlier.in_flight != 0 || (rivals != 0 && (earlier.strong == 0 || !access.is_strong())))
      report(access, lane, earlier, rivals, earlier_kind);
  }
  void report(const Access& access, int lane, const Visit& earlier, LaneMask rivals, AccessKind earlier_kind);
  void require_proxy_fence(const Access& access, int lane, const Visit& write);
  void note_overtaking_write(const Access& access);
  [[nodiscard]] LaneMask find_overtaken_lanes(const Access& access) const;

  const RaceReplay* replay_;
  const HappensBefore* order_;
  FindingLog* log_;
  std::vector<std::vector<SharedPage>> pages_;  // By variable.
  std::uint64_t sequence_ = 0;
  std::vector<OvertakingWrite> overtaking_;

  // For a replay.
  struct ComingWrite {
    const OvertakingWrite* write;
    int lane;
  };
  std::unordered_map<std::uint32_t, std::vector<ComingWrite>> coming_;  // For every 16 bytes of shared memory.
  LaneMask doubtful_ = 0;                                               // Of the present access.
};

}  // namespace quantcheck::sim
