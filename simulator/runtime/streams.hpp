// Streams, events, and their capture into graphs.
//
// Work is done when it is submitted. Only a launch that can release its dependents early waits for the next call,
// which may bring one.
#pragma once

#include "simulator/runtime/graph.hpp"
#include "simulator/runtime/handles.hpp"

namespace quantcheck::sim {

class Streams {
 public:
  // Where a stream, or an event that was recorded in it, has got to.
  struct Position {
    std::shared_ptr<Graph> capture;
    NodeSet tails;  // The captured nodes on which the next one will depend.
    StreamClock clock;
  };
  struct Stream : Position {
    unsigned flags = 0;
    std::uint64_t number = 0;
    std::optional<std::uint64_t> latest_launch;  // Its number, unless the stream has done anything since.
  };
  struct Event : Position {
    unsigned flags = 0;
    bool is_recorded = false;
  };

  Streams(Report& report, WorkQueue::RunKernels run_kernels) : queue(report, std::move(run_kernels)) {}

  cudaStream_t create(unsigned flags) { return streams.add({{}, flags, ++stream_count_}); }
  void submit(cudaStream_t stream, Task task);
  // `name` is the function's.
  void submit(cudaStream_t stream, std::string name, Work work) { submit(stream, {std::move(name), std::move(work)}); }
  void launch(Graph& graph, cudaStream_t stream);

  void synchronise(cudaStream_t stream);
  void synchronise(cudaEvent_t event);
  void synchronise_all();
  void forget_work();  // As if the host had waited for all of it.
  // The name of some work that the host has not waited for, or null.
  [[nodiscard]] const char* unawaited_work() const;

  void record(cudaEvent_t event, cudaStream_t stream);
  void wait(cudaStream_t stream, cudaEvent_t event, bool is_external);

  void begin_capture(cudaStream_t stream, cudaStreamCaptureMode mode);
  cudaGraph_t end_capture(cudaStream_t stream);
  // For the calls that cuda_runtime_api.h calls potentially unsafe, such as those that allocate or wait.
  void forbid_in_capture();
  // For what no capture of this stream can hold, in any mode.
  void forbid_in_capture_of(cudaStream_t stream);
  // The one task that `enqueue` submits to the stream that it is given.
  Task intercept(const std::function<void(cudaStream_t)>& enqueue);

  Stream& at(cudaStream_t stream);

  // Of the calling thread.
  static inline thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  static inline thread_local const char* current_function = "";
  // During the forms of functions that nvcc calls under --default-stream per-thread.
  static inline thread_local bool default_is_per_thread = false;

  Handles<cudaStream_t, Stream> streams;
  Handles<cudaEvent_t, Event> events;
  Handles<cudaGraph_t, Graph> graphs;
  Handles<cudaGraphExec_t, Graph> executables;
  WorkQueue queue;
  std::string latest_capture_error;  // Why the latest capture that failed did so.

 private:
  struct LatestWork {
    std::uint64_t number;
    std::string name;
  };

  // With its clock advanced by what it waits for implicitly.
  Stream& use(cudaStream_t stream);
  // Returns the task's number.
  std::uint64_t enqueue(Task task, const Track& track, StreamClock& clock, std::optional<std::uint64_t> launch_before);
  void await(const StreamClock& clock);
  [[noreturn]] void invalidate(Graph& capture, cudaError_t error, std::string_view cause);

  Stream legacy_;
  std::map<std::thread::id, cudaStream_t> per_thread_;
  std::uint64_t stream_count_ = 0;
  std::uint64_t work_count_ = 0;
  std::map<Track, LatestWork> submitted_;
  StreamClock awaited_;
};

}  // namespace quantcheck::sim
