// Runs 32 threads together. Lanes that branch apart become paths; the path with the lowest program counter goes
// first, which lets them meet again, and one that loops for long gives way, as on GPUs since Volta.
#pragma once

#include <optional>
#include <vector>

#include "simulator/machine/async_copies.hpp"
#include "simulator/machine/cluster_memory.hpp"
#include "simulator/machine/warp_registers.hpp"

namespace quantcheck::sim {

struct BarrierArrival {
  std::uint32_t barrier;
  std::uint32_t threads;  // 0 for the whole block.
  BarrierMode mode;
  int true_votes;  // For bar.red.
  int arrived_threads;
};

class Cluster;

class Warp : public WarpRegisters {
 public:
  enum class State : std::uint8_t {
    kReady,
    kYielded,    // Only within run(), which then returns.
    kOrdered,    // Waits for perform_ordered().
    kAsleep,     // No lanes can run, and some wait for wake().
    kAtBarrier,  // All its lanes are, and it waits for leave_barrier().
    kStuck,      // Its lanes wait for each other.
    kDone,
  };

  // What a path waits for (warp.cpp). Those from kPhase on are sleeps.
  enum class Wait : std::uint8_t {
    kNothing,
    kOtherPaths,
    kMembers,
    kBarrier,
    kOrder,
    kPhase,
    kWarpgroup,
    kClusterBarrier,
    kRegisters,
    kReductions
  };

  // The index counts through the cluster.
  Warp(const Launch& launch, int index, Cluster& cluster, ClusterMemory& memory, ClusterChecks& checks, FindingLog& log)
      : launch_(&launch),
        index_(index),
        rank_(launch.block_of(index)),
        cluster_(&cluster),
        memory_(&memory),
        checks_(&checks),
        log_(&log) {}

  void start(std::uint64_t cluster);
  // Until it must wait, or first loops back after about `slice` statements. Returns how many it ran.
  std::uint64_t run(std::uint64_t slice);
  void perform_ordered();
  void wake(Wait sleep);
  BarrierArrival barrier_arrival();
  void leave_barrier(std::uint32_t result);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] LaneMask lanes_that(Wait wait) const;
  [[nodiscard]] Place current_place() const;
  [[noreturn]] void raise_stuck();
  void add_to(Fingerprint& fingerprint) const;

  // For instructions.
  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] int rank() const { return rank_; }  // Of its block.
  [[nodiscard]] Cluster& cluster() const { return *cluster_; }
  [[nodiscard]] const Program& program() const { return *launch_->program; }
  [[nodiscard]] const Launch& launch() const { return *launch_; }
  [[nodiscard]] const Card& card() const { return launch_->card; }
  [[nodiscard]] ClusterMemory& memory() const { return *memory_; }
  [[nodiscard]] ClusterChecks& checks() const { return *checks_; }
  [[nodiscard]] AsyncCopies& copies() { return copies_; }
  [[nodiscard]] FindingLog& log() const { return *log_; }
  [[nodiscard]] Place place(const Instruction& instruction, LaneMask lanes) const {
    return {index_ * kLanes + first_lane(lanes), instruction.statement};
  }
  // For the effect of a kWaiting step: its lanes are to sleep.
  void sleep(Wait until) { sleep_ = until; }
  // Reports the lanes in which a source depends on uninitialised memory. `use` is as for on_undefined_use().
  void require_defined(const Instruction& instruction, LaneMask lanes, int source, std::string_view use);

  // For an instruction whose first source is its address.
  Request request(const Instruction& instruction, LaneMask lanes, int size) {
    return request(instruction, lanes, size, 0, instruction.space, instruction.immediate);
  }
  Request request(const Instruction& instruction, LaneMask lanes, int size, int source, Space space,
                  std::uint64_t offset);

 private:
  struct Path {
    std::uint32_t pc;
    LaneMask lanes;
    Wait wait = Wait::kNothing;
    std::uint32_t loops = 0;  // Backward branches that it took while the warp had other paths.
  };

  [[nodiscard]] const Instruction& instruction_at(const Path& path) const { return program().code[path.pc]; }
  void keep_to_own_block(Request& request) const;
  void park(const Path& path);
  void resume(Wait wait, std::uint32_t advance);
  std::optional<Path> take_next_path();
  std::uint64_t run_path(Path path, std::uint64_t slice);
  void leave_path(Path path, LaneMask active);
  LaneMask guarded_lanes(const Instruction& instruction, LaneMask lanes);
  void perform_together(const Instruction& instruction, LaneMask lanes);
  void meet_in_part(const Instruction& instruction, LaneMask lanes, const std::uint32_t* masks);
  void release_members();

  const Launch* launch_;
  int index_;
  int rank_;
  Cluster* cluster_;
  ClusterMemory* memory_;
  ClusterChecks* checks_;
  FindingLog* log_;
  State state_ = State::kDone;
  Wait sleep_ = Wait::kNothing;
  std::vector<Path> paths_;
  AsyncCopies copies_;
};

}  // namespace quantcheck::sim
