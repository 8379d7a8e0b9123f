// One launch, in rounds. In a round the resident blocks run side by side, each against memory as the round found it,
// up to their next global atomic or volatile access. Then, one block at a time in seeded order, stores are committed
// and those accesses are made. So nothing depends on the number of host threads, and blocks may wait for each other.
#pragma once

#include <mutex>
#include <set>

#include "simulator/checks/global_race.hpp"
#include "simulator/machine/cluster.hpp"

namespace quantcheck::sim {

struct LaunchResult {
  std::vector<Finding> findings;
  bool aborted = false;  // The last finding ended the launch.
  std::uint64_t statements = 0;
  std::string printed;
  Footprint footprint;
  RaceEvidence races;
  // The rest is of a sample.
  bool is_whole = true;                // It started all blocks, and each ran to its end.
  std::set<std::uint64_t> unfinished;  // The blocks that it cut short. They might yet have overwritten their stores.
  bool shows_end = true;               // The last block did its work, and so shows where the launch's stores end.
  double whole_statements = 0;         // What all blocks would take; too few if the last was cut short.
};

// It schedules clusters. They are blocks in most launches, and so the comments here call them that.
class Grid {
 public:
  // A place for a resident block.
  struct Slot {
    Grid* grid = nullptr;
    std::optional<std::uint64_t> index;
    std::unique_ptr<Cluster> cluster;  // Held only while it runs, so that short blocks reuse warm memory.
    WriteBuffer writes;
    AccessLog accesses;
    std::string printed;
    std::vector<Finding> findings;
    std::vector<OvertakingWrite> overtaking_writes;
    std::uint64_t statements = 0;
    bool has_released = false;
    bool released_after_wait = false;
    std::exception_ptr failure;
  };

  Grid(Launch& launch, Journal& journal);
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;

  // The steps of a round. Only `advance` may run on other threads. The last two throw an Abort.
  void begin_round(std::vector<Slot*>& resident);
  void advance(Slot& slot) noexcept;
  bool commit(Slot& slot);  // Returns whether the block ended or changed memory.
  void end_round();

  [[nodiscard]] bool is_done() const { return ended_ == clusters_; }
  // Whether a programmatic dependent launch may start.
  [[nodiscard]] bool has_released_dependents() const;
  void add_to(Fingerprint& fingerprint) const;
  // For when its resident blocks are known to repeat themselves.
  void raise_deadlock();
  void abort(const Finding& finding);

  LaunchResult take_result();

 private:
  [[nodiscard]] bool is_sample() const { return launch_->sampled_blocks != 0; }
  [[nodiscard]] bool is_last(const Slot& slot) const { return slot.index == volume(launch_->shape.clusters()) - 1; }
  [[nodiscard]] std::uint64_t cluster_number(std::uint64_t turn) const;
  [[nodiscard]] const Cluster* some_running_cluster() const;
  std::unique_ptr<Cluster> take_cluster();
  void keep(std::vector<Finding>& findings);
  void check_accesses(Slot& slot);
  bool perform_commit(Slot& slot);
  void vacate(Slot& slot);
  void leave_unfinished(Slot& slot);
  void keep_only_last_block();
  void cut_sample_short();

  Launch* launch_;
  Journal* journal_;
  std::uint64_t clusters_;              // How many will run: all, or a sample.
  std::vector<std::uint64_t> sampled_;  // The sample's block numbers; empty if all run.
  std::vector<Slot> slots_;
  std::uint64_t started_ = 0;
  std::uint64_t ended_ = 0;
  std::uint64_t charged_ = 0;
  std::uint64_t statements_before_round_ = 0;
  std::uint64_t last_block_statements_ = 0;
  std::uint64_t budget_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Cluster>> spare_;
  std::vector<const AccessLog*> running_;
  std::vector<Finding> races_found_;
  GlobalRaceCheck races_;
  std::set<std::tuple<std::string, std::string, std::string, std::string>> reported_;
  LaunchResult result_;
};

}  // namespace quantcheck::sim
