#include "simulator/checks/race_causes.hpp"

namespace quantcheck::sim {

RaceCause find_race_cause(const HappensBefore& order, const SharedVisit& present, const SharedVisit& earlier,
                          bool present_writes, bool earlier_writes) {
  constexpr const char* kOldPhase =
      "a wait for the mbarrier passed at once, on an earlier phase, so its parity is wrong";
  const AgentKind before = order.kind_of(earlier.agent);
  const char* rival = earlier_writes ? "a write" : "a read";
  if (before != AgentKind::kWarp) rival = before == AgentKind::kWarpgroup ? "a wgmma" : "a copy";

  const bool is_refill = present_writes && order.kind_of(present.agent) == AgentKind::kMemoryBarrier;
  if (is_refill && before != AgentKind::kBulkGroups) {
    const bool writer_was_hasty = order.latest_phase_wait(present.warp) == PhaseWait::kSawOldPhase;
    if (writer_was_hasty || (earlier.hasty != 0 && !earlier_writes)) return {"wrong_phase", rival, kOldPhase};
    return {"early_refill", rival,
            "the stage is filled before it was released, or was used before its mbarrier said that it was full"};
  }
  if ((before == AgentKind::kMemoryBarrier || before == AgentKind::kCopyArrivals) && earlier_writes) {
    if (present.hasty != 0) return {"wrong_phase", rival, kOldPhase};
    return {"missing_wait", rival, "nothing has waited for the phase of the mbarrier in which that copy ends"};
  }
  if (before == AgentKind::kWarpgroup)
    return {"wgmma_in_flight", rival, "no wgmma.wait_group that covers it lies between them"};
  if (before != AgentKind::kWarp)
    return {"source_reused", rival, "no wait for that copy to have read its source lies between them"};
  const bool is_within_warp = earlier.agent == present.warp && order.kind_of(present.agent) != AgentKind::kWarpgroup;
  return {"shared_race", rival, is_within_warp ? "no __syncwarp lies between them" : "no barrier lies between them"};
}

}  // namespace quantcheck::sim
