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

// It waits for all blocking streams, which it cannot do for one that is being captured.
void Streams::use_legacy_stream() {
  for (auto& [handle, stream] : streams.all()) {
    if (stream.capture != nullptr && (stream.flags & cudaStreamNonBlocking) == 0)
      invalidate(*stream.capture, cudaErrorStreamCaptureImplicit);
  }
}

void Streams::submit(cudaStream_t stream, Work work) {
  const Stream& target = at(stream);
  if (&target == &legacy_) use_legacy_stream();
  if (target.capture == nullptr) return work();
  require_argument(!target.capture->invalid, cudaErrorStreamCaptureInvalidated);
  target.capture->nodes.push_back(std::move(work));
}

void Streams::synchronise(cudaStream_t stream) {
  const Stream& target = at(stream);
  if (&target == &legacy_) use_legacy_stream();
  if (target.capture != nullptr) invalidate(*target.capture, cudaErrorStreamCaptureUnsupported);
}

void Streams::forbid_in_capture() {
  for (auto& [handle, stream] : streams.all()) {
    if (stream.capture != nullptr && !stream.capture->relaxed)
      invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
  }
}

void Streams::record(cudaEvent_t event, cudaStream_t stream) { events.at(event).capture = at(stream).capture; }

void Streams::wait(cudaStream_t stream, cudaEvent_t event) {
  const std::shared_ptr<Graph>& capture = events.at(event).capture;
  Stream& target = at(stream);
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
