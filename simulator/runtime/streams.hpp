// Streams, events and graphs. Work is done when it is submitted, unless its stream is being captured.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "simulator/checks/stream_race.hpp"
#include "simulator/runtime/api_error.hpp"
#include "simulator/runtime/report.hpp"

namespace quantcheck::sim {

using Work = std::function<void()>;

using NodeSet = std::vector<std::size_t>;

struct Graph {
  struct Node {
    Work work;
    NodeSet after;
    std::size_t branch;  // The nodes of a branch depend on each other in turn.
  };

  // Returns its number.
  std::size_t add(Work work, NodeSet after);

  std::vector<Node> nodes;  // Each depends only on earlier ones.
  NodeSet branch_ends;
  cudaStream_t origin = nullptr;
  bool invalid = false;
  bool relaxed = false;  // Its capture allows calls such as cudaMalloc.
};

// Objects behind opaque handles. A handle is never used twice, so a stale one is recognised.
template <class Handle, class Object>
class Handles {
 public:
  Handle add(Object object) {
    objects_.emplace(++latest_, std::move(object));
    return reinterpret_cast<Handle>(latest_);  // NOLINT(performance-no-int-to-ptr)
  }
  Object& at(Handle handle) {
    const auto found = objects_.find(reinterpret_cast<std::uintptr_t>(handle));
    require_argument(found != objects_.end(), cudaErrorInvalidResourceHandle);
    return found->second;
  }
  void remove(Handle handle) {
    require_argument(objects_.erase(reinterpret_cast<std::uintptr_t>(handle)) != 0, cudaErrorInvalidResourceHandle);
  }
  std::map<std::uintptr_t, Object>& all() { return objects_; }

 private:
  std::map<std::uintptr_t, Object> objects_;
  std::uintptr_t latest_ = 0x1000;  // Above the handles of the default streams.
};

class Streams {
 public:
  // Where a stream, or an event that was recorded in it, has got to.
  struct Position {
    std::shared_ptr<Graph> capture;
    NodeSet tails;  // In the capture.
    StreamClock clock;
  };
  struct Stream : Position {
    unsigned flags = 0;
    std::uint64_t number = 0;
  };

  explicit Streams(Report& report) : report_(&report) {}

  cudaStream_t create(unsigned flags) { return streams.add({{}, flags, ++stream_count_}); }

  // `name` is the kernel's or the function's.
  void submit(cudaStream_t stream, std::string name, Work work);
  // Of the work that is being done.
  Footprint& footprint() { return footprint_; }
  void launch(const Graph& graph, cudaStream_t stream);

  void synchronise(cudaStream_t stream);
  void synchronise(cudaEvent_t event) { await(events.at(event).clock); }
  void synchronise_all();
  void forget_work();  // As if the host had waited for all of it.
  // The name of some work that the host has not waited for, or null.
  [[nodiscard]] const char* unawaited_work() const;
  // For calls that wait for the whole device or allocate, which no capture can hold.
  void forbid_in_capture();

  void record(cudaEvent_t event, cudaStream_t stream);
  void wait(cudaStream_t stream, cudaEvent_t event);
  void begin_capture(cudaStream_t stream, bool relaxed);
  cudaGraph_t end_capture(cudaStream_t stream);
  // The one piece of work that `enqueue` submits to the stream that it is given.
  Work intercept(const std::function<void(cudaStream_t)>& enqueue);

  Stream& at(cudaStream_t stream);

  Handles<cudaStream_t, Stream> streams;
  Handles<cudaEvent_t, Position> events;
  Handles<cudaGraph_t, Graph> graphs;
  Handles<cudaGraphExec_t, Graph> executables;

 private:
  struct LatestWork {
    std::uint64_t number;
    std::string name;
  };

  // With its clock advanced by what it waits for implicitly.
  Stream& use(cudaStream_t stream);
  void perform(const Work& work, const Track& track, StreamClock& clock);
  void await(const StreamClock& clock);

  Report* report_;
  Stream legacy_;
  Stream per_thread_{{}, 0, 1};
  std::uint64_t stream_count_ = 1;
  std::uint64_t work_count_ = 0;
  std::map<Track, LatestWork> submitted_;
  StreamClock awaited_;
  Footprint footprint_;
  StreamRaceCheck races_;
};

}  // namespace quantcheck::sim
