// Streams, events and graphs. Work is done when it is submitted, unless its stream is being captured.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "simulator/runtime/api_error.hpp"

namespace quantcheck::sim {

using Work = std::function<void()>;

// In the order of capture, which is one that its dependencies allow.
struct Graph {
  std::vector<Work> nodes;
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

// For each stream, the number of its latest piece of work that is known to have ended.
struct StreamClock : std::map<const void*, std::uint64_t> {
  void merge_from(const StreamClock& other) {
    for (const auto& [stream, work] : other) (*this)[stream] = std::max((*this)[stream], work);
  }
};

class Streams {
 public:
  struct Stream {
    unsigned flags = 0;
    std::shared_ptr<Graph> capture;
    StreamClock clock;
  };
  struct Event {
    std::shared_ptr<Graph> capture;
    StreamClock clock;
  };

  void submit(cudaStream_t stream, Work work);
  void synchronise(cudaStream_t stream);
  void synchronise(cudaEvent_t event) { awaited_.merge_from(events.at(event).clock); }
  void synchronise_all();
  [[nodiscard]] bool has_unawaited_work() const { return awaited_ != submitted_; }
  // For calls that wait for the whole device or allocate, which no capture can hold.
  void forbid_in_capture();

  void record(cudaEvent_t event, cudaStream_t stream);
  void wait(cudaStream_t stream, cudaEvent_t event);

  void begin_capture(cudaStream_t stream, bool relaxed);
  cudaGraph_t end_capture(cudaStream_t stream);
  Stream& at(cudaStream_t stream);

  Handles<cudaStream_t, Stream> streams;
  Handles<cudaEvent_t, Event> events;
  Handles<cudaGraph_t, Graph> graphs;
  Handles<cudaGraphExec_t, Graph> executables;

 private:
  // With its clock advanced by what it waits for implicitly.
  Stream& use(cudaStream_t stream);

  Stream legacy_;
  Stream per_thread_;
  std::uint64_t work_count_ = 0;
  StreamClock submitted_;
  StreamClock awaited_;
};

}  // namespace quantcheck::sim
