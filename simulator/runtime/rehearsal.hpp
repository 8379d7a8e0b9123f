// Two ways to try a problem that is too large to run whole (sim.h has the interface).
//
// A dry run only checks and lists the launches. A sample runs a few blocks of each, and keeps track of what that leaves
// unknown: afterwards every byte that still counts as initialised holds what a whole run would have put there.
#pragma once

#include <set>

#include "simulator/machine/grid.hpp"
#include "simulator/runtime/work_queue.hpp"

namespace quantcheck::sim {

class Rehearsal {
 public:
  static constexpr std::uint64_t kMostCopiedBytes = 16 * kMiB;

  struct Listed {
    std::string function;
    LaunchShape shape;
    qc_sim_launch raw;
  };

  explicit Rehearsal(GlobalMemory& memory) : memory_(&memory) {}

  // Both forget the rehearsal before.
  void begin_dry_run(bool enabled);
  void begin_sample(std::uint64_t blocks);

  [[nodiscard]] bool is_dry() const { return is_dry_; }
  [[nodiscard]] bool is_sample() const { return sampled_blocks_ != 0; }
  [[nodiscard]] bool is_on() const { return is_dry() || is_sample(); }

  void list(std::string function, const LaunchShape& shape = {});
  [[nodiscard]] const std::deque<Listed>& listed() const { return listed_; }

  // Sets how much of the launch runs.
  void limit(Launch& launch) const;
  void after_launch(const KernelCall& call, const LaunchResult& result);
  // For a copy or a fill of these bytes. Returns whether it is to be done; if not, the target becomes unknown.
  bool admits(Region& target, std::uint64_t offset, std::uint64_t bytes);
  // For work that is not done, and would cost about as much as so many warp instructions.
  void leave_out(Region& target, std::uint64_t cost);
  // These throw an Abort if the host would get or give more than a rehearsal can afford, or act on unknown values.
  void require_host_copy(std::uint64_t bytes) const;
  void require_known(const Region& source, std::uint64_t offset, std::uint64_t bytes) const;

  void set_constant(Region& region, bool is_constant);
  // Calls visit(offset, bytes) for each run of bytes that the sample has written, and that are still known.
  void for_each_result(const Region& region, const std::function<void(std::uint64_t, std::uint64_t)>& visit) const;

  [[nodiscard]] std::uint64_t reach(const Region& region) const {
    return reach_.contains(&region) ? reach_.at(&region) : 0;
  }

  qc_sim_sample summary{};

 private:
  void forget(Region& region);
  void note_written(const Region& region, std::uint64_t offset, std::uint64_t bytes);
  [[nodiscard]] std::set<Region*> reachable_regions(const KernelCall& call, const LaunchResult& result) const;

  GlobalMemory* memory_;
  bool is_dry_ = false;
  std::uint64_t sampled_blocks_ = 0;
  std::uint64_t spent_ = 0;  // Warp instructions.
  std::deque<Listed> listed_;
  std::set<Region*> constants_;
  std::set<Region*> targets_;  // Known not to be constant.
  std::map<const Region*, std::uint64_t> reach_;
  std::map<const Region*, std::set<std::uint64_t>> written_pages_;
};

}  // namespace quantcheck::sim
