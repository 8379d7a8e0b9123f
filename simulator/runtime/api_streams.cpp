// Streams, events and captured graphs.
#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return api(__func__, [&](Device& device) { give(stream, device.streams.streams.add({flags})); });
}
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return api(__func__, [&](Device& device) { device.streams.streams.remove(stream); });
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return api(__func__, [&](Device& device) { device.streams.synchronise(stream); });
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaDeviceSynchronize() {
  return api(__func__, [](Device& device) { device.streams.synchronise_all(); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return api(__func__, [&](Device& device) { device.streams.wait(stream, event); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return api(__func__, [&](Device& device) { device.streams.submit(stream, [=] { function(data); }); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return api(__func__, [&](Device& device) { give(event, device.streams.events.add({})); });
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) { return cudaEventCreate(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api(__func__, [&](Device& device) { device.streams.events.remove(event); });
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return api(__func__, [&](Device& device) { device.streams.record(event, stream); });
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api(__func__, [&](Device& device) { device.streams.synchronise(event); });
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }

// The simulator has no clock, and nothing that it could answer would be a GPU's time.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return api(__func__, [&](Device& device) {
    device.streams.events.at(start);
    device.streams.events.at(end);
    give(milliseconds, 0);
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return api(__func__,
             [&](Device& device) { device.streams.begin_capture(stream, mode == cudaStreamCaptureModeRelaxed); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return api(__func__, [&](Device& device) {
    give(graph, nullptr);
    *graph = device.streams.end_capture(stream);
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return api(__func__, [&](Device& device) {
    const auto& capture = device.streams.at(stream).capture;
    give(status, cudaStreamCaptureStatusNone);
    if (capture != nullptr)
      *status = capture->invalid ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  return api(__func__, [&](Device& device) {
    give(executable, device.streams.executables.add(device.streams.graphs.at(graph)));
  });
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return api(__func__, [&](Device& device) {
    for (const Work& node : device.streams.executables.at(executable).nodes) device.streams.submit(stream, node);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return api(__func__, [&](Device& device) { device.streams.graphs.remove(graph); });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return api(__func__, [&](Device& device) { device.streams.executables.remove(executable); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
