// The blocks of one launch pass through as many slots as the card could keep resident:
//
//     queued             slots               ended
//   ... 9 8 7   ->   [4] [1] [6] [5]   ->   0 2 3
//
// A GPU does not preempt a block to start another, so a block keeps its slot until it ends. A kernel that waits for a
// block which is still queued therefore deadlocks here as it would there. wave.cpp draws the steps of a round.
//
// A sample runs only a few blocks of a launch that is too large to simulate. What would be a finding in a whole launch
// (a hang, a deadlock, a value that nobody wrote) may then be the fault of the missing blocks, and only cuts it short.
#include "simulator/machine/grid.hpp"

namespace quantcheck::sim {
namespace {

// A block's share of a round, in statements. One that spins on plain loads must stop for others' stores to be
// committed.
constexpr std::uint64_t kBlockQuantum = 100'000;
// A round takes about as long as this many statements, however few it runs.
constexpr std::uint64_t kLeastRoundCharge = 1000;
// A block that runs for long hands in its log in pieces, so that the oldest can be dropped.
constexpr std::size_t kMostLogBytes = std::size_t{1} << 18;
constexpr std::size_t kMostPrintedBytes = std::size_t{8} << 20;
// With so many times a sample's budget, the last block gets through a long K to its results.
constexpr std::uint64_t kLastBlockBudgets = 10;

// The last block has the largest offsets. At the grid's other corners one term of an offset stands alone, so that the
// others cannot make up for its overflow. Any further blocks are spread evenly.
std::vector<std::uint64_t> choose_sample(const Extent& grid, std::uint64_t count) {
  const std::uint64_t all = volume(grid);
  std::set<std::uint64_t> chosen;
  const auto add = [&](std::uint64_t block) {
    if (chosen.size() < count) chosen.insert(block);
  };
  add(all - 1);
  for (const std::uint64_t z : {0U, grid[2] - 1}) {
    for (const std::uint64_t y : {0U, grid[1] - 1}) {
      for (const std::uint64_t x : {0U, grid[0] - 1}) add((z * grid[1] + y) * grid[0] + x);
    }
  }
  const std::uint64_t gaps = count - chosen.size() + 1;
  for (std::uint64_t i = 1; i < gaps; ++i) add(all * i / gaps);
  return {chosen.begin(), chosen.end()};
}

}  // namespace

Grid::Grid(Launch& launch, Journal& journal)
    : launch_(&launch),
      journal_(&journal),
      clusters_(volume(launch.shape.clusters())),
      budget_(launch.instruction_budget),
      races_(launch, races_found_) {
  if (is_sample() && clusters_ > launch.sampled_blocks) {
    sampled_ = choose_sample(launch.shape.clusters(), launch.sampled_blocks);
    clusters_ = sampled_.size();
    result_.is_whole = false;
  }
  slots_.resize(std::min(clusters_, resident_clusters(*launch.program, launch.shape, launch.card)));
  for (Slot& slot : slots_) {
    slot.grid = this;
    running_.push_back(&slot.accesses);
  }
}

std::uint64_t Grid::cluster_number(std::uint64_t turn) const { return sampled_.empty() ? turn : sampled_[turn]; }

// Blocks start in rising order, as on GPUs; kernels such as CUB's scan rely on it.
void Grid::begin_round(std::vector<Slot*>& resident) {
  statements_before_round_ = result_.statements;
  for (Slot& slot : slots_) {
    if (!slot.index && started_ < clusters_) {
      slot.index = cluster_number(started_++);
      slot.accesses.cluster = *slot.index;
    }
    if (slot.index) resident.push_back(&slot);
  }
}

std::unique_ptr<Cluster> Grid::take_cluster() {
  const std::scoped_lock lock(mutex_);
  if (spare_.empty()) return std::make_unique<Cluster>(*launch_);
  std::unique_ptr<Cluster> cluster = std::move(spare_.back());
  spare_.pop_back();
  return cluster;
}

// The parallel half of a round. It leaves all results in the slot, even an exception, so that `commit` takes them in
// the seeded order and not in that of the host's threads.
void Grid::advance(Slot& slot) noexcept {
  try {
    if (slot.cluster == nullptr) {
      slot.cluster = take_cluster();
      slot.cluster->start(slot.writes, slot.accesses);
    }
    slot.cluster->run(kBlockQuantum);
  } catch (...) {
    slot.failure = std::current_exception();
  }
  if (slot.cluster == nullptr) return;
  slot.statements = slot.cluster->take_statement_count();
  slot.findings = slot.cluster->take_findings();
  slot.printed = slot.cluster->take_printed();
  ClusterChecks& checks = slot.cluster->checks();
  slot.overtaking_writes = checks.take_overtaking_writes();
  slot.has_released = checks.order().has_released_dependents();
  slot.released_after_wait = checks.order().released_after_wait();
  if (!slot.cluster->is_done()) return;
  const std::scoped_lock lock(mutex_);
  spare_.push_back(std::move(slot.cluster));
}

// Many blocks make the same mistake: one finding is kept for each kind and place in the source.
void Grid::keep(std::vector<Finding>& findings) {
  for (Finding& finding : findings) {
    if (reported_.emplace(finding.kind, finding.source, finding.other_source, finding.racing_write).second)
      result_.findings.push_back(std::move(finding));
  }
  findings.clear();
}

void Grid::check_accesses(Slot& slot) {
  // The blocks that a sample leaves out might have ordered the others.
  if (!is_sample()) races_.check(slot.accesses, result_.footprint, running_);
  keep(races_found_);
  if (slot.cluster == nullptr || slot.accesses.bytes() > kMostLogBytes) result_.footprint.add(slot.accesses.take());
}

void Grid::vacate(Slot& slot) {
  if (!slot.released_after_wait) result_.footprint.released_after_wait = false;
  slot.index.reset();
  slot.has_released = false;
  ++ended_;
}

// Plain stores go first, since they came first in program order: whoever sees the flag that an atomic sets must be able
// to see the data too. Returns whether the block ended or changed memory.
bool Grid::perform_commit(Slot& slot) {
  if (slot.failure) std::rethrow_exception(std::exchange(slot.failure, nullptr));
  check_accesses(slot);
  const bool changed = slot.writes.commit(*journal_);
  if (slot.cluster == nullptr) {
    vacate(slot);
    return true;
  }
  slot.cluster->perform_ordered();
  check_accesses(slot);
  return slot.writes.commit(*journal_) || changed;
}

bool Grid::commit(Slot& slot) {
  result_.statements += slot.statements;
  if (is_last(slot)) last_block_statements_ += slot.statements;
  if (result_.printed.size() < kMostPrintedBytes) result_.printed += slot.printed;
  keep(slot.findings);
  if (slot.index && !slot.overtaking_writes.empty())
    std::ranges::move(slot.overtaking_writes, std::back_inserter(result_.races.overtaking_writes[*slot.index]));
  try {
    return perform_commit(slot);
  } catch (const UnknownValueUsed&) {
    if (!is_sample()) throw;
    leave_unfinished(slot);
    return true;
  }
}

const Cluster* Grid::some_running_cluster() const {
  const auto running = std::ranges::find_if(slots_, [](const Slot& slot) { return slot.cluster != nullptr; });
  return running == slots_.end() ? nullptr : running->cluster.get();
}

// Charges the round to the budget that ends a hang. Rounds spent waiting for an earlier launch have no least charge,
// since their number depends on that launch.
void Grid::end_round() {
  const std::uint64_t statements = result_.statements - statements_before_round_;
  charged_ += launch_->dependency_met ? std::max(statements, kLeastRoundCharge) : statements;
  if (charged_ <= budget_ || is_done()) return;
  if (is_sample()) {
    // The first time that a sample overruns, its last block goes on alone with a larger budget.
    const bool is_first_overrun = budget_ == launch_->instruction_budget;
    if (is_first_overrun) return keep_only_last_block();
    return cut_sample_short();
  }
  for (const Slot& slot : slots_) {
    if (slot.cluster == nullptr || !slot.cluster->is_stalled()) continue;
    if (std::optional<Finding> cause = slot.cluster->explain_deadlock()) throw Abort(std::move(*cause));
  }
  if (const Cluster* running = some_running_cluster(); running != nullptr && !running->is_done()) {
    throw Abort(
        running->finding_here("hang", fmt::format("the launch has not ended within its budget of {} warp instructions",
                                                  launch_->instruction_budget)));
  }
}

void Grid::leave_unfinished(Slot& slot) {
  if (!slot.index) return;
  result_.is_whole = false;
  result_.unfinished.insert(*slot.index);
  slot.cluster.reset();
  perform_commit(slot);
}

void Grid::keep_only_last_block() {
  budget_ *= kLastBlockBudgets;
  for (Slot& slot : slots_) {
    if (!is_last(slot)) leave_unfinished(slot);
  }
  for (; started_ + 1 < clusters_; ++started_, ++ended_) result_.is_whole = false;
}

void Grid::cut_sample_short() {
  for (Slot& slot : slots_) leave_unfinished(slot);
  ended_ = clusters_;
}

// In a sample, the resident blocks may only be waiting for blocks that were left out.
void Grid::raise_deadlock() {
  if (is_sample()) return cut_sample_short();
  for (const Slot& slot : slots_) {
    if (slot.cluster == nullptr) continue;
    if (std::optional<Finding> cause = slot.cluster->explain_deadlock()) throw Abort(std::move(*cause));
  }
  const std::uint64_t each = launch_->blocks_per_cluster();
  const std::uint64_t queued = (clusters_ - started_) * each;
  throw Abort(some_running_cluster()->finding_here(
      "deadlock",
      fmt::format("all {} resident blocks repeat themselves for ever, and memory no longer changes{}",
                  (started_ - ended_) * each,
                  queued == 0 ? "" : fmt::format("; {} more blocks cannot start before one ends", queued))));
}

void Grid::abort(const Finding& finding) {
  result_.findings.emplace_back(finding).ended_launch = true;
  result_.aborted = true;
}

bool Grid::has_released_dependents() const {
  return is_done() || (started_ == clusters_ &&
                       std::ranges::all_of(slots_, [](const Slot& slot) { return !slot.index || slot.has_released; }));
}

void Grid::add_to(Fingerprint& fingerprint) const {
  for (const Slot& slot : slots_) {
    if (slot.cluster != nullptr) slot.cluster->add_to(fingerprint);
  }
}

// Also estimates, from the blocks that ran, how many statements the whole launch would take.
LaunchResult Grid::take_result() {
  const std::uint64_t all = volume(launch_->shape.clusters());
  double for_each_block = static_cast<double>(result_.statements) / static_cast<double>(started_);
  if (!result_.unfinished.empty()) {
    // A last block that ended sooner than the others may have had nothing to do.
    const auto last = static_cast<double>(last_block_statements_);
    result_.shows_end = !result_.unfinished.contains(all - 1) && last > for_each_block;
    for_each_block = std::max(for_each_block, last);
  }
  result_.whole_statements = for_each_block * static_cast<double>(all);
  result_.races.global_reads = races_.racing_reads();
  return std::move(result_);
}

}  // namespace quantcheck::sim
