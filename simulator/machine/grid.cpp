#include "simulator/machine/grid.hpp"

#include <set>

#include "simulator/checks/global_race.hpp"
#include "simulator/checks/spin_check.hpp"
#include "simulator/machine/block.hpp"
#include "simulator/machine/shuffler.hpp"

namespace quantcheck::sim {
namespace {

constexpr std::uint64_t kBlockQuantum = 100'000;
// A round takes about as long as this many statements, however few it runs.
constexpr std::uint64_t kLeastRoundCharge = 1000;
// A block that runs for long hands in its log in pieces, so that the oldest can be dropped.
constexpr std::size_t kMostLogBytes = std::size_t{1} << 18;
constexpr std::size_t kMostPrintedBytes = std::size_t{8} << 20;

// A place for a resident block.
struct Slot {
  std::optional<std::uint64_t> index;
  std::unique_ptr<Block> block;  // Held only while it runs, so that short blocks reuse warm memory.
  WriteBuffer writes;
  AccessLog accesses;
  std::string printed;
  std::vector<Finding> findings;
  std::uint64_t statements = 0;
  std::exception_ptr failure;
};

class Grid {
 public:
  Grid(Launch& launch, ThreadPool& pool, Footprint& footprint)
      : launch_(&launch),
        pool_(&pool),
        footprint_(&footprint),
        shuffler_(launch.seed),
        blocks_(volume(launch.shape.grid)),
        races_(launch, races_found_) {
    if (launch.sampled_blocks != 0) blocks_ = std::min(blocks_, launch.sampled_blocks);
    const int occupancy = launch.architecture.occupancy(
        volume(launch.shape.block), launch.program->static_shared_bytes() + launch.shape.dynamic_shared_bytes);
    slots_.resize(std::min(blocks_, static_cast<std::uint64_t>(kMultiprocessors) * occupancy));
    for (const Slot& slot : slots_) running_.push_back(&slot.accesses);
  }

  LaunchResult run() {
    try {
      while (fill_slots()) run_round();
    } catch (const Abort& abort) {
      result_.findings.push_back(abort.finding());
      result_.aborted = true;
    }
    return std::move(result_);
  }

 private:
  // A sample is spread evenly from the first block to the last, whose offsets are the largest.
  [[nodiscard]] std::uint64_t block_number(std::uint64_t turn) const {
    const std::uint64_t all = volume(launch_->shape.grid);
    if (blocks_ == all) return turn;
    return turn + 1 == blocks_ ? all - 1 : all / blocks_ * turn;
  }

  // Blocks start in rising order, as on GPUs; kernels such as CUB's scan rely on it.
  bool fill_slots() {
    resident_.clear();
    for (Slot& slot : slots_) {
      if (!slot.index && started_ < blocks_) {
        slot.index = block_number(started_++);
        slot.accesses.block = *slot.index;
      }
      if (slot.index) resident_.push_back(&slot);
    }
    return !resident_.empty();
  }

  void run_round() {
    pool_->for_each(resident_.size(), [&](std::size_t i) { advance(*resident_[i]); });
    shuffler_.shuffle(resident_);
    const std::uint64_t before = result_.statements;
    bool made_progress = false;
    for (Slot* slot : resident_) made_progress |= commit(*slot);
    charged_ += std::max(result_.statements - before, kLeastRoundCharge);

    const auto running = std::ranges::find_if(slots_, [](const Slot& slot) { return slot.block != nullptr; });
    if (spin_check_.on_round(made_progress, [&] { return fingerprint(); })) {
      const std::uint64_t queued = blocks_ - started_;
      throw Abort(running->block->finding_here(
          "deadlock",
          fmt::format("all {} resident blocks repeat themselves for ever, and memory no longer changes{}",
                      resident_.size(),
                      queued == 0 ? "" : fmt::format("; {} more blocks cannot start before one ends", queued))));
    }
    if (charged_ > launch_->instruction_budget && running != slots_.end()) {
      throw Abort(running->block->finding_here(
          "hang", fmt::format("the launch has not ended within its budget of {} warp instructions",
                              launch_->instruction_budget)));
    }
  }

  std::unique_ptr<Block> take_block() {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) return std::make_unique<Block>(*launch_);
    std::unique_ptr<Block> block = std::move(spare_.back());
    spare_.pop_back();
    return block;
  }

  // On any thread.
  void advance(Slot& slot) noexcept {
    try {
      if (slot.block == nullptr) {
        slot.block = take_block();
        slot.block->start(slot.writes, slot.accesses);
      }
      slot.block->run(kBlockQuantum);
    } catch (...) {
      slot.failure = std::current_exception();
    }
    if (slot.block == nullptr) return;
    slot.statements = slot.block->take_statement_count();
    slot.findings = slot.block->take_findings();
    slot.printed = slot.block->take_printed();
    if (!slot.block->is_done()) return;
    const std::scoped_lock lock(mutex_);
    spare_.push_back(std::move(slot.block));
  }

  void keep(std::vector<Finding>& findings) {
    for (Finding& finding : findings) {
      if (reported_.emplace(finding.kind, finding.source, finding.other_source).second)
        result_.findings.push_back(std::move(finding));
    }
    findings.clear();
  }

  void check_accesses(Slot& slot) {
    races_.check(slot.accesses, footprint_->logs, running_);
    keep(races_found_);
    if (slot.block == nullptr || slot.accesses.bytes() > kMostLogBytes) footprint_->add(slot.accesses.take());
  }

  // Returns whether the block ended or changed memory.
  bool commit(Slot& slot) {
    result_.statements += slot.statements;
    if (result_.printed.size() < kMostPrintedBytes) result_.printed += slot.printed;
    keep(slot.findings);
    if (slot.failure) std::rethrow_exception(slot.failure);
    check_accesses(slot);
    const bool changed = slot.writes.commit();
    if (slot.block == nullptr) {
      slot.index.reset();
      return true;
    }
    slot.block->perform_ordered();
    check_accesses(slot);
    return slot.writes.commit() || changed;
  }

  [[nodiscard]] std::uint64_t fingerprint() const {
    Fingerprint state;
    for (const Slot& slot : slots_) {
      if (slot.block != nullptr) slot.block->add_to(state);
    }
    return state.value();
  }

  Launch* launch_;
  ThreadPool* pool_;
  Footprint* footprint_;
  Shuffler shuffler_;
  std::uint64_t blocks_;  // That will run.
  std::vector<Slot> slots_;
  std::vector<Slot*> resident_;
  std::uint64_t started_ = 0;
  std::uint64_t charged_ = 0;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Block>> spare_;
  SpinCheck spin_check_;
  std::vector<const AccessLog*> running_;
  std::vector<Finding> races_found_;
  GlobalRaceCheck races_;
  std::set<std::tuple<std::string, std::string, std::string>> reported_;
  LaunchResult result_;
};

}  // namespace

LaunchResult run_grid(Launch& launch, ThreadPool& pool, Footprint& footprint) {
  return Grid(launch, pool, footprint).run();
}

}  // namespace quantcheck::sim
