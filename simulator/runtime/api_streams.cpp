// Streams and events.
#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return api(__func__, [&](Device& device) {
    require_argument(flags == cudaStreamDefault || flags == cudaStreamNonBlocking);
    give(stream, device.streams.create(flags));
  });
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
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return api(__func__, [&](Device& device) { device.streams.synchronise(stream); });
}
cudaError_t cudaDeviceSynchronize() {
  return api(__func__, [](Device& device) { device.streams.synchronise_all(); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return api(__func__, [&](Device& device) {
    require_argument(flags == cudaEventWaitDefault || flags == cudaEventWaitExternal);
    device.streams.wait(stream, event, flags == cudaEventWaitExternal);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return api(__func__,
             [&](Device& device) { device.streams.submit(stream, "a host function", [=] { function(data); }); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned /*flags*/) {
  return api(__func__, [&](Device& device) {
    device.streams.forbid_in_capture_of(stream);
    device.streams.submit(stream, "a callback", [=] { callback(stream, cudaSuccess, data); });
  });
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return api(__func__, [&](Device& device) { give(flags, device.streams.at(stream).flags); });
}

// Priorities decide nothing here.
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  for (int* bound : {least, greatest}) {
    if (bound != nullptr) *bound = 0;
  }
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return api(__func__, [&](Device& device) {
    require_argument((flags & ~(cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess)) == 0);
    give(event, device.streams.events.add({{}, flags}));
  });
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api(__func__, [&](Device& device) { device.streams.events.remove(event); });
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return api(__func__, [&](Device& device) { device.streams.record(event, stream); });
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return api(__func__, [&](Device& device) {
    require_argument(flags == cudaEventRecordDefault || flags == cudaEventRecordExternal);
    if (flags == cudaEventRecordExternal) unsupported("events that a graph records");
    device.streams.record(event, stream);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return api(__func__, [&](Device& device) { device.streams.synchronise(event); });
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return api(__func__, [&](Device& device) { device.streams.synchronise(event); });
}

// The simulator has no clock, and nothing that it could answer would be a GPU's time.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return api(__func__, [&](Device& device) {
    for (cudaEvent_t handle : {start, end}) {
      const Streams::Event& event = device.streams.events.at(handle);
      require_argument(event.is_recorded && (event.flags & cudaEventDisableTiming) == 0,
                       cudaErrorInvalidResourceHandle);
      require_argument(event.capture == nullptr, cudaErrorCapturedEvent);
    }
    give(milliseconds, 0);
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
