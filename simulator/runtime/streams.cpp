#include "simulator/runtime/streams.hpp"

namespace quantcheck::sim {
namespace {

[[noreturn]] void invalidate(Graph& capture, cudaError_t error) {
  capture.invalid = true;
  throw ApiError(error);
}

}  // namespace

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

void Streams::submit(cudaStream_t stream, Work work) {
  Stream& target = use(stream);
  if (target.capture == nullptr) {
    submitted_[stream] = target.clock[stream] = ++work_count_;
    return work();
  }
  require_argument(!target.capture->invalid, cudaErrorStreamCaptureInvalidated);
  target.capture->nodes.push_back(std::move(work));
}

void Streams::synchronise(cudaStream_t stream) {
  const Stream& target = use(stream);
  if (target.capture != nullptr) invalidate(*target.capture, cudaErrorStreamCaptureUnsupported);
  awaited_.merge_from(target.clock);
}

void Streams::synchronise_all() {
  forbid_in_capture();
  awaited_ = submitted_;
}

void Streams::forbid_in_capture() {
  for (auto& [handle, stream] : streams.all()) {
    if (stream.capture != nullptr && !stream.capture->relaxed)
      invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
  }
}

void Streams::record(cudaEvent_t event, cudaStream_t stream) {
  const Stream& source = use(stream);
  events.at(event) = {source.capture, source.clock};
}

void Streams::wait(cudaStream_t stream, cudaEvent_t event) {
  const std::shared_ptr<Graph>& capture = events.at(event).capture;
  Stream& target = at(stream);
  if (capture == nullptr) target.clock.merge_from(events.at(event).clock);
  if (capture == nullptr || capture->origin == nullptr) return;
  if (&target == &legacy_) invalidate(*capture, cudaErrorStreamCaptureImplicit);
  target.capture = capture;
}

void Streams::begin_capture(cudaStream_t stream, bool relaxed) {
  Stream& target = at(stream);
  require_argument(&target != &legacy_, cudaErrorStreamCaptureUnsupported);
  require_argument(target.capture == nullptr, cudaErrorIllegalState);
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
  return graphs.add(std::move(*capture));
}

}  // namespace quantcheck::sim
