#include "simulator/runtime/streams.hpp"

namespace quantcheck::sim {
namespace {

[[noreturn]] void invalidate(Graph& capture, cudaError_t error) {
  capture.invalid = true;
  throw ApiError(error);
}

// Whether every node leads to one of `tails`.
bool is_joined(const Graph& graph, const NodeSet& tails) {
  std::vector<bool> awaited(graph.nodes.size());
  for (const std::size_t tail : tails) awaited[tail] = true;
  for (const Graph::Node& node : graph.nodes) {
    for (const std::size_t earlier : node.after) awaited[earlier] = true;
  }
  return std::ranges::count(awaited, false) == 0;
}

}  // namespace

std::size_t Graph::add(Work work, NodeSet after) {
  const std::size_t branch = std::ranges::find_first_of(branch_ends, after) - branch_ends.begin();
  branch_ends.resize(std::max(branch_ends.size(), branch + 1));
  branch_ends[branch] = nodes.size();
  nodes.push_back({std::move(work), std::move(after), branch});
  return branch_ends[branch];
}

Streams::Stream& Streams::at(cudaStream_t stream) {
  if (stream == nullptr || stream == cudaStreamLegacy) return legacy_;
  return stream == cudaStreamPerThread ? per_thread_ : streams.at(stream);
}

// The legacy stream and the blocking streams wait for each other, which it cannot do for one that is being captured.
Streams::Stream& Streams::use(cudaStream_t stream) {
  Stream& target = at(stream);
  if ((target.flags & cudaStreamNonBlocking) == 0) target.clock.merge_from(legacy_.clock);
  if (&target != &legacy_) return target;
  legacy_.clock.merge_from(per_thread_.clock);
  for (auto& [handle, other] : streams.all()) {
    if ((other.flags & cudaStreamNonBlocking) != 0) continue;
    if (other.capture != nullptr) invalidate(*other.capture, cudaErrorStreamCaptureImplicit);
    legacy_.clock.merge_from(other.clock);
  }
  return target;
}

void Streams::perform(const Work& work, const Track& track, StreamClock& clock) {
  clock.merge_from(awaited_);
  clock[track] = ++work_count_;
  footprint_ = {};
  work();
  submitted_[track] = {clock[track], footprint_.name};
  for (const Finding& race : races_.on_work(std::exchange(footprint_, {}), track, clock)) report_->add(race);
}

void Streams::submit(cudaStream_t stream, std::string name, Work work) {
  Stream& target = use(stream);
  Work named = [this, name = std::move(name), work = std::move(work)] {
    footprint_.name = name;
    work();
  };
  if (target.capture == nullptr) return perform(named, {target.number, 0}, target.clock);
  require_argument(!target.capture->invalid, cudaErrorStreamCaptureInvalidated);
  target.tails = {target.capture->add(std::move(named), target.tails)};
}

void Streams::launch(const Graph& graph, cudaStream_t stream) {
  Stream& target = use(stream);
  require_argument(target.capture == nullptr, cudaErrorStreamCaptureUnsupported);
  std::vector<StreamClock> clocks;
  for (const Graph::Node& node : graph.nodes) {
    StreamClock clock = target.clock;
    for (const std::size_t earlier : node.after) clock.merge_from(clocks[earlier]);
    perform(node.work, {target.number, node.branch}, clock);
    clocks.push_back(std::move(clock));
  }
  for (const std::size_t last : graph.branch_ends) target.clock.merge_from(clocks[last]);
}

void Streams::await(const StreamClock& clock) {
  awaited_.merge_from(clock);
  races_.on_host_wait(awaited_);
}

const char* Streams::unawaited_work() const {
  const LatestWork* first = nullptr;
  for (const auto& [track, latest] : submitted_) {
    if (!awaited_.covers(track, latest.number) && (first == nullptr || latest.number < first->number)) first = &latest;
  }
  return first == nullptr ? nullptr : first->name.c_str();
}

void Streams::synchronise(cudaStream_t stream) {
  const Stream& target = use(stream);
  if (target.capture != nullptr) invalidate(*target.capture, cudaErrorStreamCaptureUnsupported);
  await(target.clock);
}

void Streams::synchronise_all() {
  forbid_in_capture();
  forget_work();
}

void Streams::forget_work() {
  StreamClock all;
  for (const auto& [track, latest] : submitted_) all[track] = latest.number;
  await(all);
}

void Streams::forbid_in_capture() {
  for (auto& [handle, stream] : streams.all()) {
    if (stream.capture != nullptr && !stream.capture->relaxed)
      invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
  }
}

void Streams::record(cudaEvent_t event, cudaStream_t stream) {
  const Position& position = use(stream);
  events.at(event) = position;
}

void Streams::wait(cudaStream_t stream, cudaEvent_t event) {
  const std::shared_ptr<Graph>& capture = events.at(event).capture;
  Stream& target = at(stream);
  if (capture == nullptr) target.clock.merge_from(events.at(event).clock);
  if (capture == nullptr || capture->origin == nullptr) return;
  if (&target == &legacy_) invalidate(*capture, cudaErrorStreamCaptureImplicit);
  if (target.capture != capture) target.tails.clear();
  target.capture = capture;
  std::ranges::copy(events.at(event).tails, std::back_inserter(target.tails));
}

void Streams::begin_capture(cudaStream_t stream, bool relaxed) {
  Stream& target = at(stream);
  require_argument(&target != &legacy_, cudaErrorStreamCaptureUnsupported);
  require_argument(target.capture == nullptr, cudaErrorIllegalState);
  target.tails.clear();
  target.capture = std::make_shared<Graph>(Graph{.origin = stream, .relaxed = relaxed});
}

cudaGraph_t Streams::end_capture(cudaStream_t stream) {
  const std::shared_ptr<Graph> capture = at(stream).capture;
  require_argument(capture != nullptr, cudaErrorIllegalState);
  require_argument(capture->origin == stream, cudaErrorStreamCaptureUnmatched);
  capture->origin = nullptr;
  if (per_thread_.capture == capture) per_thread_.capture.reset();
  for (auto& [handle, other] : streams.all()) {
    if (other.capture == capture) other.capture.reset();
  }
  require_argument(!capture->invalid, cudaErrorStreamCaptureInvalidated);
  require_argument(is_joined(*capture, at(stream).tails), cudaErrorStreamCaptureUnjoined);
  return graphs.add(std::move(*capture));
}

Work Streams::intercept(const std::function<void(cudaStream_t)>& enqueue) {
  cudaStream_t stream = create(cudaStreamNonBlocking);
  begin_capture(stream, true);
  const std::shared_ptr<Graph> capture = at(stream).capture;
  enqueue(stream);
  streams.remove(stream);
  require_argument(capture->nodes.size() == 1);
  return std::move(capture->nodes[0].work);
}

}  // namespace quantcheck::sim
