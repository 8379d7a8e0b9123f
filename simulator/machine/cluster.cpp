// The warps of a cluster take turns, in an order that is drawn once for each. A turn moves a warp on from kReady:
//
//                +--> kAtBarrier --- the last warp arrives, or exits ---+
//                +--> kOrdered ----- the round's commit performs it ----+--> kReady
//                +--> kAsleep ------ what it waits for happens ---------+
//   kReady --run-+--> (its turn is over) -------------------------------+
//                +--> kStuck         its lanes wait for each other: a finding
//                +--> kDone
//
// On a GPU, warps that start together stay close, which often hides a missing barrier. Here a warp runs as far ahead as
// the barriers let it, and a copy lands only when none can, so the cluster meets the orders that a GPU shows only
// rarely.
#include "simulator/machine/cluster.hpp"

#include <numeric>

#include "simulator/machine/shuffler.hpp"

namespace quantcheck::sim {
namespace {

// A warp's turn: long enough to use the host's cache, short enough that one that spins on its neighbour is cheap.
constexpr std::uint64_t kWarpSlice = 4096;

// A wait that reads the clock to back off, as cuda::barrier's does, never repeats itself exactly. After so many rounds
// in which all warps wait and no mbarrier changes, no further copy is expected.
constexpr int kPatientRounds = 1024;

}  // namespace

Cluster::Cluster(Launch& launch)
    : launch_(&launch),
      log_(launch),
      checks_(launch, log_),
      memory_(launch, checks_),
      barrier_(warps_, checks_, log_),
      memory_barriers_(memory_, checks_.order(), log_, warps_),
      bulk_copies_(launch, memory_, memory_barriers_, checks_.order(), log_),
      turns_(launch.warps_per_cluster()) {
  for (int index = 0; index < launch.warps_per_cluster(); ++index)
    warps_.emplace_back(launch, index, *this, memory_, checks_, log_);
  const std::size_t each = launch.warps_per_block();
  for (int rank = 0; rank < launch.blocks_per_cluster(); ++rank)
    blocks_.emplace_back(rank, std::span(warps_).subspan(rank * each, each), checks_, log_);
}

void Cluster::start(WriteBuffer& writes, AccessLog& accesses) {
  const std::uint64_t index = accesses.cluster;
  log_.start(index);
  checks_.start(accesses);
  memory_.start(writes);
  for (Warp& warp : warps_) warp.start(index);
  for (Block& block : blocks_) block.start();
  barrier_.start();
  memory_barriers_.start();
  bulk_copies_.start();
  warpgroups_.clear();
  std::iota(turns_.begin(), turns_.end(), 0);
  Shuffler(launch_->seed, index + 1).shuffle(turns_);
  live_warps_ = launch_->warps_per_cluster();
  stalled_rounds_ = 0;
}

Warpgroup& Cluster::warpgroup_of(const Warp& warp) {
  const int first = warp.index() - warp.index() % launch_->warps_per_block() % kWarpgroupWarps;
  return warpgroups_.try_emplace(first, first, checks_.order()).first->second;
}

bool Cluster::run_ready_warps() {
  bool ran = false;
  for (const int index : turns_) {
    Warp& warp = warps_[index];
    if (warp.state() != Warp::State::kReady) continue;
    const std::uint64_t count = warp.run(kWarpSlice);
    statements_ += count;
    settle(warp);
    ran = true;
  }
  return ran;
}

void Cluster::run(std::uint64_t quantum) {
  while (statements_ < quantum && (run_ready_warps() || bulk_copies_.land_awaited())) {
  }
  // A warp that never stops may be spinning for one that waits for a copy.
  if (statements_ >= quantum) bulk_copies_.land_awaited();
  watch_for_stall();
  // A test of an mbarrier does not wait for ever: its thread may have other things to do.
  for (Warp& warp : warps_) warp.wake(Warp::Wait::kPhase);
  if (only_waits()) raise_deadlock();
}

void Cluster::watch_for_stall() {
  if (!only_waits()) {
    stalled_rounds_ = 0;
    return;
  }
  Fingerprint barriers;
  memory_barriers_.add_to(barriers);
  if (std::exchange(stalled_barriers_, barriers.value()) != barriers.value()) stalled_rounds_ = 0;
  if (++stalled_rounds_ == kPatientRounds) memory_barriers_.require_all_bytes();
}

bool Cluster::only_waits() const {
  const auto can_go_on = [](const Warp& warp) {
    return warp.state() == Warp::State::kReady || warp.state() == Warp::State::kOrdered;
  };
  return live_warps_ != 0 && !bulk_copies_.has_due_reductions() && std::ranges::none_of(warps_, can_go_on);
}

// Acts on the state in which a turn has left the warp.
void Cluster::settle(Warp& warp) {
  if (warp.state() == Warp::State::kStuck) warp.raise_stuck();
  if (warp.state() == Warp::State::kAtBarrier) {
    block_of(warp).arrive(warp);
  } else if (warp.state() == Warp::State::kDone) {
    block_of(warp).on_exit(warp);
    if (--live_warps_ == 0) finish();
  }
  barrier_.end_phase_if_complete();
}

void Cluster::finish() {
  bulk_copies_.land_all_groups();
  memory_barriers_.require_all_bytes();
}

void Cluster::perform_ordered() {
  bulk_copies_.land_due_reductions();
  for (const int index : turns_) {
    if (warps_[index].state() == Warp::State::kOrdered) warps_[index].perform_ordered();
    warps_[index].wake(Warp::Wait::kReductions);
  }
}

std::optional<Finding> Cluster::explain_deadlock() const {
  for (const Block& block : blocks_) {
    if (std::optional<Finding> unmet = block.find_unmet_budget()) return unmet;
  }
  std::optional<Finding> finding = memory_barriers_.explain_deadlock();
  if (finding && finding->kind == "deadlock") {
    for (const Block& block : blocks_) finding->detail += block.describe_waits();
  }
  return finding;
}

void Cluster::raise_deadlock() const {
  std::string waits;
  for (const Block& block : blocks_) {
    if (std::optional<Finding> unmet = block.find_unmet_budget()) throw Abort(std::move(*unmet));
    waits += block.describe_waits();
  }
  throw Abort(finding_here("deadlock", "no barrier of the block can complete" + waits));
}

Finding Cluster::finding_here(std::string kind, std::string detail) const {
  return log_.make(std::move(kind), std::ranges::min_element(warps_, {}, &Warp::state)->current_place(),
                   std::move(detail));
}

void Cluster::add_to(Fingerprint& fingerprint) const {
  for (const Warp& warp : warps_) warp.add_to(fingerprint);
  for (const Block& block : blocks_) block.add_to(fingerprint);
  barrier_.add_to(fingerprint);
  memory_barriers_.add_to(fingerprint);
  memory_.add_to(fingerprint);
}

}  // namespace quantcheck::sim
