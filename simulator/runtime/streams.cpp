#include "simulator/runtime/streams.hpp"

#include <algorithm>
#include <utility>

namespace quantcheck::sim {

void Streams::invalidate(Graph& capture, cudaError_t error, std::string_view cause) {
  if (capture.invalid_because.empty()) capture.invalid_because = fmt::format("{} {}", current_function, cause);
  latest_capture_error = capture.invalid_because;
  throw ApiError(error);
}

Streams::Stream& Streams::at(cudaStream_t stream) {
  if (stream == nullptr) stream = default_is_per_thread ? cudaStreamPerThread : cudaStreamLegacy;
  if (stream == cudaStreamLegacy) return legacy_;
  if (stream != cudaStreamPerThread) return streams.at(stream);
  cudaStream_t& own = per_thread_[std::this_thread::get_id()];
  if (own == nullptr) own = create(cudaStreamDefault);
  return streams.at(own);
}

// The legacy stream and the blocking streams wait for each other, which it cannot do for one that is being captured.
Streams::Stream& Streams::use(cudaStream_t stream) {
  Stream& target = at(stream);
  const auto follow = [&](const Stream& other) {
    const StreamClock before = target.clock;
    target.clock.merge_from(other.clock);
    if (target.clock != before) target.latest_launch.reset();
  };
  if ((target.flags & cudaStreamNonBlocking) == 0) follow(legacy_);
  if (&target != &legacy_) return target;
  for (auto& [handle, other] : streams.all()) {
    if ((other.flags & cudaStreamNonBlocking) != 0) continue;
    if (other.capture != nullptr) invalidate(*other.capture, cudaErrorStreamCaptureImplicit, "used the default stream");
    follow(other);
  }
  return target;
}

std::uint64_t Streams::enqueue(Task task, const Track& track, StreamClock& clock,
                               std::optional<std::uint64_t> launch_before) {
  clock.merge_from(awaited_);
  clock[track] = ++work_count_;
  submitted_[track] = {work_count_, task.name};
  const bool overlaps = task.kernel != nullptr && task.kernel->programmatic;
  queue.add(std::move(task), track, clock, overlaps ? launch_before : std::nullopt);
  return work_count_;
}

void Streams::submit(cudaStream_t stream, Task task) {
  Stream& target = use(stream);
  if (target.capture != nullptr) {
    require_argument(target.capture->invalid_because.empty(), cudaErrorStreamCaptureInvalidated);
    target.tails = {target.capture->add(std::move(task), target.tails)};
    return;
  }
  const std::shared_ptr<const KernelCall> kernel = task.kernel;
  if (kernel == nullptr || !kernel->programmatic) queue.drain();
  const std::uint64_t number = enqueue(std::move(task), {target.number, 0}, target.clock, target.latest_launch);
  target.latest_launch = kernel == nullptr ? std::nullopt : std::optional(number);
  if (kernel == nullptr || !kernel->program->releases_dependents) queue.drain();
}

void Streams::launch(Graph& graph, cudaStream_t stream) {
  forbid_in_capture_of(stream);
  Stream& target = use(stream);
  // It would allocate again what is still allocated.
  const bool leaks = std::ranges::any_of(graph.unfreed, [](const Region* region) { return !region->is_freed(); });
  require_argument(!graph.was_launched || graph.frees_on_launch || !leaks);
  graph.was_launched = true;

  queue.drain();
  std::vector<StreamClock> clocks;
  std::vector<std::uint64_t> numbers;
  for (const Graph::Node& node : graph.nodes) {
    StreamClock clock = target.clock;
    for (const std::size_t earlier : node.after) clock.merge_from(clocks[earlier]);
    std::optional<std::uint64_t> launch_before;
    if (node.after.size() == 1) {
      const Graph::Node& only = graph.nodes[node.after[0]];
      if (only.branch == node.branch && only.task.kernel != nullptr) launch_before = numbers[node.after[0]];
    }
    numbers.push_back(enqueue(node.task, {target.number, node.branch}, clock, launch_before));
    clocks.push_back(std::move(clock));
  }
  for (const std::size_t last : graph.branch_ends) target.clock.merge_from(clocks[last]);
  target.latest_launch.reset();
  queue.drain();
}

void Streams::await(const StreamClock& clock) {
  queue.drain();
  awaited_.merge_from(clock);
  queue.on_host_wait(awaited_);
}

const char* Streams::unawaited_work() const {
  const LatestWork* first = nullptr;
  for (const auto& [track, latest] : submitted_) {
    if (!awaited_.covers(track, latest.number) && (first == nullptr || latest.number < first->number)) first = &latest;
  }
  return first == nullptr ? nullptr : first->name.c_str();
}

void Streams::synchronise(cudaStream_t stream) {
  forbid_in_capture_of(stream);
  const Stream& target = use(stream);
  forbid_in_capture();
  await(target.clock);
}

void Streams::synchronise(cudaEvent_t event) {
  const Event& position = events.at(event);
  if (position.capture != nullptr) {
    require_argument(position.capture->origin != nullptr, cudaErrorCapturedEvent);
    invalidate(*position.capture, cudaErrorCapturedEvent, "asked after an event that was recorded in the capture");
  }
  forbid_in_capture();
  await(position.clock);
}

// That would include a stream that is being captured, whatever its mode.
void Streams::synchronise_all() {
  for (auto& [handle, stream] : streams.all()) {
    if (stream.capture != nullptr)
      invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported, "waited for the whole device");
  }
  forget_work();
}

