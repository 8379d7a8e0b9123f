// The top of the scheduler. Each level has its own file, and hands out time to the one below:
//
//   wave     launches that run at the same time         one round after another
//    grid    the resident blocks of one launch          a quantum for each block in a round
//     cluster  the warps of its blocks                   a turn for each warp, in seeded order
//      warp  its lanes, as paths that part and meet     the path with the lowest program counter first
//
// A round has a parallel half, in which no block can see another, and a serial half, in which they all can:
//
//               advance, on any host thread           commit, on one thread, in seeded order
//   block 0     [=====atomic]                    |             [stores, atomic]
//   block 1     [================quantum over]   |    [stores]
//   block 2     [=========exit]                  |                              [stores]
//               global memory stays as it is;    |    races are checked, and memory changes
//               stores wait in a write buffer    |
//
// A GPU promises no order among blocks, so any order of commits is one that it might have taken. The seed alone picks
// ours, which makes a finding repeat on any host, with any number of threads.
#include "simulator/machine/wave.hpp"

#include "simulator/checks/spin_check.hpp"
#include "simulator/machine/shuffler.hpp"

namespace quantcheck::sim {
namespace {

// A dependent launch runs alone for so many rounds, so that one which does not wait finds its input unwritten.
constexpr int kHeadStartRounds = 8;

class WaveRun {
 public:
  WaveRun(const Wave& wave, ThreadPool& pool, Journal& journal)
      : wave_(&wave), pool_(&pool), shuffler_(wave.front().launch->seed), rounds_(wave.size()) {
    for (const WaveMember& member : wave) grids_.emplace_back(*member.launch, journal);
  }

  std::vector<LaunchResult> run() {
    try {
      while (!std::ranges::all_of(grids_, &Grid::is_done)) run_round();
    } catch (const Abort& abort) {
      current_->abort(abort.finding());
    }
    std::vector<LaunchResult> results;
    results.reserve(grids_.size());
    for (Grid& grid : grids_) results.push_back(grid.take_result());
    return results;
  }

 private:
  // A programmatic dependent launch may start once all blocks of its predecessor have released it. Its
  // griddepcontrol.wait returns only when that launch, and all before it, have ended.
  std::vector<Grid*> choose_running() {
    std::vector<bool> runs(grids_.size());
    for (std::size_t i = 0; i < grids_.size(); ++i) {
      const auto& [launch, predecessor] = (*wave_)[i];
      runs[i] = !grids_[i].is_done();
      if (!predecessor) continue;
      const Grid& before = grids_[*predecessor];
      launch->dependency_met = before.is_done() && (*wave_)[*predecessor].launch->dependency_met;
      runs[i] = runs[i] && before.has_released_dependents();
      if (runs[i] && rounds_[i] < kHeadStartRounds) runs[*predecessor] = false;
    }
    std::vector<Grid*> running;
    for (std::size_t i = 0; i < grids_.size(); ++i) {
      if (!runs[i]) continue;
      ++rounds_[i];
      running.push_back(&grids_[i]);
    }
    return running;
  }

  void run_round() {
    const std::vector<Grid*> running = choose_running();
    resident_.clear();
    for (Grid* grid : running) grid->begin_round(resident_);
    pool_->for_each(resident_.size(), [&](std::size_t i) { resident_[i]->grid->advance(*resident_[i]); });

    shuffler_.shuffle(resident_);
    bool made_progress = false;
    for (Grid::Slot* slot : resident_) {
      current_ = slot->grid;
      made_progress |= current_->commit(*slot);
    }

    // Blocks may spin on a flag that another launch of the wave sets, so only the whole wave can be seen to be stuck.
    const auto fingerprint = [&] {
      Fingerprint state;
      for (const Grid& grid : grids_) grid.add_to(state);
      return state.value();
    };
    if (spin_check_.on_round(made_progress, fingerprint)) {
      spin_check_ = {};
      current_ = running.front();
      current_->raise_deadlock();
    }
    for (Grid* grid : running) {
      current_ = grid;
      grid->end_round();
    }
  }

  const Wave* wave_;
  ThreadPool* pool_;
  Shuffler shuffler_;
  std::deque<Grid> grids_;
  std::vector<std::int64_t> rounds_;  // For each grid, how many it has run.
  std::vector<Grid::Slot*> resident_;
  Grid* current_ = nullptr;  // The grid that an Abort would be blamed on.
  SpinCheck spin_check_;
};

}  // namespace

std::vector<LaunchResult> run_wave(const Wave& wave, ThreadPool& pool, Journal& journal) {
  return WaveRun(wave, pool, journal).run();
}

}  // namespace quantcheck::sim
