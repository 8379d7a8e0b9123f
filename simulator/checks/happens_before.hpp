// Which earlier accesses each thread of a cluster is ordered after. Order belongs to the object that carries it: a
// barrier, a phase of an mbarrier, a flag, or a group of copies or of wgmma.
//
// It orders more than the memory model does, so it can miss a race but never invents one. A fence, an arrival or a wait
// counts for its whole warp, and a fence for the warps that then meet it at a barrier too. Within a cluster, a strong
// read needs no fence of its own.
#pragma once

#include <unordered_map>
#include <vector>

#include "simulator/checks/events.hpp"
#include "simulator/machine/launch.hpp"

namespace quantcheck::sim {

enum class AgentKind : std::uint8_t { kWarp, kClusterBarrier, kMemoryBarrier, kWarpgroup, kBulkGroups, kCopyArrivals };

// What a strong write would publish.
struct Fenced {
  Knowledge to_cluster;
  Knowledge to_device;

  void join(const Fenced& other) {
    to_cluster.join(other.to_cluster);
    to_device.join(other.to_device);
  }
};

// What the warps that have arrived at some object bring to those that wait for it.
struct Meeting {
  Knowledge seen;
  Fenced fenced;
};

// How a warp's latest wait for an mbarrier passed. The last two are what a wrong parity gives.
enum class PhaseWait : std::uint8_t { kSawNewPhase, kBeforeFirstPhase, kSawOldPhase };

class HappensBefore {
 public:
  explicit HappensBefore(Launch& launch);

  void start(std::uint64_t cluster);
  int add_agent(AgentKind kind);
  [[nodiscard]] AgentKind kind_of(int agent) const { return agents_[agent]; }

  [[nodiscard]] const WarpView& view(int warp) const { return warps_[warp].view; }
  // Changes whenever the view does.
  [[nodiscard]] std::uint64_t version(int warp) const { return warps_[warp].version; }
  [[nodiscard]] WarpView view_of(int warp, const AsyncWork& work) const;
  [[nodiscard]] PhaseWait latest_phase_wait(int warp) const { return warps_[warp].latest_phase_wait; }
  // What the block's warps that have exited knew.
  [[nodiscard]] const Clock& clock_at_exit(int block) const { return blocks_[block].exited.seen.clock; }

  // Whether all blocks have let a programmatic dependent launch start, and had by then waited for their predecessor.
  [[nodiscard]] bool has_released_dependents() const;
  [[nodiscard]] bool released_after_wait() const;

  // An arrival that is relaxed brings only what came before the warp's fences.
  void arrive(Meeting& meeting, int warp, bool is_relaxed = false);
  void acquire(const Meeting& meeting, int warp);
  // The warp has waited until the first `count` phases or groups of that agent were complete.
  void on_completed(int warp, int agent, Time count);
  void on_phase_wait(int warp, PhaseWait how) { warps_[warp].latest_phase_wait = how; }

  void on_warp_sync(int warp, LaneMask members);
  // `barrier` counts within the block.
  void on_barrier_arrival(int barrier, int warp);
  void on_barrier_release(int block, int barrier, WarpMask waiting);
  void on_exit(int warp);
  void on_block_exit(int block) { blocks_[block].has_released = true; }
  void on_release(int warp, Strength scope);
  // Likewise within the cluster, but only for the first `count` phases of that agent.
  void on_release_of(int warp, int agent, Time count);
  void on_acquire(int warp);
  void on_proxy_fence(int warp, Space space);  // The generic space stands for all.
  void on_dependency_met(int warp);
  void on_dependents_released(int warp);
  void on_strong_access(const Access& access);

 private:
  struct WarpState {
    WarpView view;
    Fenced fenced;
    std::uint64_t version = 1;
    bool has_polled = false;  // It has loaded from global memory with a volatile or atomic load.
    PhaseWait latest_phase_wait = PhaseWait::kSawNewPhase;
  };

  struct BlockState {
    std::vector<Meeting> barriers;  // As far as they have been used.
    Meeting exited;
    bool has_released = false;
    bool has_waited = false;
  };

  Time tick(int warp);
  void bring(Meeting& meeting, int warp) const;
  void use_flag(const Access& access, std::uint64_t address);
  BlockState& block_of(int warp) { return blocks_[warp / warps_per_block_]; }

  int warps_per_block_;
  std::vector<WarpState> warps_;
  std::vector<BlockState> blocks_;
  std::vector<AgentKind> agents_;
  Flags* flags_;
  std::uint64_t cluster_ = 0;
  std::unordered_map<std::uint64_t, Fenced> published_;  // By the address of each flag.
  bool has_fenced_ = false;                              // Most kernels never do, and then their barriers carry less.
};

}  // namespace quantcheck::sim
