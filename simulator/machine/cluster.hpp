// The blocks that run together, and can reach each other's shared memory. A launch without clusters has one block in
// each. An object is reused for many clusters of a launch.
#pragma once

#include <map>
#include <vector>

#include "simulator/machine/block.hpp"
#include "simulator/machine/bulk_copies.hpp"
#include "simulator/machine/cluster_barrier.hpp"
#include "simulator/machine/warpgroup.hpp"

namespace quantcheck::sim {

class Cluster {
 public:
  explicit Cluster(Launch& launch);

  void start(WriteBuffer& writes, AccessLog& accesses);  // The log says which cluster this is.
  // Until all warps have ended or wait for something outside it, or for about `quantum` statements.
  void run(std::uint64_t quantum);
  void perform_ordered();

  [[nodiscard]] bool is_done() const { return live_warps_ == 0 && !bulk_copies_.has_due_reductions(); }
  // Round after round, its warps have done nothing that ends a wait.
  [[nodiscard]] bool is_stalled() const { return stalled_rounds_ > 1; }
  std::uint64_t take_statement_count() { return std::exchange(statements_, 0); }
  std::vector<Finding> take_findings() { return log_.take(); }
  [[nodiscard]] ClusterChecks& checks() { return checks_; }
  std::string take_printed() { return log_.take_printed(); }

  // Places a finding at a thread that is still running, or failing that at one that waits.
  [[nodiscard]] Finding finding_here(std::string kind, std::string detail) const;
  // If it is stalled, and the cause lies in its mbarriers or its registers.
  [[nodiscard]] std::optional<Finding> explain_deadlock() const;
  void add_to(Fingerprint& fingerprint) const;

  // For instructions.
  [[nodiscard]] Warp& warp(int index) { return warps_[index]; }
  [[nodiscard]] Block& block_of(const Warp& warp) { return blocks_[launch_->block_of(warp.index())]; }
  [[nodiscard]] Warpgroup& warpgroup_of(const Warp& warp);
  [[nodiscard]] ClusterBarrier& barrier() { return barrier_; }
  [[nodiscard]] MemoryBarriers& memory_barriers() { return memory_barriers_; }
  [[nodiscard]] BulkCopies& bulk_copies() { return bulk_copies_; }
  // For an instruction that does the work of many, so that budgets still bound the time.
  void charge(std::uint64_t statements) { statements_ += statements; }

 private:
  bool run_ready_warps();
  void watch_for_stall();
  [[nodiscard]] bool only_waits() const;
  void settle(Warp& warp);
  void finish();
  [[noreturn]] void raise_deadlock() const;

  const Launch* launch_;
  FindingLog log_;
  ClusterChecks checks_;
  ClusterMemory memory_;
  std::vector<Warp> warps_;  // Block after block.
  std::vector<Block> blocks_;
  ClusterBarrier barrier_;
  MemoryBarriers memory_barriers_;
  BulkCopies bulk_copies_;
  std::map<int, Warpgroup> warpgroups_;  // Those that have used wgmma, by their first warps.
  std::vector<int> turns_;               // The seeded order of the warps.
  int live_warps_ = 0;
  std::int64_t stalled_rounds_ = 0;
  std::uint64_t stalled_barriers_ = 0;  // The fingerprint of the mbarriers in those rounds.
  std::uint64_t statements_ = 0;
};

}  // namespace quantcheck::sim
