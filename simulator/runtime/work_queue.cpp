#include "simulator/runtime/work_queue.hpp"

#include <algorithm>
#include <utility>

namespace quantcheck::sim {

void WorkQueue::add(Task task, const Track& track, const StreamClock& clock, std::optional<std::uint64_t> predecessor) {
  queued_.push_back({std::move(task), track, clock, predecessor});
}

// The first of each track, unless it waits for the first of another.
std::vector<WorkQueue::Position> WorkQueue::find_ready() {
  std::map<Track, std::uint64_t> firsts;
  std::vector<Position> ready;
  for (auto next = queued_.begin(); next != queued_.end(); ++next) {
    if (firsts.contains(next->track)) continue;
    const bool waits =
        std::ranges::any_of(firsts, [&](const auto& first) { return next->clock.covers(first.first, first.second); });
    if (!waits) ready.push_back(next);
    firsts[next->track] = next->number();
  }
  return ready;
}

void WorkQueue::check(const Queued& done, Footprint footprint) {
  footprint.name = done.task.name;
  for (const RegionUse& use : footprint.uses) {
    if (use.written) written_regions_.insert(use.region);
  }
  for (const Finding& race : races_.on_work(std::move(footprint), done.track, done.clock, done.predecessor))
    report_->add(race);
}

void WorkQueue::perform_other(Position position) {
  const Queued other = std::move(*position);
  queued_.erase(position);
  footprint_ = {};
  other.task.work();
  check(other, std::exchange(footprint_, {}));
}

void WorkQueue::perform_kernels(const std::vector<Position>& ready) {
  std::list<Queued> wave;
  std::vector<ConcurrentCall> calls;
  for (Position next : ready) {
    // A cooperative launch needs all its blocks resident, so the card may have to give it a turn of its own.
    const bool runs_alone = next->task.kernel->cooperative;
    if (runs_alone && !wave.empty()) continue;
    for (std::optional<std::size_t> predecessor; next != queued_.end(); predecessor = calls.size() - 1) {
      calls.push_back({next->task.kernel.get(), predecessor});
      wave.splice(wave.end(), queued_, next);
      next = std::ranges::find(queued_, wave.back().number(), &Queued::predecessor);
    }
    if (runs_alone) break;
  }
  std::vector<Footprint> footprints = run_kernels_(calls);
  auto footprint = footprints.begin();
  for (const Queued& done : wave) check(done, std::move(*footprint++));
}

void WorkQueue::drain() {
  // A host function may call the runtime.
  if (std::exchange(is_draining_, true)) return;
  try {
    while (!queued_.empty()) {
      const std::vector<Position> ready = find_ready();
      // Other work goes first, so that as many launches as possible are ready together.
      const auto other =
          std::ranges::find_if(ready, [](Position position) { return position->task.kernel == nullptr; });
      if (other == ready.end()) {
        perform_kernels(ready);
      } else {
        perform_other(*other);
      }
    }
  } catch (...) {
    queued_.clear();
    is_draining_ = false;
    throw;
  }
  is_draining_ = false;
}

}  // namespace quantcheck::sim