void Streams::forget_work() {
  StreamClock all;
  for (const auto& [track, latest] : submitted_) all[track] = latest.number;
  await(all);
}

// As cudaThreadExchangeStreamCaptureMode is documented.
void Streams::forbid_in_capture() {
  if (capture_mode == cudaStreamCaptureModeRelaxed) return;
  for (auto& [handle, stream] : streams.all()) {
    if (stream.capture == nullptr) continue;
    Graph& capture = *stream.capture;
    const bool forbids = capture.thread == std::this_thread::get_id() ? capture.mode != cudaStreamCaptureModeRelaxed
                                                                      : capture.mode == cudaStreamCaptureModeGlobal &&
                                                                            capture_mode == cudaStreamCaptureModeGlobal;
    if (forbids) invalidate(capture, cudaErrorStreamCaptureUnsupported, "allocates or waits, which a capture forbids");
  }
}

void Streams::forbid_in_capture_of(cudaStream_t stream) {
  if (const std::shared_ptr<Graph>& capture = at(stream).capture)
    invalidate(*capture, cudaErrorStreamCaptureUnsupported, "cannot be captured");
}

void Streams::record(cudaEvent_t event, cudaStream_t stream) {
  Event& target = events.at(event);
  Stream& source = use(stream);
  static_cast<Position&>(target) = source;
  target.is_recorded = true;
  source.latest_launch.reset();
}

void Streams::wait(cudaStream_t stream, cudaEvent_t event, bool is_external) {
  const Event& awaited = events.at(event);
  Stream& target = at(stream);
  if (!awaited.is_recorded) return;
  target.latest_launch.reset();
  const bool is_being_captured = awaited.capture != nullptr && awaited.capture->origin != nullptr;
  if (!is_being_captured) {
    if (target.capture != nullptr && !is_external)
      invalidate(*target.capture, cudaErrorStreamCaptureIsolation,
                 "waited for an event that was recorded outside the capture");
    target.clock.merge_from(awaited.clock);
    return;
  }
  if (&target == &legacy_) invalidate(*awaited.capture, cudaErrorStreamCaptureImplicit, "used the default stream");
  if (target.capture != nullptr && target.capture != awaited.capture)
    invalidate(*target.capture, cudaErrorStreamCaptureMerge, "would merge two captures");
  if (target.capture == nullptr) target.tails.clear();
  target.capture = awaited.capture;
  for (const std::size_t tail : awaited.tails) {
    if (std::ranges::count(target.tails, tail) == 0) target.tails.push_back(tail);
  }
}

void Streams::begin_capture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  Stream& target = at(stream);
  require_argument(&target != &legacy_, cudaErrorStreamCaptureUnsupported);
  require_argument(target.capture == nullptr, cudaErrorIllegalState);
  target.tails.clear();
  target.capture = std::make_shared<Graph>(Graph{
      .origin = stream == nullptr ? cudaStreamPerThread : stream, .mode = mode, .thread = std::this_thread::get_id()});
}

cudaGraph_t Streams::end_capture(cudaStream_t stream) {
  Stream& target = at(stream);
  const std::shared_ptr<Graph> capture = target.capture;
  require_argument(capture != nullptr, cudaErrorIllegalState);
  require_argument(capture->mode == cudaStreamCaptureModeRelaxed || capture->thread == std::this_thread::get_id(),
                   cudaErrorStreamCaptureWrongThread);
  require_argument(&at(capture->origin) == &target, cudaErrorStreamCaptureUnmatched);
  capture->origin = nullptr;
  for (auto& [handle, other] : streams.all()) {
    if (other.capture == capture) other.capture.reset();
  }
  require_argument(capture->invalid_because.empty(), cudaErrorStreamCaptureInvalidated);
  require_argument(capture->is_joined(target.tails), cudaErrorStreamCaptureUnjoined);
  return graphs.add(std::move(*capture));
}

Task Streams::intercept(const std::function<void(cudaStream_t)>& enqueue) {
  cudaStream_t stream = create(cudaStreamNonBlocking);
  begin_capture(stream, cudaStreamCaptureModeRelaxed);
  const std::shared_ptr<Graph> capture = at(stream).capture;
  enqueue(stream);
  streams.remove(stream);
  require_argument(capture->nodes.size() == 1);
  return std::move(capture->nodes[0].task);
}

}  // namespace quantcheck::sim
