// Work that streams have handed to the card, and the order in which it is done.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <set>
#include <utility>

#include "simulator/checks/stream_race.hpp"
#include "simulator/runtime/report.hpp"

namespace quantcheck::sim {

struct KernelCall {
  std::shared_ptr<const Program> program;
  LaunchShape shape;
  std::vector<std::vector<std::byte>> arguments;
  bool cooperative = false;
  bool programmatic = false;  // It may start before the launch that precedes it in its stream has ended.
};

using Work = std::function<void()>;

// A launch, or else other work: a copy, a fill, a library call or a host function.
struct Task {
  std::string name;
  Work work;
  std::shared_ptr<const KernelCall> kernel;
};

struct ConcurrentCall {
  const KernelCall* call;
  std::optional<std::size_t> predecessor;  // As in a WaveMember.
};

class WorkQueue {
 public:
  // Runs launches at the same time, and returns the footprint of each.
  using RunKernels = std::function<std::vector<Footprint>(const std::vector<ConcurrentCall>&)>;

  WorkQueue(Report& report, RunKernels run_kernels) : report_(&report), run_kernels_(std::move(run_kernels)) {}

  // `clock` covers the task itself. `predecessor` is the number of the launch that it may overlap.
  void add(Task task, const Track& track, const StreamClock& clock, std::optional<std::uint64_t> predecessor);
  // Does all of it. Launches that nothing orders run at the same time.
  void drain();
  void on_host_wait(const StreamClock& awaited) { races_.on_host_wait(awaited); }
  void clear() { queued_.clear(); }

  // Of the work other than a launch that is being done.
  Footprint& footprint() { return footprint_; }
  std::set<const Region*> take_written_regions() { return std::exchange(written_regions_, {}); }

 private:
  struct Queued {
    Task task;
    Track track;
    StreamClock clock;
    std::optional<std::uint64_t> predecessor;

    [[nodiscard]] std::uint64_t number() const { return clock.at(track); }
  };
  using Position = std::list<Queued>::iterator;

  [[nodiscard]] std::vector<Position> find_ready();
  void perform_other(Position position);
  void perform_kernels(const std::vector<Position>& ready);
  void check(const Queued& done, Footprint footprint);

  Report* report_;
  RunKernels run_kernels_;
  std::list<Queued> queued_;
  bool is_draining_ = false;
  Footprint footprint_;
  std::set<const Region*> written_regions_;
  StreamRaceCheck races_;
};

}  // namespace quantcheck::sim
